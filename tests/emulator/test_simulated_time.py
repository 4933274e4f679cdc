"""The virtual clock, and how SMs are handed out under it."""

import math
import threading

import numpy as np
import pytest
from pytest import approx
from support.kernels import PROBES
from support.threads import PATIENCE, in_background
from support.timed import SMS, busy

import gpuiso
from gpuiso import Priority


def seconds_for(stream, work):
    """The device's time alone."""
    start = stream.record()
    work()
    return start.elapsed_ms(stream.record()) / 1e3


def test_time_stands_still_until_it_is_moved(tenant, clock, increment, counter):
    clock.declare("increment", 0.25)
    increment(counter)
    clock.sleep(0.249)
    assert not tenant.stream.done()
    now = clock.now
    assert in_background(lambda: [tenant.stream.done() for _ in range(99)]).result() == [False] * 99
    assert clock.now == now
    clock.sleep(0.002)
    assert tenant.stream.done()
    assert counter.item() == 1
    assert clock.sm_seconds(tenant.stream) == clock.sm_seconds() == 0.25


def test_a_kernel_that_is_not_executed_only_takes_its_time(clock, probes, increment, counter):
    clock.declare(probes.kernel("increment"), 3600, execute=False)
    increment(counter)
    clock.sleep(3601)
    assert counter.item() == 0


@pytest.mark.parametrize(("blocks", "waves"), [(1, 1), (SMS, 1), (SMS + 1, 2), (10 * SMS, 10)])
def test_blocks_run_in_waves(tenant, clock, blocks, waves):
    assert seconds_for(tenant.stream, busy(clock, tenant, 1e-3, blocks)) == approx(
        waves * 1e-3, abs=1e-5
    )


def test_a_partition_has_only_its_own_sms(runtime, clock):
    narrow, wide = runtime.create_tenant("a", sm_count=8), runtime.create_tenant("b", sm_count=64)
    busy(clock, wide, 1, 1000)()
    assert seconds_for(narrow.stream, busy(clock, narrow, 1e-3, 24)) == approx(3e-3, abs=1e-5)


@pytest.mark.parametrize(("priority", "ends"), [(Priority.HIGH, 2e-3), (Priority.NORMAL, 11e-3)])
def test_priority_orders_waiting_blocks_and_preempts_none(runtime, tenant, clock, priority, ends):
    late = runtime.create_tenant("late", priority=priority)
    first, second = busy(clock, tenant, 1e-3, 10 * SMS), busy(clock, late, 1e-3)
    first()
    assert seconds_for(late.stream, second) == approx(ends, abs=2e-5)


def test_graphs_copies_and_undeclared_kernels_take_time(emulator, tenant, increment, counter):
    big = tenant.zeros(1000, np.uint8)
    with tenant.capture() as graph:
        increment(counter), big.fill_bytes(3), increment(counter)
    tenant.synchronize()
    with emulator.simulate(kernel=1e-3, gap=1e-4, bytes_per_second=1e5) as clock:
        assert seconds_for(tenant.stream, graph.launch) == approx(12.3e-3, abs=1e-5)
        assert clock.sm_seconds() == approx(2e-3)
    assert (counter.item(), big[999].item()) == (2, 3)


def test_timeouts_go_by_the_clock(tenant, clock):
    busy(clock, tenant, 100)()
    with pytest.raises(TimeoutError):
        tenant.synchronize(timeout=30)
    assert clock.now == approx(30, abs=2e-3)


@pytest.mark.emulator(queue_depth=4)
@pytest.mark.parametrize(("hold_gil", "ends"), [(False, 6), (True, 6.5)])
def test_a_full_queue_blocks_in_simulated_time(tenant, clock, hold_gil, ends):
    launch = busy(clock, tenant, 1, hold_gil=hold_gil)
    clock.run(lambda: [launch() for _ in range(10)], lambda: clock.sleep(0.5))
    assert clock.now == approx(ends, abs=1e-3)


def test_threads_run_in_the_order_of_their_times(clock):
    def after(seconds):
        return lambda: (clock.sleep(seconds), order.append(seconds), clock.now)[-1]

    order = []
    assert clock.run(after(3), after(1), after(2)) == [3, 1, 2]
    assert order == [1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        clock.run(lambda: 1 / 0, after(4))
    assert order[-1] == 4


def test_threads_may_share_gpuisos_locks(tenant, clock, increment, counter):
    manager = gpuiso.CudaStreamManager(tenant)
    id, operation = manager.create_stream(), gpuiso.CudaOperation.launch(increment, counter)
    clock.run(*[lambda: [manager.add_operation(id, operation) for _ in range(20)]] * 2)
    assert counter.item() == 40


def test_a_thread_that_blocks_out_of_sight_is_passed_over(clock):
    event = threading.Event()
    assert clock.run(lambda: event.wait(PATIENCE), event.set) == [True, None]


def test_a_kernel_without_a_duration_lasts_as_long_as_its_code(runtime, clock):
    tenant = runtime.create_tenant("fenced", fenced=True)
    ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.entry spin() { L: bra L; }"
    clock.declare("spin", math.inf)
    tenant.load_kernel(ptx, "spin").launch(grid=2, block=1)
    clock.sleep(0.01)
    assert clock.sm_seconds() == approx(0.02, rel=0.01)
    tenant.cancel(PATIENCE)
    before = clock.sm_seconds()
    clock.sleep(1)
    assert clock.sm_seconds() == before


def test_measure_gives_the_declared_time(tenant, clock):
    timing = gpuiso.measure(busy(clock, tenant, 1e-4), runs=3, warmup=0).gpu
    assert timing.p50 == approx(101.5, abs=0.1)


def test_queued_work_goes_on_in_real_time_afterwards(emulator, tenant, counter):
    kernel = tenant.load_kernel(PROBES, "increment")
    with emulator.simulate(kernel=1000) as clock:
        kernel.configure(1, 1).bind(counter).repeat(5)
        clock.sleep(1500)
    assert counter.item() == 5
    assert clock.now == approx(1500, abs=1e-3)


def test_misuse_is_named(emulator, clock):
    with pytest.raises(ValueError, match="another simulation"), emulator.simulate():
        pass
    with pytest.raises(ValueError, match="not running"):
        emulator.simulate().sleep(1)
    with pytest.raises(ValueError, match="notice must be"):
        emulator.simulate(notice=-1)
    with pytest.raises(ValueError, match="seconds must be"):
        clock.declare("k", math.nan)
    with pytest.raises(ValueError, match="seconds must be"):
        clock.sleep(-1)
    with pytest.raises(ValueError, match="not a live stream"):
        clock.sm_seconds(12345)
    assert "not on the simulation's clock" in str(in_background(clock.sleep, 1).exception())
