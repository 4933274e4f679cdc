"""What is dropped, or cannot be closed at once, is cleaned up, and holds up no other tenant."""

import asyncio
import gc
import logging
import os
import threading
import weakref

import pytest
from operations import Exporter
from support.injection import Injection, interrupt
from support.kernels import PROBES
from support.threads import PATIENCE, in_background, until, waiting

from gpuiso import (
    ClosedError,
    CudaOperation,
    CudaStreamManager,
    PerActorAllocator,
    QuotaExceededError,
    Runtime,
    UnsupportedError,
)
from gpuiso.testing import Emulator


def count(emulator, kind):
    return sum(kind in handle for handle in emulator.live_handles())


def collected(condition):
    until(lambda: (gc.collect(), condition())[1])


def in_a_wait(action):
    """Only a wait comes to the same point so many times in a row."""
    return Injection("signal", lambda point: point[1] > 100, action)


def a_graph(tenant, buffer):
    with tenant.capture() as graph:
        buffer.fill_bytes(0)
    graph.launch()
    return graph


def an_open_capture(tenant, buffer):
    graph = tenant.capture().__enter__()
    buffer.fill_bytes(0)
    return graph


DROPPED = {
    "graph": a_graph,
    "open capture": an_open_capture,
    "module": lambda tenant, buffer: tenant.load_module(PROBES),
    "pinned array": lambda tenant, buffer: tenant.pinned(1, "u1"),
    "stream": lambda tenant, buffer: tenant.create_stream(),
}


@pytest.mark.parametrize("kind", DROPPED)
def test_what_an_idle_tenant_drops_is_released(emulator, any_tenant, kind):
    counter = any_tenant.to_device([0])
    before = emulator.live_handles()
    thing = DROPPED[kind](any_tenant, counter)
    assert emulator.live_handles() != before
    del thing
    until(lambda: all("event" in new for new in set(emulator.live_handles()) - set(before)))
    assert counter.to_numpy() == 0


def test_an_idle_tenant_lets_go_of_a_producer_when_its_work_is_done(emulator, tenant, counter):
    producer = Exporter(counter)
    watch = weakref.ref(producer)
    with emulator.hold(tenant.stream):
        tenant.adopt(producer).fill_bytes(1)
        del producer
        polls = emulator.calls("cuStreamQuery")
        until(lambda: emulator.calls("cuStreamQuery") > polls + 2)
        assert watch() is not None
    until(lambda: watch() is None)


def test_the_worker_asks_nothing_of_a_stream_that_another_library_may_capture(
    emulator, tenant, other, their_stream
):
    adopted = tenant.adopt_stream(their_stream)
    modules = [tenant.load_module(PROBES), other.load_module(PROBES)]
    emulator.reset_calls()
    del modules[0], modules[0]
    until(lambda: count(emulator, "module") == 1)
    assert emulator.calls("cuStreamIsCapturing") == 0
    adopted.synchronize(timeout=PATIENCE)
    until(lambda: count(emulator, "module") == 0)


def test_a_loop_of_captures_piles_up_no_graphs(emulator, any_tenant):
    buffer = any_tenant.alloc(8)
    for _ in range(50):
        a_graph(any_tenant, buffer)
        assert count(emulator, "graph") <= 1


@pytest.mark.parametrize("keep", ["nothing", "a handle", "a view's handle", "a kernel"])
def test_a_dropped_tenant_is_closed_once_nothing_of_it_is_in_use(emulator, keep):
    tenant = Runtime(driver=emulator.path).create_tenant("a")
    buffer, other = tenant.to_device([5]), tenant.to_device([6, 7])
    if "handle" in keep:
        buffer.to_handle(), (other[1:] if "view" in keep else other).to_handle()
    if keep == "a kernel":
        tenant.load_kernel(PROBES, "nothing")
    del tenant, other
    gc.collect()
    assert buffer.to_numpy() == 5
    del buffer
    collected(lambda: emulator.live_handles() == [])


def test_busy_dropped_tenants_share_one_thread_and_hold_up_no_other(emulator):
    runtime = Runtime(driver=emulator.path)
    tenants = [runtime.create_tenant(str(n)) for n in range(40)]
    for tenant in tenants:
        emulator.hold(tenant.stream)
        tenant.zeros(1, "u1")
    threads = len(os.listdir("/proc/self/task"))
    del runtime, tenants, tenant
    gc.collect()
    Runtime(driver=emulator.path).create_tenant("idle").zeros(1, "u1")
    collected(lambda: count(emulator, "stream") == count(emulator, "device memory") == 40)
    assert len(os.listdir("/proc/self/task")) <= threads + 2  # and the emulator's for "idle"
    emulator.release()
    until(lambda: emulator.live_handles() == [])


@pytest.mark.parametrize("dropped", ["tenant", "module", "stream"])
def test_a_full_queue_does_not_block_the_worker(dropped):
    with Emulator(queue_depth=4) as emulator:
        tenant = Runtime(driver=emulator.path).create_tenant("full")
        kept = {"tenant": tenant, "module": tenant.load_module(PROBES)}
        stream = kept["stream"] = tenant.create_stream()
        buffer = tenant.to_device([0])
        emulator.hold(stream)
        for _ in range(4):
            buffer.fill_bytes(0, stream=stream)
        emulator.reset_calls()
        del tenant, stream, buffer, kept[dropped]
        if dropped == "tenant":
            kept.clear()
        collected(lambda: emulator.calls("cuStreamQuery") > 4)
        assert emulator.calls("cuEventRecord") == 0
        emulator.release()
        kept.clear()
        collected(lambda: emulator.live_handles() == [])


@pytest.mark.parametrize("exported", [False, True])
def test_the_worker_queues_no_zeroing_behind_the_default_streams_work(emulator, exported):
    tenant = Runtime(driver=emulator.path).create_tenant("a", isolation="shared")
    kept = [tenant.to_device([1])]
    if exported:
        kept.append(kept[0].__dlpack__())
        tenant.close()
    with emulator.hold(0):
        emulator.reset_calls()
        del tenant, kept
        collected(lambda: emulator.calls("cuEventQuery") > 4)
        assert emulator.calls("cuMemsetD8Async") == 0
    until(lambda: emulator.live_handles() == [])


def test_an_export_is_zeroed_and_freed_after_its_green_context_has_gone(emulator, runtime):
    with runtime.create_tenant("a", sm_count=8) as tenant:
        capsule = tenant.to_device([1]).__dlpack__()
    emulator.reset_calls()
    del capsule
    until(lambda: emulator.live_handles() == [])
    assert emulator.calls("cuMemsetD8Async") == 1


def test_a_step_that_fails_in_the_background_is_logged_and_repeated(emulator, caplog):
    tenant = Runtime(driver=emulator.path).create_tenant("a")
    tenant.to_device([1])
    emulator.fail("cuMemsetD8Async")
    del tenant
    collected(lambda: emulator.live_handles() == [])
    assert "cuMemsetD8Async" in caplog.text


def test_a_log_handler_that_raises_does_not_stop_the_worker(emulator):
    class Broken(logging.Handler):
        def emit(self, record):
            raise SystemExit

    logger, handler = logging.getLogger("gpuiso"), Broken()
    logger.addHandler(handler)
    try:
        tenant = Runtime(driver=emulator.path).create_tenant("a")
        tenant.to_device([1])
        emulator.fail("cuMemsetD8Async")
        del tenant
        collected(lambda: emulator.live_handles() == [])
    finally:
        logger.removeHandler(handler)


def test_an_interrupted_close_goes_on_by_itself(emulator, runtime, tenant, counter):
    with emulator.hold(tenant.stream):
        assert isinstance(in_a_wait(interrupt).run(tenant.close), KeyboardInterrupt)
    until(lambda: emulator.live_handles() == [])


def test_a_close_within_another_tenants_call_waits_for_no_call(emulator, tenant, other):
    with emulator.hold(other.stream), emulator.hold(tenant.stream) as hold:
        theirs = waiting(emulator, other.synchronize)
        injection = in_a_wait(lambda: (other.close(), hold.release()))
        assert injection.run(tenant.synchronize) is injection.error is None
        assert other.closed and not theirs.done()
    theirs.result()
    until(lambda: count(emulator, "stream") == 1)


@pytest.mark.parametrize("call", ["close", "synchronize"])
def test_a_finalizer_on_the_poller_holds_up_no_await(emulator, tenant, other, call, monkeypatch):
    errors = []

    def intrude():
        """The poller asks whether the loop is closed. A finalizer could run just there."""
        if threading.get_ident() != main and not errors:
            errors.append(None)
            try:
                getattr(tenant, call)()
            except UnsupportedError as error:
                errors.append(error)
        return False

    async def wait_beside_it():
        monkeypatch.setattr(asyncio.get_running_loop(), "is_closed", intrude)
        with emulator.hold(other.stream):
            waiter = asyncio.ensure_future(other.stream.synchronize_async())
            while not errors:
                await asyncio.sleep(0.001)
        await asyncio.wait_for(waiter, PATIENCE)
        monkeypatch.undo()

    main = threading.get_ident()
    emulator.hold(tenant.stream)
    asyncio.run(wait_beside_it())
    assert tenant.closed == (call == "close")


def test_a_handler_does_not_wait_for_the_buffer_that_its_own_thread_holds(emulator, runtime):
    tenant = runtime.create_tenant("a", memory_limit="2MiB")
    whole = tenant.to_device(bytes([7]) * (2 << 20))
    hold = emulator.hold(tenant.stream)
    injection = in_a_wait(lambda: (hold.release(), whole.free(), tenant.alloc(1)))
    assert injection.run(lambda: whole.to_numpy()) is None
    assert isinstance(injection.error, QuotaExceededError)
    assert (injection.result == 7).all()
    tenant.alloc("2MiB")


def test_two_interrupted_threads_that_want_each_others_lock_do_not_deadlock(tenant):
    managers, both_inside = [CudaStreamManager(tenant) for _ in range(2)], threading.Barrier(2)
    ids = [manager.create_stream() for manager in managers]
    buffer = tenant.alloc(1)

    class Byte:
        """Converting it runs Python while the manager's queue is locked."""

        def __init__(self, other):
            self.other = other

        def __index__(self):
            both_inside.wait()
            managers[self.other].add_operation(ids[self.other], CudaOperation.fill_bytes(buffer, 0))
            return 0

    calls = [
        in_background(
            managers[n].add_operation, ids[n], CudaOperation.fill_bytes(buffer, Byte(1 - n))
        )
        for n in range(2)
    ]
    errors = {type(call.exception(PATIENCE)) for call in calls}
    assert errors - {type(None)} == {UnsupportedError}


def by_actors(tenant, times):
    allocator = PerActorAllocator(tenant)
    for _ in range(times):
        stream = allocator.acquire()
        tenant.alloc(8).fill_bytes(0, stream=stream)
        allocator.release(stream)


def by_a_manager(tenant, times):
    manager = CudaStreamManager(tenant)
    for _ in range(times):
        id = manager.create_stream()
        manager.add_operation(id, CudaOperation.fill_bytes(tenant.alloc(8), 0))
        manager.destroy_stream(id)


def with_pinned_copies_and_large_buffers(tenant, times):
    host = tenant.pinned(8, "u1")
    for _ in range(times):
        with tenant.create_stream() as stream:
            tenant.alloc((1 << 20) + 1)[:8].copy_to(host, blocking=False, stream=stream)


def with_one_buffer(tenant, times):
    buffer = tenant.alloc(8)
    for _ in range(times):
        with tenant.create_stream() as stream:
            buffer.fill_bytes(0, stream=stream)


def with_dropped_pinned_arrays(tenant, times):
    for _ in range(times):
        with tenant.create_stream() as stream:
            tenant.alloc(8).fill_bytes(0, stream=stream)
            tenant.pinned(1, "u1")


JOBS = [
    by_actors,
    by_a_manager,
    with_pinned_copies_and_large_buffers,
    with_one_buffer,
    with_dropped_pinned_arrays,
]


@pytest.mark.parametrize("job", JOBS)
def test_closing_a_busy_stream_costs_the_same_however_many_there_are(emulator, runtime, job):
    def calls(times):
        with runtime.create_tenant("a") as tenant, emulator.hold(tenant.stream):
            emulator.reset_calls()
            job(tenant, times)
            return emulator.calls().total()

    assert calls(400) < 6 * calls(100)


def test_a_finalizer_may_close_the_tenant_that_is_launching(runtime):
    class Client:
        def __init__(self, tenant):
            self.tenant, self.cycle = tenant, self

        def __del__(self):
            self.tenant.close()

    for _ in range(3):
        tenant, buffers = runtime.create_tenant("a"), []
        kernel = tenant.load_kernel(PROBES, "increment")
        launcher = kernel.configure(1, 1, stream=tenant.create_stream())
        Client(tenant)
        with pytest.raises(ClosedError):
            while True:
                buffers.append([tenant.alloc(8)])
                launcher(buffers[-1][0])
