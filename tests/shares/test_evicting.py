"""close(timeout=) against floods, endless kernels and a stalled driver."""

import math

import pytest
from pytest import approx
from support.kernels import PROBES
from support.threads import PATIENCE, in_background, until
from support.timed import BUSY, SMS, busy, until_time

from gpuiso import ClosedError, DriverError


def test_a_flooder_is_closed_by_the_deadline_and_finishes_later(runtime, tenant, clock):
    buffer, launch = tenant.alloc(1), busy(clock, tenant, 0.01)
    launch.repeat(1000)
    start = clock.now
    with pytest.raises(TimeoutError, match="'alice' has unfinished work at the deadline"):
        tenant.close(timeout=0.5)
    assert clock.now - start == approx(0.5, abs=3e-3)
    with pytest.raises(ClosedError):
        launch()
    assert runtime.create_tenant("alice").id != buffer.owner
    clock.sleep(10)
    until(lambda: clock.sleep(1e-3) or tenant.stats().bytes_reserved == 0)


def test_a_close_returns_as_soon_as_it_is_done(tenant, clock):
    tenant.alloc(1), busy(clock, tenant, 0.01)()
    tenant.close(timeout=5)
    assert clock.now < 0.02
    assert tenant.stats().bytes_reserved == 0


def test_an_idle_tenant_closes_with_no_time_to_spare(tenant, clock):
    tenant.zeros(1, "u1"), tenant.synchronize()
    tenant.close(timeout=0)
    assert tenant.stats().bytes_reserved == 0


def test_cancelled_work_that_goes_on_gets_a_quarter_of_a_second(runtime, clock):
    fenced = runtime.create_tenant("a", fenced=True)
    busy(clock, fenced, 5)()
    with pytest.raises(TimeoutError, match="unfinished work"):
        fenced.close(timeout=1)
    assert clock.now == approx(1.25, abs=5e-3)


@pytest.mark.emulator(stall_frees=True)
def test_a_stalled_driver_cannot_hold_up_the_deadline(emulator, tenant, other):
    tenant.alloc(1), tenant.synchronize()
    theirs = other.zeros(1, "u1")
    with emulator.hold(other.stream):
        theirs.fill_bytes(1)
        error = in_background(tenant.close, 0.01).exception(PATIENCE)
        assert isinstance(error, TimeoutError)
        assert tenant.stats().bytes_reserved > 0
    until(lambda: tenant.stats().bytes_reserved == 0)


def test_a_failure_reaches_the_caller_who_can_try_again(emulator, tenant):
    tenant.load_module(PROBES)
    emulator.fail("cuStreamDestroy", code=999)
    with pytest.raises(DriverError, match="cuStreamDestroy"):
        tenant.close(timeout=PATIENCE)
    tenant.close(timeout=PATIENCE)
    assert not emulator.live_handles()


def test_an_endless_kernel_keeps_only_the_turn_that_was_queued_behind_it(runtime, clock):
    culprit, *others = [runtime.create_tenant(name, weight=1) for name in "abcd"]
    endless = culprit.load_kernel(BUSY.replace("busy", "endless"), "endless")
    clock.declare(endless, math.inf, execute=False)
    launches = [busy(clock, tenant, 1e-3, blocks=SMS - 1) for tenant in (culprit, *others)]

    def misbehave():
        launches[0].repeat(5)
        endless.launch(0, grid=1, block=1)
        clock.sleep(0.05)
        before = [tenant.stats().launches for tenant in others]
        clock.sleep(0.05)
        assert [tenant.stats().launches for tenant in others] == before
        evict(culprit)
        clock.sleep(0.05)
        gains = [t.stats().launches - n for t, n in zip(others, before, strict=True)]
        for tenant in others:
            runtime.set_limits(tenant, weight=None, max_in_flight=None)
        stop.append(True)
        return sorted(gains)

    def flood(launch):
        while not stop:
            launch()

    stop = []
    gains, *_ = clock.run(misbehave, *[lambda each=each: flood(each) for each in launches[1:]])
    assert gains == [0, approx(25, abs=2), approx(25, abs=2)]


def evict(tenant):
    with pytest.raises(TimeoutError):
        tenant.close(timeout=0)


def test_a_timeout_must_be_a_number(tenant):
    with pytest.raises(TypeError, match="timeout must be None or a number, not str"):
        tenant.close(timeout="1")
    assert not tenant.closed


def test_a_long_estimate_delays_neither_the_bill_nor_the_eviction(runtime, clock):
    culprit, victim = (runtime.create_tenant(name, weight=1) for name in "ab")
    busy(clock, culprit, 10)(), culprit.synchronize()
    busy(clock, culprit, 1000, blocks=1)()
    clock.sleep(1)
    assert culprit.stats().gpu_seconds == approx(11, abs=0.05)
    evict(culprit)
    busy(clock, victim, 1e-3)(), victim.synchronize()
    assert clock.now < 11.05


def test_nobody_is_billed_for_an_evicted_tenants_work(runtime, clock):
    culprit, victim = (runtime.create_tenant(name, weight=1) for name in "ab")
    busy(clock, culprit, 2)()
    evict(culprit)
    busy(clock, victim, 1e-3)(), victim.synchronize()
    assert clock.now > 2
    assert victim.stats().gpu_seconds == approx(1e-3, rel=0.01)


def test_a_stuck_default_stream_holds_up_only_those_on_it(runtime, clock):
    culprit, stuck = (runtime.create_tenant(name, weight=1, isolation="shared") for name in "ab")
    free = runtime.create_tenant("c", weight=1)
    busy(clock, culprit, 1000, blocks=1)()
    evict(culprit)
    busy(clock, stuck, 1e-3)()
    busy(clock, free, 1e-3).repeat(5), free.synchronize()
    assert clock.now < 0.1
    assert stuck.stats().gpu_seconds == 0


def test_a_flooders_queue_is_two_turns_long_so_it_closes_at_once(runtime, clock):
    flooder = runtime.create_tenant("a", weight=1)
    until_time(clock, 0.1, busy(clock, flooder, 5e-3))()
    start = clock.now
    flooder.close()
    assert clock.now - start < 0.012
