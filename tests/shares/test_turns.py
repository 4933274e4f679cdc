"""Turns in real time: their results, their waits, and their ends."""

import ctypes
import signal
import sys
import time

import numpy as np
import pytest
from support.kernels import PROBES
from support.scripts import run_quietly
from support.threads import PATIENCE, in_background, together, until

from gpuiso import ClosedError, DeviceFaultError, KernelCancelledError, measure


class Counter:
    def __init__(self, runtime, name, weight=1, **options):
        self.tenant = tenant = runtime.create_tenant(name, weight=weight, **options)
        self.value = tenant.to_device(np.zeros((), np.uint32))
        self.kernel = tenant.load_kernel(PROBES, "increment")
        self.count = self.kernel.configure(1, 1).bind(self.value)

    def assert_counts(self):
        before = self.value.item()
        in_background(self.count.repeat, 10).result(PATIENCE)
        assert in_background(self.value.item).result(PATIENCE) == before + 10


def behind_a_stuck_turn(emulator, stuck, call):
    """Give the hold, and a Future for a call that is waiting for its turn."""
    hold = emulator.hold(stuck.tenant.stream)
    stuck.count()
    begun = []
    future = in_background(lambda: (begun.append(True), call()))
    until(lambda: begun)
    time.sleep(0.05)
    assert not future.done()
    return hold, future


def test_threads_and_tenants_lose_no_launch(runtime, isolation):
    counters = [Counter(runtime, str(weight), weight, isolation=isolation) for weight in (1, 2, 4)]

    def count(counter):
        for step in range(600):
            counter.count()
            if step % 100 == 0:
                counter.tenant.synchronize(), counter.tenant.stats()

    together(*[lambda each=each: count(each) for each in counters * 2])
    for counter in counters:
        assert counter.value.item() == counter.tenant.stats().launches == 1200
        assert counter.tenant.stats().gpu_seconds > 0


def test_a_weighted_launch_can_be_measured(runtime):
    counter = Counter(runtime, "a")
    assert measure(counter.count, runs=5).gpu.min > 0


def test_an_unweighted_tenant_is_outside_the_scheme(emulator, runtime):
    stuck, free = Counter(runtime, "a"), Counter(runtime, "b", None)
    behind_a_stuck_turn(emulator, stuck, lambda: stuck.count.repeat(3))
    free.assert_counts()


def test_a_turn_passes_while_another_thread_keeps_the_gil(emulator, runtime):
    stuck, waiter = Counter(runtime, "a"), Counter(runtime, "b")
    with_gil = ctypes.PyDLL(emulator.path)
    with_gil.gpuisoEmulatorReport.restype = ctypes.c_char_p
    hold, future = behind_a_stuck_turn(emulator, stuck, waiter.count)
    emulator.reset_calls()
    del emulator._holds[hold]
    interval, deadline = sys.getswitchinterval(), time.monotonic() + PATIENCE / 2
    sys.setswitchinterval(PATIENCE)
    try:
        with_gil.gpuisoEmulatorRelease(ctypes.c_void_p(hold._gate))
        while with_gil.gpuisoEmulatorReport(b"kernels") == b"0":
            assert time.monotonic() < deadline
    finally:
        sys.setswitchinterval(interval)
    future.result(PATIENCE)


def test_closing_refuses_a_launch_that_waits_for_its_turn(emulator, runtime):
    stuck, waiter = Counter(runtime, "a"), Counter(runtime, "b")
    _, future = behind_a_stuck_turn(emulator, stuck, waiter.count)
    waiter.tenant.close(timeout=PATIENCE)
    assert isinstance(future.exception(PATIENCE), ClosedError)
    assert waiter.tenant.stats().launches == 0


def test_a_cancel_ends_a_wait_for_a_turn(emulator, runtime):
    stuck, waiter = Counter(runtime, "a"), Counter(runtime, "b", fenced=True)
    hold, future = behind_a_stuck_turn(emulator, stuck, waiter.count)
    waiter.tenant.cancel(PATIENCE)
    assert isinstance(future.exception(PATIENCE), KernelCancelledError)
    hold.release()
    assert waiter.value.item() == 0
    waiter.assert_counts(), stuck.assert_counts()


def test_ctrl_c_ends_a_wait_for_a_turn_and_gives_up_its_place(emulator, runtime):
    stuck, waiter = Counter(runtime, "a"), Counter(runtime, "b", 1000, max_in_flight=1)
    with emulator.hold(stuck.tenant.stream):
        stuck.count()
        in_background(lambda: (time.sleep(0.05), signal.raise_signal(signal.SIGINT)))
        with pytest.raises(KeyboardInterrupt):
            waiter.count()
    stuck.assert_counts(), waiter.assert_counts()
    assert waiter.value.item() == 10


def test_a_device_fault_ends_a_wait_for_a_turn(emulator, runtime):
    stuck, waiter = Counter(runtime, "a"), Counter(runtime, "b")
    _, future = behind_a_stuck_turn(emulator, stuck, waiter.count)
    emulator.fail("cuEventQuery", code=700)
    assert isinstance(future.exception(PATIENCE), DeviceFaultError)
    assert stuck.tenant.stats().gpu_seconds >= 0


def close(runtime, tenant):
    with pytest.raises(TimeoutError):
        tenant.close(timeout=0)


def cancel(runtime, tenant):
    with pytest.raises(TimeoutError):
        tenant.cancel(timeout=0)


def lift_the_weight(runtime, tenant):
    runtime.set_limits(tenant, weight=None)


@pytest.mark.parametrize("evict", [close, cancel, lift_the_weight])
def test_an_evicted_tenant_does_not_keep_the_turn(emulator, runtime, evict):
    stuck, waiter = Counter(runtime, "a", fenced=evict is cancel), Counter(runtime, "b")
    _, future = behind_a_stuck_turn(emulator, stuck, waiter.count)
    evict(runtime, stuck.tenant)
    future.result(PATIENCE)
    waiter.assert_counts()


def test_a_dropped_turn_leaves_nothing_behind(emulator, runtime):
    counter = Counter(runtime, "a")
    with emulator.hold(counter.tenant.stream):
        counter.count()
        close(runtime, counter.tenant)
    until(lambda: not emulator.live_handles())


def test_another_librarys_capture_takes_no_turn_and_stays_whole(runtime, raw, their_stream):
    counter, rival = Counter(runtime, "a"), Counter(runtime, "b")
    adopted = counter.tenant.adopt_stream(their_stream)
    launch = counter.kernel.configure(1, 1, stream=adopted).bind(counter.value)
    launch.repeat(50)
    with raw.capturing(their_stream):
        launch.repeat(600)
        rival.assert_counts()
        time.sleep(0.01)
    assert counter.value.item() == 50


@pytest.mark.no_gpu
def test_a_process_can_fork_and_exit_in_the_middle_of_a_turn():
    run_quietly(
        """
        import os, warnings, gpuiso
        from gpuiso.testing import Emulator
        tenant = gpuiso.Runtime(driver="emulator").create_tenant("a", weight=1)
        buffer = tenant.alloc(4)
        Emulator.shared().hold(tenant.stream)
        buffer.fill_bytes(1)
        warnings.simplefilter("ignore")
        if os.fork():
            assert os.wait()[1] == 0
        else:
            assert tenant.stats().gpu_seconds >= 0
            tenant.close()
        """
    )
