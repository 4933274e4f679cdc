"""Captures a thread's launches, device copies and fills, and replays them with one driver call."""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_free_lock, PyThread_release_lock, PyThread_type_lock)

from ..device.cuda cimport CUgraphExec, CUresult, CUstream, gi_api
from ..host.core cimport gi_add, gi_gate_is_drained
from ..host.interpreter cimport gi_forbid_new, tuple_items
from ..host.locks cimport new_mutex
from ..streams.captures cimport Capture
from ..streams.resources cimport Lease
from ..streams.stream_state cimport StreamState
from ..tenant.state cimport TenantState
from ..tenant.stream cimport state_of_stream
from ..tenant.submit cimport THROTTLED, Work, submit

from gpuiso.errors import ClosedError, DeviceFaultError, UnsupportedError

cdef str REPLAYING = "cuGraphLaunch"

cdef struct Replay:
    CUgraphExec executable
    PyThread_type_lock mutex  # The driver does not synchronise calls on one graph.


cdef CUresult enqueue_replay(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Replay* replay = <Replay*>details
    PyThread_acquire_lock(replay.mutex, WAIT_LOCK)
    cdef CUresult status = api.cuGraphLaunch(replay.executable, stream)
    PyThread_release_lock(replay.mutex)
    return status


def new_graph(TenantState tenant not None):
    cdef Graph graph = Graph.__new__(Graph)
    tenant.context.check_open()
    graph.tenant, graph.replay.mutex = tenant, new_mutex()
    return graph


@cython.final
@cython.no_gc_clear
cdef class Graph:
    """The work recorded in a `with tenant.capture()` block. It keeps what that work uses."""

    cdef Lease executable  # None until the capture has ended well
    cdef Capture capture
    cdef tuple buffers
    cdef Replay replay
    cdef TenantState tenant
    cdef object __weakref__

    def __dealloc__(self):
        if self.capture is not None and self.stop_capturing():
            self.capture.buffers.clear()
            self.tenant.captures.abandon(self.capture)
        if self.replay.mutex != NULL:
            PyThread_free_lock(self.replay.mutex)

    def __enter__(self):
        if self.capture is not None:
            raise ValueError("a graph is captured once; call tenant.capture() for another")
        with self.tenant.guard("start another capture"):
            self.capture = self.tenant.captures.begin()
            gi_add(&self.tenant.hook_count, 1)
        return self

    cdef bint stop_capturing(self) except -1:
        if not self.tenant.captures.detach(self.capture):
            return False
        gi_add(&self.tenant.hook_count, -1)
        return True

    def __exit__(self, kind, error, traceback):
        if self.capture is None or not self.stop_capturing():
            raise ValueError("this graph is not being captured; use `with tenant.capture()`")
        try:
            self.end_capture(kind is None)
        except (ClosedError, DeviceFaultError):
            # Closing the tenant ends the capture. The block's own exception says more.
            if kind is None:
                raise
        finally:
            self.capture.buffers.clear()
            if self.executable is None:
                self.capture.leases.clear()

    cdef int end_capture(self, bint keep) except -1:
        cdef Lease executable
        if not gi_gate_is_drained(&self.capture.stream.gate):
            self.tenant.captures.abandon(self.capture)
            raise UnsupportedError("a capture was ended in the middle of a call that it records")
        with self.tenant.context.guard():
            executable = self.tenant.captures.end(self.capture, keep)
        if executable is not None:
            self.buffers = tuple(self.capture.buffers.values())
            self.replay.executable = <CUgraphExec>executable.resource.handle
            self.executable = executable
        return 0

    def launch(self, stream=None):
        """Replays the work on `stream`. Raises if any buffer that it uses has been freed."""
        cdef StreamState state = state_of_stream(self.tenant, stream)
        self.tenant.captures.refuse("replay a graph")
        if self.executable is None:
            self.tenant.context.check_open()
            raise ValueError("this graph has nothing to replay: its capture has not ended well")
        cdef Work work = Work(
            details=&self.replay, steps=1, launches_per_step=self.capture.launches,
            buffers=tuple_items(self.buffers), buffer_count=len(self.buffers), flags=THROTTLED,
            action=<PyObject*>REPLAYING, needs=NULL, fence_gate=NULL)
        if self.tenant.fence is not None:
            self.tenant.fence.await_cancel()
            if self.tenant.fence.has_faulty_grids:
                self.tenant.fence.forget_faulty_grids()
            work.fence_gate = &self.tenant.fence.launches
        submit(self.tenant, state, enqueue_replay, &work)

    def __repr__(self):
        state = "not captured"
        if self.executable is not None:
            state = f"{self.capture.launches} launch(es) on {len(self.buffers)} buffer(s)"
        return f"<Graph of {self.tenant.context.who}: {state}>"


gi_forbid_new(Graph, "graphs come from tenant.capture()")
