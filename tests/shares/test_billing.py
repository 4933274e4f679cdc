"""gpu_seconds, against the time that simulated kernels really took."""

import pytest
from pytest import approx
from support.timed import busy


@pytest.fixture
def tenant(runtime):
    return runtime.create_tenant("alice", weight=1)


def test_only_weighted_tenants_are_billed(runtime, other):
    assert other.stats().gpu_seconds is runtime.stats().gpu_seconds is None
    assert runtime.create_tenant("new", weight=1).stats().gpu_seconds == 0


def test_a_wait_brings_the_bill_up_to_date(tenant, clock):
    launch = busy(clock, tenant, 1e-4)
    for count in range(1, 30):
        launch.repeat(count)
        tenant.synchronize()
        assert tenant.stats().gpu_seconds == approx(1e-4 * count * (count + 1) / 2, rel=0.08)


def test_the_time_between_launches_is_not_billed(tenant, clock):
    launch = busy(clock, tenant, 5e-5)
    for _ in range(50):
        launch()
        clock.sleep(0.01)
    assert tenant.stats().gpu_seconds == approx(50 * 5e-5, rel=0.15)


def test_a_long_kernel_after_short_ones_is_billed_though_nobody_waits(tenant, clock):
    short, long = busy(clock, tenant, 5e-6), busy(clock, tenant, 0.05)
    short.repeat(2000)
    tenant.synchronize()
    before = tenant.stats().gpu_seconds
    short.repeat(10), long()
    clock.sleep(1)
    assert tenant.stats().gpu_seconds - before == approx(0.05, abs=2e-4)


def test_a_kernel_is_billed_while_it_runs(tenant, clock):
    busy(clock, tenant, 1)()
    clock.sleep(0.5)
    assert 0.49 < tenant.stats().gpu_seconds <= 0.5
    tenant.synchronize()
    assert tenant.stats().gpu_seconds == approx(1, abs=1e-4)


def test_a_turn_is_billed_while_its_stream_keeps_the_device_waiting(emulator, tenant, clock):
    launch = busy(clock, tenant, 1e-5)
    with emulator.hold(tenant.stream):
        launch()
        clock.sleep(0.1)
    tenant.synchronize()
    assert tenant.stats().gpu_seconds == approx(0.1, abs=2e-3)


def test_captures_and_host_copies_take_no_turn(tenant, clock):
    launch, buffer = busy(clock, tenant, 1e-3), tenant.to_device([1, 2])
    with tenant.capture() as graph:
        launch.repeat(3)
    buffer.to_numpy()
    assert tenant.stats().gpu_seconds == 0
    graph.launch()
    tenant.synchronize()
    assert tenant.stats().gpu_seconds == approx(3e-3, rel=0.01)


def test_bills_outlast_their_tenants_and_their_weights(runtime, tenant, clock):
    second = runtime.create_tenant("bob", weight=1)
    busy(clock, tenant, 0.01)(), busy(clock, second, 0.02)()
    tenant.close(), second.synchronize()
    runtime.set_limits(second, weight=None)
    assert tenant.stats().gpu_seconds == approx(0.01, rel=0.01)
    assert runtime.stats().gpu_seconds == approx(0.03, rel=0.01)
    runtime.set_limits(second, weight=2)
    assert second.stats().gpu_seconds == approx(0.02, rel=0.01)


@pytest.mark.parametrize("then", ["download", "wait"])
def test_what_follows_a_turns_launches_is_not_part_of_it(emulator, runtime, tenant, then):
    rival, side = runtime.create_tenant("rival", weight=1), tenant.create_stream()
    buffer, host = tenant.zeros(1000, "u1"), tenant.pinned(1000, "u1")
    tenant.synchronize()
    with emulator.simulate(bytes_per_second=1e4) as clock:
        launch, theirs = busy(clock, tenant, 1e-5), busy(clock, rival, 1e-5)
        launch.repeat(300), tenant.synchronize()
        before, start, slow = tenant.stats().gpu_seconds, clock.now, tenant.create_stream()
        launch.repeat(3)
        buffer.copy_to(host, blocking=False, stream=slow if then == "wait" else None)
        tenant.stream.wait(slow.record())
        busy(clock, tenant, 1e-5, stream=side).repeat(3)
        theirs(), rival.synchronize()
        assert clock.now - start < 1e-3
        tenant.synchronize()
        assert clock.now - start > 0.1
        assert tenant.stats().gpu_seconds - before < 1e-3
