"""Captures a thread's launches, device copies and fills, and replays them with one driver call."""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

from ..device.context cimport TenantContext, enter_context, leave_context
from ..host.core cimport gi_add
from ..device.cuda cimport CUDA_SUCCESS, CUgraph, CUgraphExec, CUresult
from ..memory.heap cimport Heap
from ..host.interpreter cimport tuple_items
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport claim, order_after_origins, release
from ..tenant.stream cimport state_of_stream
from ..streams.throttle cimport Throttle
from ..streams.timeline cimport GRAPH, GRAPH_EXEC, Lease, Capture

from threading import Lock

from gpuiso.errors import ClosedError, DeviceFaultError


def new_graph(Heap heap not None):
    cdef Graph graph = Graph.__new__(Graph)
    heap.scope.check_open()
    graph.heap, graph.lock = heap, Lock()
    return graph


@cython.final
@cython.no_gc_clear
cdef class Graph:
    """The work recorded in a `with tenant.capture()` block. It keeps what that work uses."""

    cdef Heap heap
    cdef Capture recording
    cdef object thread
    cdef Lease executable
    cdef tuple operands
    cdef object lock  # the driver does not synchronise calls on one graph
    cdef object __weakref__

    def __init__(self):
        raise TypeError("graphs come from tenant.capture()")

    def __enter__(self):
        cdef Capture recording = Capture()
        if self.recording is not None:
            raise ValueError("a graph is captured once; call tenant.capture() for another")
        with self.heap.timeline.guard("start another capture"):
            self.heap.timeline.begin_recording(recording)
        self.recording, self.thread = recording, PyThread_get_thread_ident()
        return self

    def __exit__(self, kind, error, traceback):
        try:
            self.end_capture(kind is None)
        except (ClosedError, DeviceFaultError):
            # Closing the tenant ends the capture. The block's own exception says more.
            if kind is None:
                raise
        finally:
            self.recording.operands.clear()
            if self.executable is None:
                self.recording.leases.clear()

    cdef int end_capture(self, bint keep) except -1:
        cdef TenantContext scope = self.heap.scope
        cdef CUgraph graph = NULL
        cdef CUgraphExec executable = NULL
        cdef CUresult status
        timeline = self.heap.timeline
        timeline.stop_recording(self.thread)
        with scope.guard():
            try:
                timeline.end_recording(self.recording, &graph)
                scope.check_open()
                if keep:
                    with nogil:
                        status = scope.context.api.cuGraphInstantiateWithFlags(
                            &executable, graph, 0)
                    scope.check(status, "cuGraphInstantiateWithFlags")
                    self.operands = tuple(self.recording.operands.values())
                    self.executable = timeline.lease(GRAPH_EXEC, executable, None)
            finally:
                if graph != NULL:
                    # Held meanwhile: once it is dropped, any thread may release the graph.
                    lease = timeline.lease(GRAPH, graph, None)
                    timeline.release(lease.resource)
        return 0

    def launch(self, stream=None):
        """Replays the work on `stream`. Raises if any buffer that it uses has been freed."""
        cdef StreamState lane = state_of_stream(self.heap.timeline, stream)
        cdef Throttle throttle = self.heap.timeline.throttle
        self.heap.timeline.refuse_in_capture("replay a graph")
        if self.executable is None:
            self.heap.scope.check_open()
            raise ValueError("this graph has nothing to replay: its capture has not ended well")
        if throttle is None:
            self.replay(lane)
        else:
            with self.heap.scope.guard(), throttle.turn(lane):
                self.replay(lane)

    cdef int replay(self, StreamState lane) except -1:
        cdef TenantContext scope = self.heap.scope
        cdef PyObject** operands = tuple_items(self.operands)
        cdef Py_ssize_t count = len(self.operands)
        cdef CUgraphExec executable = <CUgraphExec>self.executable.resource.handle
        cdef CUresult status, popped = CUDA_SUCCESS
        cdef bint pushed
        cdef bint unordered = claim(self.heap, lane, operands, count)
        try:
            if unordered:
                order_after_origins(lane, operands, count)
            with self.lock, nogil:
                status = enter_context(&scope.context, &pushed)
                if status == CUDA_SUCCESS:
                    status = scope.context.api.cuGraphLaunch(executable, lane.handle)
                if pushed:
                    popped = leave_context(&scope.context)
        finally:
            release(self.heap, lane, operands, count)
        scope.check(status or popped, "cuGraphLaunch")
        gi_add(&scope.launch_count, self.recording.launches)
        return 0

    def __repr__(self):
        state = "not captured"
        if self.executable is not None:
            state = f"{self.recording.launches} launch(es) on {len(self.operands)} buffer(s)"
        return f"<Graph of {self.heap.scope.who}: {state}>"
