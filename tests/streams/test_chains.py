"""The graphs that repeat() replays."""

import pytest
from support.kernels import PROBES
from support.threads import in_background, together, until, waiting

from gpuiso import InvalidHandleError


def launch_calls(emulator):
    return sum(map(emulator.calls, ("cuLaunchKernel", "cuLaunchKernelEx", "cuGraphLaunch")))


def chains(emulator):
    return sum(each.startswith("executable graph") for each in emulator.live_handles())


def test_results_order_and_counters_are_those_of_plain_launches(any_tenant):
    module = any_tenant.load_module(PROBES)
    counter, seen = any_tenant.zeros((), "u4"), any_tenant.zeros(8, "u4")
    bound = module.kernel("increment").configure(1, 1).bind(counter)
    total = 0
    for index, n in enumerate((999, 1, 3001, 49, 51, 0, 777, 49)):
        bound.repeat(n)
        seen[index].copy_from(counter, blocking=False)
        total += n
        assert any_tenant.stats().launches == total
    assert seen.to_numpy().tolist() == [999, 1000, 4001, 4050, 4101, 4101, 4878, 4927]


def test_a_short_loop_builds_nothing(emulator, increment, counter):
    increment.bind(counter).repeat(1000)
    assert (emulator.calls("cuGraphCreate"), emulator.calls("cuLaunchKernel")) == (0, 1000)


@pytest.mark.parametrize("n", [20, 21, 39, 49, 51, 52, 99, 100, 251, 299, 1234, 5049])
def test_once_paid_for_it_makes_one_call_for_twenty_launches(emulator, increment, counter, n):
    bound = increment.bind(counter)
    bound.repeat(3000)
    emulator.reset_calls()
    bound.repeat(n)
    assert 20 * launch_calls(emulator) <= n == emulator.launch_count()
    assert counter.item() == 3000 + n


def test_small_repeats_add_up_to_the_price(emulator, increment, counter):
    bound = increment.bind(counter)
    for _ in range(60):
        bound.repeat(30)
    assert emulator.calls("cuGraphCreate") == 1
    assert (emulator.calls("cuLaunchKernel"), emulator.calls("cuGraphLaunch")) == (600, 40)


def test_a_tenants_chains_are_bounded_and_go_with_their_launches(emulator, tenant, probes):
    launcher = probes.kernel("nothing").configure(1, 1)
    emulator.count_launches_only(True)
    launches = [launcher.bind() for _ in range(150)]
    for bound in launches:
        bound.repeat(1500)
    emulator.count_launches_only(False)
    assert emulator.launch_count() == 225_000
    until(lambda: chains(emulator) == 128)
    del bound, launches
    tenant.trim()
    assert chains(emulator) == 0


def test_short_lived_launches_pile_nothing_up_and_evict_nobody(emulator, probes):
    launcher = probes.kernel("nothing").configure(1, 1)
    emulator.count_launches_only(True)
    kept = launcher.bind()
    for _ in range(200):
        kept.repeat(1100), launcher.bind().repeat(1100)
        assert chains(emulator) <= 3
    emulator.count_launches_only(False)
    assert emulator.calls("cuGraphCreate") == 201


def test_a_shorter_chain_does_not_put_off_the_whole_one(emulator, increment, counter):
    bound = increment.bind(counter)
    bound.repeat(1049), emulator.reset_calls(), bound.repeat(1049)
    assert launch_calls(emulator) == 21


@pytest.mark.parametrize("n", [30, 100, 249, 1000])
def test_many_short_repeats_run_no_further_ahead(emulator, tenant, increment, counter, n):
    bound = increment.bind(counter)
    bound.repeat(2000), tenant.synchronize(), emulator.reset_calls()
    with emulator.hold(tenant.stream):
        done = waiting(emulator, lambda: [bound.repeat(n) for _ in range(3000 // n)])
        assert 500 < emulator.launch_count() <= 1000
    done.result()
    assert counter.item() == 2000 + 3000 // n * n


def test_a_chain_checks_its_buffers(increment, counter):
    bound = increment.bind(counter)
    bound.repeat(2000)
    counter.free()
    with pytest.raises(InvalidHandleError, match="argument 1"):
        bound.repeat(100)


def test_it_runs_no_further_ahead(emulator, tenant, increment, counter):
    bound = increment.bind(counter)
    bound.repeat(2000), tenant.synchronize(), emulator.reset_calls()
    done = in_background(bound.repeat, 10**9)
    until(emulator.launch_count)
    with emulator.hold(tenant.stream):
        held_at = emulator.launch_count()
        waiting(emulator, done.result)
        assert emulator.launch_count() - held_at <= 1000
        counter.free()
    with pytest.raises(InvalidHandleError):
        done.result()


def test_a_limit_set_later_still_counts_each_launch(emulator, runtime, tenant, increment, counter):
    bound = increment.bind(counter)
    bound.repeat(2000), tenant.synchronize(), emulator.reset_calls()
    runtime.set_limits(tenant, max_in_flight=3)
    with emulator.hold(tenant.stream):
        done = waiting(emulator, bound.repeat, 100)
        assert emulator.launch_count() == 3
    done.result()


def test_captures_record_launches_and_never_a_chain(tenant, raw, their_stream, probes, counter):
    stream = tenant.adopt_stream(their_stream)
    bound = probes.kernel("increment").configure(1, 1, stream=stream).bind(counter)
    bound.repeat(2000), tenant.synchronize()
    with tenant.capture() as graph:
        bound.repeat(100)
    with raw.capturing(their_stream):
        bound.repeat(100)
    graph.launch()
    assert counter.item() == 2100


def test_an_sm_share_is_kept(runtime):
    tenant = runtime.create_tenant("narrow", sm_count=8)
    seen = tenant.zeros(256, "u4")
    tenant.load_kernel(PROBES, "record_sm").configure(64, 1).bind(seen).repeat(1500)
    assert 0 < seen.to_numpy().sum() <= tenant.sm_count


@pytest.mark.parametrize("call", ["cuGraphAddKernelNode", "cuGraphInstantiateWithFlags"])
def test_a_chain_that_cannot_be_built_leaves_plain_launches(emulator, increment, counter, call):
    emulator.fail(call, code=801)
    increment.bind(counter).repeat(1500)
    assert (counter.item(), emulator.calls("cuGraphLaunch")) == (1500, 0)


def test_threads_share_one(tenant, increment, counter):
    bound = increment.bind(counter)
    together(*[lambda: [bound.repeat(n) for n in (1500, 75, 30)]] * 3)
    assert counter.item() == tenant.stats().launches == 3 * 1605
