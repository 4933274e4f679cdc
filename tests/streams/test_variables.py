"""Variables in captured, bound and plain launches."""

import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
from support.kernels import ORDINARY, PROBES
from support.replays import FORMS, captured
from support.threads import together

from gpuiso import (
    DriverError,
    InvalidHandleError,
    OwnershipError,
    Struct,
    TypeMismatchWarning,
    UnsupportedError,
    Variable,
)

UPDATE = "cuGraphExecKernelNodeSetParams"


def bound_and_captured(tenant, launcher, *args):
    return captured(tenant, launcher.bind(*args))


@pytest.fixture(params=[*FORMS, "bound and captured"])
def replay_of(request):
    return FORMS.get(request.param, bound_and_captured)


@pytest.fixture
def echo(probes):
    kinds = "i8", "i32", "i64", "f16", "f32", "f64"
    return {kind: probes.kernel(f"echo_{kind}").configure(1, 1) for kind in kinds}.get


@pytest.fixture
def echo_vector(tenant):
    source = "__global__ void k(float *out, float4 value) { *(float4 *)out = value; }"
    return tenant.compile(source, "k").configure(1, 1)


@pytest.mark.parametrize(
    ("kind", "dtype", "values"),
    [
        ("i8", "i1", [1, -128, np.int8(5)]),
        ("i32", "i4", [0, 2**31 - 1, True]),
        ("i64", "i8", [1, 2**40, -1]),
        ("f16", "f2", [np.float16(0.5), np.float16(-2)]),
        ("f32", "f4", [0.0, 3, np.float64(0.25)]),
        ("f64", "f8", [0.1, float("inf")]),
    ],
)
def test_each_replay_takes_the_value_of_its_moment(tenant, echo, replay_of, kind, dtype, values):
    outs = [tenant.zeros((), dtype) for _ in values]
    out, value = Variable(outs[0]), Variable(values[0])
    replay = replay_of(tenant, echo(kind), out, value)
    for out.value, value.value in zip(outs, values, strict=True):
        replay()
    assert [each.item() for each in outs] == values


def test_it_works_at_each_level_of_isolation(any_tenant, replay_of):
    add = any_tenant.load_kernel(PROBES, "add_to_bytes").configure(1, 1)
    x, amount = any_tenant.zeros(1, "u1"), Variable(100)
    replay = replay_of(any_tenant, add, x, 1, amount)
    for amount.value in range(5):
        replay()
    assert (x.item(), any_tenant.stats().launches) == (10, 5)


def test_an_updated_node_stays_within_its_sm_share(runtime):
    tenant = runtime.create_tenant("narrow", sm_count=8)
    note = tenant.load_kernel(PROBES, "record_sm").configure(2048, 1)
    seen = Variable(tenant.zeros(256, "u4"))
    replay = captured(tenant, note, seen)
    seen.value = tenant.zeros(256, "u4")
    replay()
    assert 0 < seen.value.to_numpy().sum() <= tenant.sm_count


def test_an_updated_node_keeps_its_kind_of_launch(tenant):
    source = """__global__ void k(unsigned *out) {
        unsigned blocks;
        asm volatile("griddepcontrol.wait; mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
        atomicAdd(out, blocks);
    }"""
    kernel, first, second = tenant.compile(source, "k"), *tenant.zeros(2, "u4")
    target = Variable(first)
    with tenant.capture() as graph:
        for options in ({"cluster": 4}, {"dependent": True}, {"cooperative": True}):
            kernel.configure(4, 1, **options)(target)
    target.value = second
    graph.launch()
    assert (first.item(), second.item()) == (0, 4 * 4 + 4 + 4)


def test_vectors_and_none(tenant, probes, echo_vector, replay_of):
    out, vector = tenant.zeros(4, "f4"), Variable((0, 0, 0, 0))
    replay = replay_of(tenant, echo_vector, out, vector)
    vector.value = (1, 2, 3, 4.5)
    replay()
    assert out.to_numpy().tolist() == [1, 2, 3, 4.5]

    found, source = tenant.zeros((), "i4"), Variable(None)
    replay = replay_of(tenant, probes.kernel("read_or_minus_one").configure(1, 1), found, source)
    for source.value, expected in ((tenant.to_device(np.int32(7)), 7), (None, -1)):
        replay()
        assert found.item() == expected


def test_only_the_nodes_that_changed_are_updated(emulator, tenant, echo):
    a, b, out = Variable(1), Variable(2), tenant.zeros(4, "i4")
    with tenant.capture() as graph:
        for index, value in enumerate((a, 5, b, a)):
            echo("i32")(out[index], value)

    def updates():
        emulator.reset_calls()
        graph.launch()
        assert (emulator.calls("cuGraphLaunch"), emulator.launch_count()) == (1, 4)
        assert set(emulator.calls()) <= {"cuCtxGetCurrent", "cuGraphLaunch", UPDATE}
        return emulator.calls(UPDATE)

    assert updates() == 0
    b.value = 3
    assert (updates(), updates()) == (1, 0)
    a.value = 9
    a.value = 4
    assert updates() == 2
    a.value, b.value = np.int32(4), 3
    assert updates() == 0
    assert out.to_numpy().tolist() == [4, 5, 3, 4]


def test_queued_replays_keep_their_values_and_their_memory(emulator, tenant, probes, replay_of):
    side = tenant.create_stream()
    read = probes.kernel("read_or_minus_one").configure(1, 1, stream=side)
    outs = tenant.zeros(8, "i4")
    out, source = Variable(outs[0]), Variable(None)
    replay = replay_of(tenant, read, out, source)
    with emulator.hold(side):
        for index in range(8):
            out.value, source.value = outs[index], tenant.empty(1, "i4")
            source.value.fill(index)  # It would overwrite an earlier one that had been reused.
            replay(side) if getattr(replay, "__name__", "") == "launch" else replay()
    assert outs.to_numpy().tolist() == list(range(8))


def test_a_buffer_that_was_replaced_is_let_go(tenant, increment, replay_of):
    first, second = tenant.zeros((), "u4"), tenant.zeros((), "u4")
    target, gone = Variable(first), weakref.ref(first)
    replay = replay_of(tenant, increment, target)
    target.value = second
    first.free()
    replay()
    del first
    assert (gone(), second.item()) == (None, 1)


def test_a_buffer_that_is_also_fixed_stays_checked(tenant, increment, counter):
    target = Variable(counter)
    with tenant.capture() as graph:
        increment(target), increment(counter)
    target.value = tenant.zeros((), "u4")
    counter.free()
    with pytest.raises(InvalidHandleError):
        graph.launch()


def test_a_bad_value_is_refused_by_name_and_spoils_nothing(tenant, other, echo, replay_of):
    good, freed = tenant.zeros((), "i4"), tenant.zeros((), "i4")
    out, value = Variable(good), Variable(1)
    replay = replay_of(tenant, echo("i32"), out, value)
    freed.free()
    for out.value, value.value, error, text in [
        (other.zeros((), "i4"), 1, OwnershipError, "argument 1"),
        (freed, 1, InvalidHandleError, "argument 1"),
        (1.5, 1, TypeError, "argument 1"),
        (good, 1.5, TypeError, "argument 2"),
        (good, 2**32, OverflowError, "argument 2"),
        (good, good, TypeError, "argument 2"),
    ]:
        for _ in range(2):
            with pytest.raises(error, match=text):
                replay()
    assert tenant.stats().launches == 0
    out.value, value.value = good, 3
    replay()
    assert good.item() == 3
    good.free()
    with pytest.raises(InvalidHandleError, match="argument 1"):
        replay()


def test_a_buffer_of_the_wrong_type_is_warned_of(tenant, replay_of):
    kernel = tenant.compile("__global__ void k(float *x) { *x = 1; }", "k")
    x = Variable(tenant.zeros((), "f4"))
    replay = replay_of(tenant, kernel.configure(1, 1), x)
    x.value = tenant.zeros((), "i4")
    with pytest.warns(TypeMismatchWarning, match="holds int32"):
        replay()


def test_other_arguments_are_converted_only_once(tenant, echo_vector):
    value, out = np.array([1, 2, 3, 4], "f4"), Variable(tenant.zeros(4, "f4"))
    replays = [FORMS[form](tenant, echo_vector, out, value) for form in ("bound", "captured")]
    value[:] = 0
    for replay in replays:
        out.value = tenant.zeros(4, "f4")
        replay()
        assert out.value.to_numpy().tolist() == [1, 2, 3, 4]


def test_another_librarys_arrays(tenant, library, replay_of):
    add = tenant.load_kernel(ORDINARY, "vec_add").configure(1, 2)
    ones, twos = (library.array([n, n], "f4") for n in (1, 2))
    addend, out = Variable(ones), tenant.zeros(2, "f4")
    replay = replay_of(tenant, add, ones, addend, out, 2)
    addend.value = twos
    replay()
    assert out.to_numpy().tolist() == [3, 3]


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    "value", [[1], np.zeros(()), bytearray(4), ctypes.c_int(1), (1, [2]), Variable(1)], ids=type
)
def test_a_value_that_could_change_unseen_is_refused(value):
    variable = Variable(1)
    for attempt in (lambda: Variable(value), lambda: setattr(variable, "value", value)):
        with pytest.raises(TypeError, match="a Variable holds"):
            attempt()
    assert repr(variable) == "Variable(1)"


def test_it_is_refused_wherever_its_changes_would_be_missed(tenant, probes, echo_vector):
    v, out, nothing = Variable(1), tenant.zeros(4, "f4"), probes.kernel("nothing")
    with tenant.capture():
        for attempt in (
            lambda: echo_vector(out, (v, 0, 0, 0)),
            lambda: nothing.launch(grid=v, block=1),
            lambda: Struct(np.dtype([("a", "i4")]), a=v),
            lambda: out.fill(v),
            lambda: out.view("?").fill(v),
            lambda: out.fill_bytes(v),
            lambda: out.copy_from(v, blocking=False),
        ):
            with pytest.raises(TypeError, match="Variable"):
                attempt()


def test_it_has_one_value_in_a_capture(tenant, echo):
    v, out = Variable(np.float32(0)), tenant.to_device(np.ones(3, "f4"))
    with tenant.capture() as graph:
        echo("f32")(out[0], v)
        v.value = np.float32(0)
        echo("f32")(out[1], v)
        v.value = np.float32(-0.0)
        with pytest.raises(ValueError, match="Use two Variables"):
            echo("f32")(out[2], v)
    v.value = 2
    graph.launch()
    assert out.to_numpy().tolist() == [2, 2, 1]


def test_a_device_scalar_is_not_taken_as_a_number(tenant, echo, library, monkeypatch):
    rate = library.array([0.5], "f4")
    monkeypatch.setattr(type(rate), "__float__", lambda self: 0.5, raising=False)
    with pytest.raises(TypeError, match="the number itself"):
        echo("f32").bind(tenant.zeros((), "f4"), Variable(rate))


def test_repeats_follow_it_in_a_capture_and_in_a_chain(tenant, increment):
    counters = tenant.zeros(3, "u4")
    target = Variable(counters[0])
    bound = increment.bind(target)
    with tenant.capture() as graph:
        bound.repeat(3)
    for target.value in (counters[1], counters[2], counters[1]):
        graph.launch(), bound.repeat(1500)
    assert counters.to_numpy().tolist() == [0, 3006, 1503]


def test_one_serves_many_graphs_and_tenants(tenant, other):
    value, outs, replays = Variable(0), [], []
    for each in (tenant, other, tenant):
        outs.append(each.zeros((), "i4"))
        echo = each.load_kernel(PROBES, "echo_i32").configure(1, 1)
        replays.append(captured(each, echo, outs[-1], value))
    for value.value, replay in enumerate(replays, 1):
        replay()
    assert [out.item() for out in outs] == [1, 2, 3]


def test_a_replay_sees_one_value_while_another_thread_sets_it(tenant, probes):
    add = probes.kernel("add_to_bytes").configure(1, 1)
    x, amount, done = tenant.zeros(2, "u1"), Variable(0), threading.Event()
    with tenant.capture() as graph:
        add(x[0], 1, amount), add(x[1], 1, amount)

    def replay():
        with tenant.create_stream() as stream:
            for _ in range(300):
                graph.launch(stream)
        done.set()

    def change():
        while not done.wait(1e-5):
            amount.value = (amount.value + 1) % 100

    together(replay, replay, change)
    first, second = x.to_numpy()
    assert (first, tenant.stats().launches) == (second, 1200)


def test_a_failed_update_is_made_good_by_the_next_replay(emulator, tenant, echo):
    value, out = Variable(1), tenant.zeros(2, "i4")
    with tenant.capture() as graph:
        echo("i32")(out[0], value), echo("i32")(out[1], value)
    value.value = 2
    emulator.fail(UPDATE, nth=2)
    with pytest.raises(DriverError, match="updating"):
        graph.launch()
    value.value = 1
    graph.launch()
    assert (out.to_numpy().tolist(), tenant.stats().launches) == ([1, 1], 2)


def test_a_node_that_could_not_be_found_fails_the_capture(emulator, tenant, increment, counter):
    emulator.fail("cuStreamGetCaptureInfo")
    with (
        pytest.raises(UnsupportedError, match="had failed"),
        tenant.capture(),
        pytest.raises(DriverError),
    ):
        increment(Variable(counter))


def test_a_graph_keeps_its_module_and_gives_everything_back(emulator, tenant, counter):
    before = emulator.live_handles()
    kernel, target = tenant.load_kernel(PROBES, "increment"), Variable(tenant.zeros((), "u4"))
    replay = captured(tenant, kernel.configure(1, 1), target)
    kernel.unload()
    del kernel
    tenant.trim()
    target.value = counter
    replay()
    assert counter.item() == 1
    del replay
    gc.collect(), tenant.trim()
    assert [each for each in emulator.live_handles() if "graph" in each or "module" in each] == [
        each for each in before if "module" in each
    ]
