"""All of a tenant's streams, and what must outlive the work queued on them.

Finalizers only queue things here. The driver calls that follow are made by a later call of the
tenant's, within a visit to its scope.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport INFINITY

from ..device cimport cuda
from ..device.context cimport deadline_after
from ..host.core cimport gi_add, gi_gate_is_drained, gi_gate_shut, gi_load
from ..device.cuda cimport CUDA_SUCCESS, CUgraphExec, CUmodule, CUresult, gi_api
from .stream_state cimport Marker, new_stream_state

from collections import deque

from gpuiso.errors import DeviceFaultError, UnsupportedError

cdef dict RELEASE_CALLS = {
    MODULE: "cuModuleUnload",
    GRAPH: "cuGraphDestroy",
    GRAPH_EXEC: "cuGraphExecDestroy",
    PINNED_PAGES: "cuMemHostUnregister",
}


cdef list drain(queue):
    """Empties a deque that other threads fill and empty too."""
    cdef list items = []
    try:
        while queue:
            items.append(queue.popleft())
    except IndexError:
        pass
    return items


@cython.final
cdef class Resource:
    """A driver object that queued work may need."""


@cython.final
@cython.no_gc_clear
cdef class Lease:
    """Keeps a Resource. It is released once the lease is gone and the work queued is done."""

    def __dealloc__(self):
        if self.timeline is not None:
            self.timeline.dropped_resources.append(self.resource)


@cython.final
cdef class Capture:
    """An open capture: its private stream, and what the captured work uses."""

    def __cinit__(self):
        self.operands, self.leases = {}, set()


@cython.final
@cython.no_gc_clear
cdef class Timeline:
    def __init__(self, TenantContext scope not None, max_in_flight):
        self.scope = scope
        self.events = EventPool(scope)
        self.recordings, self.captures, self.lanes, self.resources = {}, {}, {}, {}
        self.closing_lanes, self.dropped_resources = deque(), deque()
        self.retained, self.disposals = Backlog(), Backlog()
        if max_in_flight is not None:
            self.throttle = Throttle(scope, max_in_flight)
            gi_add(&self.hook_count, 1)

    def open(self, priority):
        """Makes the tenant's own stream; with no priority, that is the default stream."""
        with self.scope.guard():
            self.scope.unrecorded_event = self.events.create(False)
            if priority is None:
                self.home = self.add_lane(NULL, 0, False)
            else:
                self.home = self.create_lane(priority)

    cdef Capture recording(self):
        """The calling thread's open capture, or None."""
        if gi_load(&self.hook_count) == 0:
            return None
        return self.recordings.get(PyThread_get_thread_ident())

    cdef int refuse_in_capture(self, str action) except -1:
        if self.recording() is not None:
            raise UnsupportedError(
                f"{self.scope.who} cannot {action} inside capture(), which records only launches, "
                "device copies and fills. Do it before or after.")
        return 0

    cpdef ContextGuard guard(self, str action):
        """A visit to the scope, for an action that a capture cannot record."""
        self.refuse_in_capture(action)
        return self.scope.guard()

    cdef StreamState add_lane(self, CUstream handle, int priority, bint owned):
        lane = new_stream_state(self.events, handle, priority, owned)
        self.lanes[lane] = None
        return lane

    cdef StreamState create_lane(self, int priority):
        return self.add_lane(self.scope.create_stream(priority), priority, True)

    cdef int sweep(self) except -1:
        """Seals closed lanes, and lets go of what finished work held. It never blocks."""
        cdef StreamState lane
        cdef list closing
        if self.closing_lanes:
            closing = drain(self.closing_lanes)
            try:
                for lane in closing:
                    if gi_gate_is_drained(&lane.gate) and not lane.captured_elsewhere():
                        lane.seal()
                        if lane.idle():
                            self.lanes.pop(lane, None)
                            lane.provider = None
            finally:
                self.closing_lanes.extend([lane for lane in closing if lane in self.lanes])
        return self.retained.collect([])

    cdef int synchronize_lanes(self, double deadline) except -1:
        markers = [(<StreamState>lane).mark() for lane in list(self.lanes)]
        for marker in markers:
            if marker is not None:
                (<Marker>marker).synchronize(deadline)
        return 0 if any(markers) else self.home.flush_idle()

    def synchronize(self, timeout):
        cdef double deadline = deadline_after(timeout)
        with self.guard("wait for its streams"):
            self.synchronize_lanes(deadline)
            self.sweep()
            if timeout is None:
                self.release_dropped()

    cdef Lease lease(self, ResourceKind kind, void* handle, backing):
        cdef Resource resource = Resource.__new__(Resource)
        cdef Lease lease = Lease.__new__(Lease)
        resource.kind, resource.handle, resource.backing = kind, handle, backing
        self.resources[resource] = None
        lease.timeline, lease.resource = self, resource
        return lease

    cdef int release(self, Resource resource) except -1:
        cdef gi_api* api = self.scope.context.api
        cdef CUresult status
        if resource not in self.resources:
            return 0
        with nogil:
            if resource.kind == MODULE:
                status = api.cuModuleUnload(<CUmodule>resource.handle)
            elif resource.kind == GRAPH:
                status = api.cuGraphDestroy(<CUgraph>resource.handle)
            elif resource.kind == GRAPH_EXEC:
                status = api.cuGraphExecDestroy(<CUgraphExec>resource.handle)
            else:
                status = api.cuMemHostUnregister(resource.handle)
        self.scope.check_cleanup(status, RELEASE_CALLS[resource.kind])
        del self.resources[resource]
        resource.backing = None
        return 0

    cdef int release_dropped(self) except -1:
        """Releases the resources that nothing needs any more.

        The driver may stall on other tenants' work to do so. That keeps this out of launches,
        allocations and waits with a deadline.
        """
        cdef list ready = []
        if self.dropped_resources:
            self.disposals.add(drain(self.dropped_resources), list(self.lanes))
        try:
            self.disposals.collect(ready)
            for batch in ready:
                while batch:
                    self.release(batch[-1])
                    batch.pop()
        finally:
            for batch in ready:
                self.dropped_resources.extend(batch)
        return 0

    cdef int begin_recording(self, Capture recording) except -1:
        cdef CUresult status
        cdef int priority = self.home.priority
        # Not among self.lanes: querying a capturing stream would invalidate the capture.
        cdef StreamState lane = new_stream_state(self.events, self.scope.create_stream(priority), priority, True)
        # The other modes would make the driver refuse calls by other tenants and libraries.
        with nogil:
            status = self.scope.context.api.cuStreamBeginCapture(
                lane.handle, cuda.CU_STREAM_CAPTURE_MODE_RELAXED)
        if status != CUDA_SUCCESS:
            lane.destroy()
            self.scope.check(status, "cuStreamBeginCapture")
        recording.lane = lane
        self.captures[recording] = True
        self.recordings[PyThread_get_thread_ident()] = recording
        gi_add(&self.hook_count, 1)
        return 0

    cdef int stop_recording(self, thread) except -1:
        """Sends the thread's work back to its streams, whatever becomes of the driver's capture."""
        if self.recordings.pop(thread, None) is not None:
            gi_add(&self.hook_count, -1)
        return 0

    cdef int end_recording(self, Capture recording, CUgraph* graph) except -1:
        """If this fails, closing the tenant tries again."""
        cdef StreamState lane = recording.lane
        cdef CUresult status
        if self.captures[recording]:
            with nogil:
                status = self.scope.context.api.cuStreamEndCapture(lane.handle, graph)
            # The driver ends even a capture that it reports as failed.
            self.captures[recording] = False
            self.scope.check_cleanup(status, "cuStreamEndCapture")
        lane.destroy()
        del self.captures[recording]
        return 0

    def finish(self):
        """Closing, first step: abandons open captures, and waits for all queued work."""
        cdef CUgraph graph
        for thread in list(self.recordings):
            self.stop_recording(thread)
        for recording in list(self.captures):
            graph = NULL
            try:
                self.end_recording(recording, &graph)
            finally:
                if graph != NULL:
                    self.lease(GRAPH, graph, None)
        if not self.events.work_finished:
            try:
                self.synchronize_lanes(INFINITY)
            except DeviceFaultError:
                self.scope.flush_after_fault()
            self.events.work_finished = True

    def close(self):
        """Closing, last step: releases every resource, stream and event."""
        cdef StreamState lane
        self.retained.close()
        self.disposals.close()
        for resource in list(self.resources):
            self.release(resource)
        self.dropped_resources.clear()
        for lane in list(self.lanes):
            gi_gate_shut(&lane.gate)
            lane.destroy()
            lane.provider = None
            del self.lanes[lane]
        self.closing_lanes.clear()
        self.scope.unrecorded_event = NULL
        self.events.close()
