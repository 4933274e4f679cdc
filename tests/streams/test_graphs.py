import gc

import numpy as np
import pytest
from support.kernels import PROBES
from support.threads import in_background

from gpuiso import ClosedError, InvalidHandleError, OwnershipError, UnsupportedError


def test_launches_copies_and_fills_run_only_when_replayed(any_tenant):
    tenant = any_tenant
    add = tenant.load_kernel(PROBES, "add_to_bytes").configure(1, 4)
    x, copy = tenant.zeros(4, "u1"), tenant.zeros(4, "u1")
    with tenant.capture() as graph:
        x[:2].fill_bytes(10)
        add.bind(x, 4, 1).repeat(2)
        copy.copy_from(x)
    assert not x.to_numpy().any()
    graph.launch()
    tenant.synchronize()
    graph.launch(tenant.create_stream())
    assert copy.to_numpy().tolist() == [12, 12, 4, 4]
    assert tenant.stats().launches == 4


def test_a_replay_is_one_driver_call(emulator, tenant, increment, counter):
    with tenant.capture() as graph:
        increment.bind(counter).repeat(1500)
    emulator.reset_calls()
    graph.launch()
    assert emulator.calls() == {"cuCtxGetCurrent": 1, "cuGraphLaunch": 1}
    assert counter.to_numpy() == 1500


def test_other_threads_and_tenants_carry_on(runtime, tenant, increment, counter, isolation):
    def meanwhile():
        increment(counter)
        tenant.zeros(3 << 20, "u1")
        tenant.synchronize()
        return counter.to_numpy()

    with tenant.capture() as graph:
        increment(counter)
        assert in_background(meanwhile).result() == 1
        with runtime.create_tenant("b", isolation=isolation) as other:
            assert other.to_device([5]).to_numpy() == 5
    graph.launch()
    assert counter.to_numpy() == 2


def test_what_cannot_be_recorded_raises_and_spoils_nothing(tenant, increment, counter):
    with tenant.capture() as graph:
        for call in (
            lambda: tenant.alloc(1),
            lambda: counter.copy_from(np.uint32(1)),
            lambda: tenant.capture().__enter__(),
            lambda: tenant.load_module(PROBES),
            *(counter.to_numpy, tenant.synchronize, tenant.stream.record, graph.launch),
        ):
            with pytest.raises(UnsupportedError, match="inside capture"):
                call()
        increment(counter)
    graph.launch()
    assert counter.to_numpy() == 1


def test_frees_and_finalizers_stay_out_of_the_graph(emulator, tenant, increment, counter):
    side, big = tenant.create_stream(), tenant.alloc(4 << 20)
    cycle = [tenant.alloc(1), side, tenant.load_module(PROBES), tenant.pinned(1, "u1")]
    cycle.append(cycle)
    big.fill_bytes(1, stream=side)
    with tenant.capture() as graph:
        increment(counter)
        emulator.reset_calls()
        big.free()
        del cycle, side
        gc.collect()
        assert emulator.calls() == {}
    tenant.trim()
    graph.launch()
    assert counter.to_numpy() == 1


def test_a_graph_keeps_what_it_uses_until_that_is_freed(tenant):
    kernel, x = tenant.load_kernel(PROBES, "increment"), tenant.zeros((), "u4")
    with tenant.capture() as graph:
        kernel.launch(x, grid=1, block=1)
    handle = x.handle
    kernel.unload()
    del kernel, x
    tenant.synchronize()
    graph.launch()
    assert tenant.buffer(handle).to_numpy() == 1
    tenant.buffer(handle).free()
    with pytest.raises(InvalidHandleError):
        graph.launch()


def test_an_exception_ends_the_capture_cleanly(tenant, other, increment, counter):
    with pytest.raises(OwnershipError), tenant.capture() as graph:
        increment(counter)
        increment(other.alloc(4))
    with pytest.raises(ValueError, match="nothing to replay"):
        graph.launch()
    increment(counter)
    assert counter.to_numpy() == 1


def test_an_empty_graph_replays_and_is_captured_once(tenant, other):
    with tenant.capture() as graph:
        pass
    graph.launch()
    with pytest.raises(OwnershipError):
        graph.launch(other.stream)
    with pytest.raises(ValueError, match="captured once"), graph:
        pass


def test_closing_inside_a_capture_leaks_nothing(tenant, increment, counter):
    with pytest.raises(ClosedError), tenant.capture():
        increment(counter)
        tenant.close()


def test_a_step_takes_its_input_and_gives_its_result(any_tenant):
    tenant = any_tenant
    add = tenant.load_kernel(PROBES, "add_to_bytes").configure(1, 4)
    given, result, x = tenant.pinned(4, "u1"), tenant.pinned((2, 4), "u1"), tenant.zeros(4, "u1")
    result[:] = 0
    with tenant.capture() as graph:
        x.copy_from(given, blocking=False)
        add(x, 4, 1)
        x.copy_to(result[1], blocking=False)
    assert not result.any()
    for value in (10, 20):
        given[:] = value
        graph.launch()
        tenant.synchronize()
        assert result.tolist() == [[0] * 4, [value + 1] * 4]


def test_a_capture_takes_no_other_copy_with_the_host(tenant, other, counter):
    own, theirs = tenant.pinned((), "u4"), other.pinned((), "u4")
    with tenant.capture():
        for copy in (counter.copy_from, counter.copy_to):
            with pytest.raises(UnsupportedError, match="non-blocking copies of pinned"):
                copy(own)
            with pytest.raises(ValueError, match="pageable"):
                copy(np.zeros((), "u4"), blocking=False)
            with pytest.raises(OwnershipError):
                copy(theirs, blocking=False)


def test_pinned_arrays_outlive_their_graph_and_its_replays(emulator, tenant, counter):
    given = tenant.pinned((), "u4")
    given[...] = 7
    with tenant.capture() as graph:
        counter.copy_from(given, blocking=False)
    del given
    tenant.trim()
    assert tenant.stats().pinned_bytes > 0
    with emulator.hold(tenant.stream):
        graph.launch()
        del graph
        tenant.pinned(1, "u1")
    assert counter.item() == 7
    tenant.trim()
    assert tenant.stats().pinned_bytes == 0
