"""Variables in Triton launches: every guard follows the new value."""

import numpy as np
import pytest
import triton
from jit_kernels import count, gather, put, put_constant, scale, with_descriptor
from support.replays import FORMS, captured

from gpuiso import KernelFaultError, OwnershipError, UnsupportedError, Variable


@pytest.fixture(params=FORMS)
def replay_of(request):
    return FORMS[request.param]


def blocks(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


@pytest.mark.parametrize("first", [1, 16])
def test_an_integer_changes_its_variant(tenant, replay_of, first):
    out, value = tenant.zeros((), "i8"), Variable(first)
    replay = replay_of(tenant, tenant.load_triton(put)[1], out, value=value)
    for value.value in (1, 2, 32, 2**40 + 1, np.int32(1), -7):
        replay()
        assert out.item() == value.value


def test_a_buffer_changes_its_alignment_and_type(tenant, replay_of):
    data, out = tenant.to_device(np.arange(600, dtype="f4")), tenant.zeros(512, "f4")
    x = Variable(data)
    replay = replay_of(tenant, tenant.load_triton(scale)[1], x, out, 2.0, 512)
    for x.value in (data[1:], tenant.to_device(np.arange(512, dtype="i2")), data):
        replay()
        assert (out.to_numpy() == 2 * x.value.to_numpy()[:512]).all()


def test_constexprs_options_and_tuples(tenant, replay_of):
    out, value, warps = tenant.zeros((), "i4"), Variable(3), Variable(1)
    replay = replay_of(tenant, tenant.load_triton(put_constant)[1], out, value, num_warps=warps)
    value.value, warps.value = 4, 2
    replay()
    assert out.item() == 4

    x, rows, strides = tenant.to_device([1, 2, 3, 4]), tenant.zeros(4, "i8"), Variable((2, 1))
    replay = replay_of(tenant, tenant.load_triton(gather)[2], x, rows, strides, 2)
    strides.value = (1, 2)
    replay()
    assert rows.to_numpy().tolist() == [1, 3, 2, 4]


@pytest.mark.parametrize("first", [0, 40])
def test_the_grid_follows_even_to_nothing(tenant, replay_of, first):
    ones, out, n = tenant.to_device(np.ones(99, "f4")), tenant.zeros(99, "f4"), Variable(first)
    replay = replay_of(tenant, tenant.load_triton(scale)[blocks], ones, out, 1.0, n, BLOCK=32)
    for n.value in (first, 99, 0, 0, 33):
        out.fill(0)
        before = tenant.stats().launches
        replay()
        assert (out.to_numpy().sum(), tenant.stats().launches - before) == (n.value, n.value > 0)


def test_a_grid_function_keeps_the_names_that_it_saw(tenant):
    kernel, counters, amount = tenant.load_triton(count), tenant.zeros(3, "i4"), Variable(2)
    with tenant.capture() as graph:
        for programs in (1, 2):
            kernel[lambda meta: programs * meta["amount"]](counters[programs], amount)  # noqa: B023
        kernel[lambda meta: amount.value](counters[0], amount)
    amount.value = 3
    graph.launch()
    assert counters.to_numpy().tolist() == [9, 9, 18]


def test_a_rule_that_reads_nothing_that_changed_is_not_asked_again(tenant):
    sizes, factor = {}, Variable(1.0)
    kernel = tenant.load_triton(triton.heuristics({"n": lambda args: sizes["n"]})(scale))
    ones, out = tenant.to_device(np.ones(128, "f4")), tenant.zeros((2, 128), "f4")
    with tenant.capture() as graph:
        for row, sizes["n"] in enumerate((128, 32)):
            kernel[lambda meta: sizes["n"] // meta["BLOCK"]](ones, out[row], factor, BLOCK=32)
    factor.value = 2.0
    graph.launch()
    assert out.to_numpy().sum(axis=1).tolist() == [256, 64]


def test_a_grid_cannot_read_a_variable_that_it_would_not_follow(tenant):
    rows, counter = Variable(2), tenant.zeros((), "i4")
    with pytest.raises(TypeError, match="none of the launch's arguments"):
        tenant.load_triton(count)[lambda meta: rows.value].bind(counter, Variable(3))


def test_heuristics_follow(tenant, replay_of):
    kernel = triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})(scale)
    ones, out, n = tenant.to_device(np.ones(99, "f4")), tenant.zeros(99, "f4"), Variable(3)
    replay = replay_of(tenant, tenant.load_triton(kernel)[1], ones, out, 1.0, n)
    n.value = 99
    replay()
    assert out.to_numpy().sum() == 99


def test_a_bound_launch_tunes_for_a_new_key_and_a_graph_refuses_to(tenant):
    configs = [triton.Config({"BLOCK": 64}, num_warps=warps) for warps in (1, 2)]
    timer = {"do_bench": lambda run, quantiles: [1] * 3}
    launcher = tenant.load_triton(triton.autotune(configs, ["n"], **timer)(scale))[1]
    ones, out, n = tenant.to_device(np.ones(64, "f4")), tenant.zeros(64, "f4"), Variable(3)
    bound = launcher.bind(ones, out, 1.0, n)
    replay = captured(tenant, bound)
    n.value = 5
    with pytest.raises(UnsupportedError, match="before replaying"):
        replay()
    bound(), out.fill(0), replay()
    assert out.to_numpy().sum() == 5


def test_a_node_cannot_change_its_cluster(tenant):
    out, ctas = tenant.zeros((), "i4"), Variable(1)
    replay = captured(tenant, tenant.load_triton(put)[1], out, 5, num_ctas=ctas)
    ctas.value = 2
    with pytest.raises(UnsupportedError, match="another cluster"):
        replay()


def test_the_stream_of_the_capture_may_close(tenant):
    out, value = tenant.zeros((), "i4"), Variable(2)
    with tenant.create_stream() as stream:
        replay = captured(tenant, tenant.load_triton(put)[1], out, value, stream=stream)
    value.value = 16
    replay()
    assert out.item() == 16


def test_scratch_memory_is_given_back(tenant):
    x = Variable(tenant.zeros((16, 16), "f4"))
    bound = tenant.load_triton(with_descriptor)[1].bind(x)
    before = tenant.stats().buffers
    assert before == 2  # The array, and the scratch memory.
    x.value = tenant.zeros((16, 16), "f4")
    bound.repeat(0)  # It takes the new value, and launches nothing.
    assert tenant.stats().buffers == before


def test_bad_values_are_named(tenant, other, replay_of):
    out, value = Variable(tenant.zeros((), "i4")), Variable(2)
    replay = replay_of(tenant, tenant.load_triton(put)[1], out, value)
    value.value = 2**64
    with pytest.raises(OverflowError, match="argument 'value'"):
        replay()
    out.value, value.value = other.zeros((), "i4"), 2
    with pytest.raises(OwnershipError, match="argument 'out'"):
        replay()


def test_it_is_refused_in_a_tuple_and_in_configure(tenant):
    x, v = tenant.zeros(4, "i4"), Variable(2)
    for attempt in (
        lambda: tenant.load_triton(gather)[2](x, x, (v, 1), 2),
        lambda: tenant.load_triton(put_constant).configure(1, VALUE=v)(x),
        lambda: tenant.load_triton(triton.heuristics({})(put)).configure(1, value=v)(x),
    ):
        with pytest.raises(TypeError, match="Variable"):
            attempt()


def test_the_fence_bounds_the_new_buffer(runtime, replay_of):
    tenant = runtime.create_tenant("fenced", fenced=True)
    data = tenant.zeros(512, "f4")
    out = Variable(data[:64])
    replay = replay_of(tenant, tenant.load_triton(scale)[1], data, out, 1.0, 64)
    out.value = data[:63]
    replay()
    with pytest.raises(KernelFaultError, match="'out'"):
        tenant.synchronize()
