"""The calls that hand out something scarce lose none of it, wherever they are broken into."""

import contextlib

import pytest
from support.injection import SOURCES, Injection, at_each_point, can_run_in_compiled_code, interrupt
from support.kernels import PROBES

from gpuiso import (
    ClosedError,
    CudaOperation,
    CudaStreamConfig,
    CudaStreamManager,
    InvalidHandleError,
    PerActorAllocator,
    PooledAllocator,
    Runtime,
    StreamFullError,
    UnsupportedError,
)


def streams(emulator):
    return sum(handle.startswith("stream") for handle in emulator.live_handles())


def test_an_interrupted_creation_leaves_the_name_and_the_reservation_free(emulator):
    options = {"memory_limit": "2MiB", "reserve": True, "sm_count": 128}
    with Runtime(driver=emulator.path, memory_limit="2MiB") as runtime:

        def case(due):
            injection = Injection("signal", due, interrupt)
            if injection.run(runtime.create_tenant, "a", **options) is None:
                runtime.tenant("a").close()
            assert runtime.tenants() == emulator.live_handles() == []
            runtime.create_tenant("a", **options).close()
            return injection

        assert at_each_point("signal", case) > 10


def test_an_interrupted_load_registers_no_kernel(tenant):
    def case(due):
        injection = Injection("signal", due, interrupt)
        error = injection.run(tenant.load_kernel, PROBES, "nothing")
        functions = [place[2] for place, _ in injection.points]
        # Python 3.10 also answers a signal as a finished call returns, which no callee can undo.
        returning = "_load_and_register" in functions and functions[-1] == "load_kernel"
        loaded.append(error is None or returning)
        assert tenant.stats().kernels == sum(loaded)
        return injection

    loaded = []
    assert at_each_point("signal", case) > 3


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("intruder", ["interrupt", "create", "destroy", "close"])
@pytest.mark.parametrize("call", ["create", "create from the pool", "destroy", "add", "close"])
def test_a_manager_loses_no_slot_and_no_stream(emulator, tenant, counter, source, intruder, call):
    if (source, intruder) == ("finalizer", "interrupt"):
        intruder = "create"  # An exception in a finalizer goes no further.
    fill = CudaOperation.fill_bytes(counter, 0)

    def case(due):
        manager = CudaStreamManager(tenant, CudaStreamConfig(max_streams=4))
        ids = [manager.create_stream() for _ in range(3)]
        for id in ids:
            manager.add_operation(id, fill)
        if call == "create from the pool":
            manager.destroy_stream(ids.pop())
        actions = {
            "interrupt": interrupt,
            "create": lambda: ids.append(manager.create_stream()),
            "destroy": lambda: manager.destroy_stream(ids[0]),
            "close": manager.close,
        }
        calls = {
            "destroy": (manager.destroy_stream, ids[1]),
            "add": (manager.add_operation, ids[1], fill),
            "close": (manager.close,),
        }
        injection = Injection(source, due, actions[intruder])
        error = injection.run(*calls.get(call, (manager.create_stream,)))
        expected = (KeyboardInterrupt, ClosedError, StreamFullError, type(None))
        assert isinstance(error, expected), error
        refusals = (UnsupportedError, StreamFullError) if intruder == "create" else ()
        assert isinstance(injection.error, (*refusals, ClosedError, type(None))), injection.error
        if call.startswith("create") and error is None:
            ids.append(injection.result)
        if "closed" not in repr(manager):
            for id in ids:
                with contextlib.suppress(InvalidHandleError):
                    manager.destroy_stream(id)
            ids = [manager.create_stream() for _ in range(4)]
            assert len({manager.stream(id) for id in ids}) == 4
            manager.close()
        elif isinstance(error, KeyboardInterrupt):
            manager.close()
        error = injection.error = None
        tenant.synchronize()
        assert streams(emulator) == 1
        return injection

    assert at_each_point(source, case) or not can_run_in_compiled_code(source)


@pytest.mark.parametrize("kind", [PerActorAllocator, lambda tenant: PooledAllocator(tenant, 2)])
def test_an_interrupted_acquire_leaves_no_lease(emulator, tenant, kind):
    def case(due):
        allocator, injection = kind(tenant), Injection("signal", due, interrupt)
        if injection.run(allocator.acquire) is None:
            allocator.release(injection.result)
        stream = allocator.acquire()
        tenant.synchronize()
        assert streams(emulator) == 2
        allocator.release(stream)
        with pytest.raises(InvalidHandleError):
            allocator.release(stream)
        stream.close()
        return injection

    assert at_each_point("signal", case) > 2


@pytest.mark.parametrize("source", SOURCES)
def test_a_lease_can_be_ended_in_the_middle_of_an_acquire(tenant, source):
    def case(due):
        pool = PooledAllocator(tenant, 1)
        stream = pool.acquire()
        injection = Injection(source, due, lambda: pool.release(stream))
        assert injection.run(pool.acquire) is injection.error is None
        for _ in range(2 - injection.fired):
            pool.release(stream)
        with pytest.raises(InvalidHandleError):
            pool.release(stream)
        return injection

    assert at_each_point(source, case) or not can_run_in_compiled_code(source)
