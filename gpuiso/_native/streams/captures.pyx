"""A tenant's open graph captures: one for each thread at most, each on a private stream."""

cimport cython

from ..device cimport cuda
from ..device.cuda cimport CUDA_SUCCESS, CUgraph, CUresult
from ..host.core cimport gi_gate_is_drained, gi_gate_is_shut, gi_gate_shut, gi_load
from ..host.interpreter cimport gi_forbid_new
from ..host.threads cimport this_thread
from ..host.worker cimport defer
from .resources cimport GRAPH
from .stream_state cimport new_stream_state

from gpuiso.errors import ClosedError, DeviceFaultError, UnsupportedError


cdef object ended_mid_call():
    return UnsupportedError("a capture was ended in the middle of a call that it records")


@cython.final
@cython.no_gc_clear
cdef class Capture:
    def __cinit__(self):
        self.buffers, self.needs, self.varying, self.values = {}, {}, [], {}

    cdef int forget_arguments(self) except -1:
        """They refer to the tenant, which refers to an unfinished capture."""
        self.buffers, self.varying, self.values = {}, [], {}
        return 0


@cython.final
@cython.no_gc
cdef class Suspension:
    cdef dict by_thread
    cdef Capture capture

    def __enter__(self):
        if self.capture is not None:
            self.by_thread.pop(self.capture.thread_id, None)

    def __exit__(self, kind, error, traceback):
        if self.capture is not None:
            self.by_thread[self.capture.thread_id] = self.capture
            if gi_gate_is_shut(&self.capture.stream.gate):  # It was ended meanwhile.
                self.by_thread.pop(self.capture.thread_id, None)


@cython.final
@cython.no_gc_clear
cdef class Captures:
    """begin() and end() need a context guard."""

    def __cinit__(self, Resources resources not None):
        self.context, self.resources = resources.context, resources
        self.by_thread, self.unfinished = {}, {}

    cdef Capture current(self):
        """The calling thread's open capture, or None."""
        return self.by_thread.get(this_thread().id) if self.by_thread else None

    cdef int refuse(self, str action) except -1:
        if self.current() is not None:
            raise UnsupportedError(
                f"{self.context.who} cannot {action} inside capture(), which records only "
                "launches, device copies and fills, and non-blocking copies of pinned arrays. Do "
                "it before or after.")
        return 0

    cdef object suspended(self):
        """A `with` block in which this thread's work is not captured."""
        cdef Suspension suspension = Suspension.__new__(Suspension)
        suspension.by_thread, suspension.capture = self.by_thread, self.current()
        return suspension

    cdef Capture begin(self):
        cdef Capture capture = Capture()
        cdef int priority = self.resources.streams.home.priority
        cdef CUresult status
        self.resources.release_graphs()  # so that a loop of captures piles none up
        # In no StreamSet: querying a capturing stream would invalidate the capture.
        capture.stream = new_stream_state(
            self.resources.streams.events, self.context.create_stream(priority), priority, True)
        self.unfinished[capture] = None
        # The other modes would make the driver refuse calls by other tenants and libraries.
        with nogil:
            status = self.context.api.cuStreamBeginCapture(
                capture.stream.handle, cuda.CU_STREAM_CAPTURE_MODE_RELAXED)
        capture.capturing, capture.thread_id = status == CUDA_SUCCESS, this_thread().id
        if not capture.capturing or self.current() is not None:
            self.end(capture, False)
            self.context.check(status, "cuStreamBeginCapture")
            raise UnsupportedError(f"{self.context.who} began two captures on one thread")
        self.by_thread[capture.thread_id] = capture
        return capture

    cdef bint detach(self, Capture capture) except -1:
        """Sends the thread's work back to its streams. True for the one caller that did."""
        if not gi_gate_shut(&capture.stream.gate):
            return False
        self.by_thread.pop(capture.thread_id, None)
        return True

    cdef Lease end(self, Capture capture, bint instantiate):
        """Returns the executable graph, if asked for. If this fails, closing tries again."""
        cdef CUgraph graph = NULL
        cdef CUresult status
        cdef Lease lease = None
        try:
            if capture.capturing:
                with nogil:
                    status = self.context.api.cuStreamEndCapture(capture.stream.handle, &graph)
                capture.capturing = False  # The driver ends even one that it reports as failed.
                self.context.check_cleanup(status, "cuStreamEndCapture")
            capture.stream.destroy()
            del self.unfinished[capture]
            if not instantiate:
                return None
            self.context.check_open()
            return self.resources.instantiate(graph)
        finally:
            if graph != NULL:
                # Held meanwhile: once it is dropped, any thread may release the graph.
                lease = self.resources.lease(GRAPH, graph, None)
                if instantiate and capture.varying:  # An update names a node of this graph.
                    capture.needs[id(lease)] = lease
                else:
                    self.resources.release(lease.resource)

    cdef int abandon(self, Capture capture) except -1:
        """Has the worker end a detached capture."""
        capture.abandoned = True
        return 0 if gi_load(&self.context.driver.failure) else defer(self._end_abandoned, 0)

    def _end_abandoned(self):
        cdef Capture capture
        cdef bint all_ended = True
        try:
            with self.context.guard():
                for capture in list(self.unfinished):
                    if capture.abandoned and gi_gate_is_drained(&capture.stream.gate):
                        self.end(capture, False)
                    elif capture.abandoned:
                        all_ended = False
        except (ClosedError, DeviceFaultError):
            return True
        return all_ended

    cdef int close(self) except -1:
        for capture in list(self.unfinished):
            self.by_thread.pop((<Capture>capture).thread_id, None)
            self.end(capture, False)
        return 0


gi_forbid_new(Suspension, "suspensions come from Captures.suspended()")
