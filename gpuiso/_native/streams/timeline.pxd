cimport cython

from ..device.context cimport Scope, Visit
from ..host.core cimport gi_word
from ..device.cuda cimport CUgraph, CUstream
from .lane cimport Backlog, EventPool, Lane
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
cdef class Recording:
    cdef Lane lane
    cdef dict operands
    cdef set leases
    cdef Py_ssize_t launches


@cython.final
cdef class Timeline:
    cdef Scope scope
    cdef EventPool events
    cdef Lane home
    # Nonzero while launches need more than the plain path: a throttle, or an open capture.
    cdef gi_word detours
    cdef Throttle throttle
    cdef dict recordings  # thread id -> Recording
    cdef dict captures  # Recording that has a stream -> whether the driver is capturing on it
    cdef dict lanes, resources  # ordered sets
    cdef object closing_lanes, dropped_resources
    cdef Backlog retained, disposals

    cdef Recording recording(self)
    cdef int refuse_in_capture(self, str action) except -1
    cpdef Visit visit(self, str action)
    cdef Lane add_lane(self, CUstream handle, int priority, bint owned)
    cdef Lane create_lane(self, int priority)
    cdef int sweep(self) except -1
    cdef int synchronize_lanes(self, double deadline) except -1
    cdef Lease lease(self, ResourceKind kind, void* handle, backing)
    cdef int release(self, Resource resource) except -1
    cdef int release_dropped(self) except -1
    cdef int begin_recording(self, Recording recording) except -1
    cdef int stop_recording(self, thread) except -1
    cdef int end_recording(self, Recording recording, CUgraph* graph) except -1
