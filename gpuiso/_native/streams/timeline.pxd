cimport cython

from ..device.context cimport TenantContext, ContextGuard
from ..host.core cimport gi_word
from ..device.cuda cimport CUgraph, CUstream
from .stream_state cimport Backlog, EventPool, StreamState
from .throttle cimport Throttle

cdef enum ResourceKind:
    MODULE
    GRAPH
    GRAPH_EXEC
    PINNED_PAGES


@cython.final
cdef class Resource:
    cdef ResourceKind kind
    cdef void* handle
    cdef object backing


@cython.final
cdef class Lease:
    cdef Timeline timeline
    cdef Resource resource


@cython.final
cdef class Capture:
    cdef StreamState lane
    cdef dict operands
    cdef set leases
    cdef Py_ssize_t launches


@cython.final
cdef class Timeline:
    cdef TenantContext scope
    cdef EventPool events
    cdef StreamState home
    # Nonzero while launches need more than the plain path: a throttle, or an open capture.
    cdef gi_word hook_count
    cdef Throttle throttle
    cdef dict recordings  # thread id -> Capture
    cdef dict captures  # Capture that has a stream -> whether the driver is capturing on it
    cdef dict lanes, resources  # ordered sets
    cdef object closing_lanes, dropped_resources
    cdef Backlog retained, disposals

    cdef Capture recording(self)
    cdef int refuse_in_capture(self, str action) except -1
    cpdef ContextGuard guard(self, str action)
    cdef StreamState add_lane(self, CUstream handle, int priority, bint owned)
    cdef StreamState create_lane(self, int priority)
    cdef int sweep(self) except -1
    cdef int synchronize_lanes(self, double deadline) except -1
    cdef Lease lease(self, ResourceKind kind, void* handle, backing)
    cdef int release(self, Resource resource) except -1
    cdef int release_dropped(self) except -1
    cdef int begin_recording(self, Capture recording) except -1
    cdef int stop_recording(self, thread) except -1
    cdef int end_recording(self, Capture recording, CUgraph* graph) except -1
