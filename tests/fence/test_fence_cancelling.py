"""cancel() and close(timeout=). The kernels here never end, so all of this needs the emulator."""

import asyncio
import contextlib
import signal

import pytest
from bugs import ENDLESS, FAULTY, fault_of, ptx_of
from support.threads import PATIENCE, in_background, together, until, waiting

from gpuiso import ClosedError, KernelCancelledError, LaunchConfigError, UnsupportedError

pytestmark = pytest.mark.usefixtures("emulator")


class Work:
    def __init__(self, tenant):
        self.tenant, self.module = tenant, tenant.load_module(ptx_of(ENDLESS))
        self.flags, self.counter = tenant.zeros(3, "i4"), tenant.zeros((), "i4")
        self.count = self.module.kernel("count").configure(1, 1).bind(self.counter)
        self._spin = self.module.kernel("spin")
        tenant.synchronize()

    def spin(self, stream=None):
        self._spin.launch(self.flags, grid=2, block=64, stream=stream)

    def assert_dropped_and_usable(self):
        self.count()
        assert self.counter.item() == 1
        assert self.tenant.stats().kernel_faults == 0


@pytest.fixture
def work(tenant):
    return Work(tenant)


@pytest.mark.parametrize("option", ["-lineinfo", "-G"])
def test_each_kind_of_endless_loop_ends(emulator, tenant, option):
    module, flags = tenant.load_module(ptx_of(ENDLESS, option)), tenant.zeros(3, "i4")
    for name in (
        "spin",
        "at_barriers",
        "one_spins",
        "asleep",
        "in_function",
        "no_step",
        "no_reset",
    ):
        module.kernel(name).launch(flags, grid=2, block=64)
        with pytest.raises(TimeoutError):
            tenant.synchronize(0.01)
        tenant.cancel(PATIENCE)
        tenant.synchronize(0)


def test_calls_that_fan_out_without_a_loop_end(tenant):
    levels = [f".func f{i}() {{ call f{i - 1}; call f{i - 1}; }}" for i in range(1, 50)]
    header = ".version 8.0\n.target sm_75\n.address_size 64\n.func f0() { ret; }"
    ptx = "\n".join([header, *levels, ".entry k() { call f49; }"])
    tenant.load_kernel(ptx, "k").launch(grid=1, block=1)
    with pytest.raises(TimeoutError):
        tenant.synchronize(0.01)
    tenant.cancel(PATIENCE)


def test_queued_kernels_are_dropped_at_each_level(any_tenant, tenant):
    work, neighbours = Work(any_tenant), Work(tenant)
    side = any_tenant.create_stream()
    with any_tenant.capture() as graph:
        work.count()
    work.spin(), work.spin(side), work.count.repeat(10), graph.launch(side), neighbours.spin()
    any_tenant.cancel(PATIENCE)
    work.assert_dropped_and_usable()
    assert not tenant.stream.done()
    tenant.cancel(PATIENCE)


def test_other_waiters_are_told(emulator, tenant, work):
    work.spin()
    event = tenant.stream.record()
    awaited = tenant.stream.synchronize_async()
    calls = tenant.synchronize, tenant.stream.synchronize, event.synchronize, work.counter.item
    futures = [waiting(emulator, call) for call in (*calls, lambda: work.count.repeat(10**9))]
    futures.append(in_background(asyncio.run, awaited))
    until(lambda: emulator.calls("cuEventRecord") >= 6)
    tenant.cancel(PATIENCE)
    assert {type(future.exception(PATIENCE)) for future in futures} == {KernelCancelledError}
    work.assert_dropped_and_usable()


def test_threads_may_cancel_at_once(tenant, work):
    work.spin(), work.count()
    together(*[tenant.cancel] * 4)
    work.assert_dropped_and_usable()


@contextlib.contextmanager
def cancelled_by_a_signal(tenant):
    former = signal.signal(signal.SIGVTALRM, lambda *_: tenant.cancel())
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        yield
    finally:
        signal.signal(signal.SIGVTALRM, former)


def test_a_signal_handler_may_cancel_the_wait_that_it_breaks_into(tenant, work):
    work.spin()
    with cancelled_by_a_signal(tenant), pytest.raises(KernelCancelledError):
        work.counter.item()
    work.assert_dropped_and_usable()
    work.spin()
    with cancelled_by_a_signal(tenant):
        tenant.close()
    assert tenant.stats().bytes_reserved == 0


def test_a_throttled_repeat_does_not_carry_on(emulator, runtime, tenant, work):
    runtime.set_limits(tenant, max_in_flight=2)
    work.spin()
    repeating = waiting(emulator, work.count.repeat, 10)
    tenant.cancel(PATIENCE)
    assert isinstance(repeating.exception(PATIENCE), KernelCancelledError)
    work.assert_dropped_and_usable()


def test_close_cancels_while_a_neighbours_load_holds_up_the_driver(emulator, tenant, other, work):
    emulator.stall_loads(True)
    work.spin()
    loads = emulator.calls("cuModuleLoadDataEx")
    loading = in_background(other.load_module, ptx_of(ENDLESS))
    until(lambda: emulator.calls("cuModuleLoadDataEx") > loads)
    in_background(tenant.close, 0.05).result(PATIENCE)
    assert "spin" in loading.result(PATIENCE).entries


def test_a_cancel_outlives_its_timeout(emulator, tenant, work):
    with emulator.hold(tenant.stream):
        work.spin(), work.count()
        with pytest.raises(TimeoutError, match="launches nothing until"):
            tenant.cancel(0.01)
        with pytest.raises(KernelCancelledError, match="launches none"):
            work.count()
    until(tenant.stream.done)
    work.assert_dropped_and_usable()


def test_a_launch_that_is_blocked_in_the_driver_is_cancelled_too(emulator, tenant, work):
    work.spin(), work.count.repeat(1000)
    unchained = work.module.kernel("count").configure(1, 1).bind(work.counter)
    blocked = in_background(unchained.repeat, 100)
    until(lambda: emulator.calls("cuLaunchKernel") > 1024)
    tenant.cancel(PATIENCE)
    assert isinstance(blocked.exception(PATIENCE), KernelCancelledError)
    work.assert_dropped_and_usable()


def test_an_earlier_fault_is_still_reported(tenant, work):
    tenant.load_kernel(ptx_of(FAULTY), "store").launch(work.flags, 3, grid=1, block=1)
    until(tenant.stream.done)
    work.spin()
    tenant.cancel(PATIENCE)
    assert fault_of(tenant).kernel == "store"


def test_close_cancels_at_its_deadline(emulator, tenant, work):
    work.spin()
    waiter = waiting(emulator, tenant.synchronize)
    with contextlib.suppress(TimeoutError):  # A busy machine may be slow to wind it up.
        tenant.close(timeout=0.01)
    tenant.close()
    assert isinstance(waiter.exception(PATIENCE), KernelCancelledError)
    assert tenant.stats().bytes_reserved == 0
    with pytest.raises(ClosedError):
        tenant.cancel()


def test_a_cancel_ends_the_wait_of_a_close(emulator, tenant, work):
    work.spin()
    closing = waiting(emulator, tenant.close)
    tenant.cancel(PATIENCE)
    closing.result(PATIENCE)


def test_without_the_fence_a_close_times_out_and_finishes_later(emulator, other):
    with pytest.raises(UnsupportedError, match="fenced=True"):
        other.cancel()
    with emulator.hold(other.stream):
        other.zeros(1, "u1")
        with pytest.raises(TimeoutError, match="closes when that ends"):
            other.close(timeout=0.01)
    until(lambda: other.stats().bytes_reserved == 0)


def test_a_grid_that_could_not_be_drained_is_refused(work):
    count = work.module.kernel("count")
    count.configure((2**13, 2**13), 1)
    for attempt in (
        lambda: count.configure((2**13, 2**13, 2), 1),
        lambda: count.launch(work.counter, grid=2**26 + 1, block=1),
    ):
        with pytest.raises(LaunchConfigError, match="at most 67108864 blocks"):
            attempt()
