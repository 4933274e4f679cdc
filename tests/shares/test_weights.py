"""Who gets the device, in simulated time."""

import math
from functools import partial

import pytest
from pytest import approx
from support.timed import SMS, bills, busy, shares_of, sm_times, until_time

from gpuiso import Runtime
from gpuiso.testing import Emulator

FAIR = [100 / 7, 200 / 7, 400 / 7]


def weighted(runtime, *weights, **options):
    return [
        runtime.create_tenant(f"t{index}", weight=weight, **options)
        for index, weight in enumerate(weights)
    ]


@pytest.mark.parametrize("kernels", [(5e-3, 2e-4, 5e-6), (5e-6, 2e-4, 5e-3)], ids=str)
def test_time_follows_the_weights_whatever_the_kernels(runtime, clock, kernels):
    tenants = weighted(runtime, 1, 2, 4)
    floods = [[busy(clock, *pair)] for pair in zip(tenants, kernels, strict=True)]
    assert shares_of(clock, bills(*tenants), 0.35, *floods) == approx(FAIR, abs=2)
    true = [read() for read in sm_times(clock, *tenants)]
    assert [100 * each / sum(true) for each in true] == approx(FAIR, abs=8)
    assert sum(true) / SMS / clock.now > 0.85


def test_without_weights_long_kernels_take_nearly_all(emulator, runtime, clock):
    tenants = weighted(runtime, None, None, max_in_flight=16)
    floods = [busy(clock, tenants[0], 5e-3)], [busy(clock, tenants[1], 2e-4)]
    assert shares_of(clock, sm_times(clock, *tenants), 0.1, *floods)[0] > 95
    assert emulator.calls("cuStreamWaitEvent") == emulator.calls("cuEventElapsedTime") == 0


def test_turns_span_runtimes_and_isolation_levels(emulator, runtime, clock):
    with Runtime(driver=emulator.path) as second:
        tenants = [
            runtime.create_tenant("a", weight=1, isolation="shared"),
            second.create_tenant("b", weight=2, isolation="context_isolated"),
            second.create_tenant("c", weight=4, fenced=True, max_in_flight=8),
        ]
        floods = [[busy(clock, tenant, 2e-4)] for tenant in tenants]
        assert shares_of(clock, sm_times(clock, *tenants), 0.1, *floods) == approx(FAIR, abs=2)


def as_graph(clock, tenant):
    launch = busy(clock, tenant, 1e-3)
    with tenant.capture() as graph:
        launch(), launch(), launch()
    return [graph.launch]


def as_repeat(clock, tenant):
    return [partial(busy(clock, tenant, 1e-4).repeat, 100)]


def with_the_gil(clock, tenant):
    return [busy(clock, tenant, 1e-4, hold_gil=True)]


def on_many_streams(clock, tenant):
    return [busy(clock, tenant, 5e-5, stream=tenant.create_stream()) for _ in range(11)]


def on_passing_streams(clock, tenant):
    def launch():
        with tenant.create_stream() as stream:
            busy(clock, tenant, 1e-4, stream=stream).repeat(3)

    return [launch]


def as_copies_and_fills(clock, tenant):
    a, b = tenant.alloc(1 << 16), tenant.alloc(1 << 16)
    tenant.synchronize()
    return [partial(a.copy_from, b, blocking=False), partial(b.fill_bytes, 1)]


@pytest.mark.parametrize(
    "form",
    [as_graph, as_repeat, with_the_gil, on_many_streams, on_passing_streams, as_copies_and_fills],
)
def test_no_form_of_work_gets_round_its_turn(emulator, runtime, form):
    greedy, plain = weighted(runtime, 1, 3)
    with emulator.simulate(bytes_per_second=1e8) as clock:
        steps = form(clock, greedy), [busy(clock, plain, 2e-4)]
        assert shares_of(clock, bills(greedy, plain), 0.15, *steps) == approx([25, 75], abs=2)
        # Had they overlapped, it would have been billed for the other's blocks.
        assert clock.sm_seconds(plain.stream) / SMS == approx(plain.stats().gpu_seconds, rel=0.03)


@pytest.mark.parametrize("own", [5e-6, 3e-4, 3e-3])
def test_a_tenant_that_waits_after_every_launch_gets_its_share(runtime, clock, own):
    a, b, waiter = tenants = weighted(runtime, 1, 2, 4)
    steps = [busy(clock, a, 5e-3)], [busy(clock, b, 2e-4)]
    steps += ([busy(clock, waiter, own), waiter.synchronize],)
    assert shares_of(clock, bills(*tenants), 0.35, *steps) == approx(FAIR, abs=2.5)


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("pause", [3e-5, 1e-4, 1.5e-4, 4e-4])
def test_tenants_that_pause_between_launches_pay_for_the_idle_device(runtime, clock, pause, waits):
    flooder, *thinkers = tenants = weighted(runtime, 1, 1, 1, 1)
    steps = [[busy(clock, flooder, 2e-4)]]
    for tenant in thinkers:
        steps += [[busy(clock, tenant, 5e-6), *[tenant.synchronize] * waits]]
        steps[-1].append(partial(clock.sleep, pause))
    clock.run(*[until_time(clock, 0.1, *each) for each in steps])
    assert clock.sm_seconds(flooder.stream) / SMS > 0.22 * clock.now
    assert sum(read() for read in bills(*tenants)) == approx(clock.now, rel=0.1)


def test_a_tenant_that_launches_now_and_then_costs_the_others_little(runtime, clock):
    flooder, sparse = weighted(runtime, 1, 100)
    steps = busy(clock, sparse, 1e-5), sparse.synchronize, partial(clock.sleep, 3e-3)
    clock.run(until_time(clock, 0.1, busy(clock, flooder, 2e-4)), until_time(clock, 0.1, *steps))
    assert clock.sm_seconds(flooder.stream) / SMS > 0.95 * clock.now
    assert sparse.stats().launches > 15


def test_idle_time_goes_to_the_others_and_cannot_be_saved_up(runtime, clock):
    early, late = weighted(runtime, 1, 1)
    floods = [busy(clock, early, 2e-4)], [busy(clock, late, 2e-4)]
    until_time(clock, 0.1, *floods[0])()
    assert clock.sm_seconds(early.stream) / SMS > 0.097
    shares = shares_of(clock, sm_times(clock, early, late), 0.03, *floods, warm_up=0)
    assert shares == approx([50, 50], abs=6)


def test_a_long_kernel_that_held_nobody_up_is_no_debt(runtime, clock):
    first, second = weighted(runtime, 1, 1)
    busy(clock, first, 1)()
    first.synchronize()
    floods = [busy(clock, first, 2e-4)], [busy(clock, second, 2e-4)]
    assert shares_of(clock, bills(first, second), 0.05, *floods) == approx([50, 50], abs=4)


def test_a_weight_can_be_given_changed_and_lifted(runtime, clock):
    a, b = weighted(runtime, 1, None)
    floods = [busy(clock, a, 2e-4)], [busy(clock, b, 2e-4)]
    for weight, share in ((3, 75), (0.25, 20)):
        runtime.set_limits(b, weight=weight)
        assert b.weight == weight
        assert shares_of(clock, sm_times(clock, a, b), 0.06, *floods)[1] == approx(share, abs=3)
    runtime.set_limits(b, weight=None)
    start = clock.now
    floods[1][0].repeat(30)
    assert clock.now - start < 1e-3
    assert b.weight is b.stats().gpu_seconds is None


def test_one_thread_can_use_several_tenants(runtime, clock):
    launches = [busy(clock, tenant, 2e-5) for tenant in weighted(runtime, 1, 5)]
    start = clock.now
    for _ in range(100):
        launches[0](), launches[1]()
    assert clock.now - start < 200 * 4e-5


def test_the_same_program_gives_the_same_schedule():
    def schedule():
        with Emulator() as emulator, Runtime(driver=emulator.path) as runtime:
            a, b = weighted(runtime, 1, 2)
            with emulator.simulate() as clock:
                steps = [busy(clock, a, 7e-6)], [busy(clock, b, 9e-5), b.synchronize]
                shares = shares_of(clock, bills(a, b), 0.02, *steps)
                a.close(timeout=1)
                return shares, clock.now, a.stats().launches, b.stats().launches

    assert schedule() == schedule() == schedule()


@pytest.mark.parametrize("weight", [0, -1, -0.0, math.inf, math.nan])
def test_a_weight_must_be_finite_and_positive(runtime, tenant, weight):
    with pytest.raises(ValueError, match="weight must be a finite number above zero"):
        runtime.create_tenant("b", weight=weight)
    with pytest.raises(ValueError, match="weight must be a finite number above zero"):
        runtime.set_limits(tenant, weight=weight, max_in_flight=3)
    assert runtime.tenants() == [tenant]
    assert tenant.weight is None


@pytest.mark.parametrize("weight", ["2", True, 1j])
def test_a_weight_must_be_a_number(runtime, weight):
    with pytest.raises(TypeError, match="weight must be a number"):
        runtime.create_tenant("b", weight=weight)
