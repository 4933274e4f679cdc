cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUgraph
from ..host.locks cimport Lock
from .allowance cimport Allowance
from .backlog cimport Backlog
from .stream_set cimport StreamSet

cdef enum ResourceKind:
    MODULE
    GRAPH
    GRAPH_EXEC
    PINNED_PAGES
    DEVICE_MEMORY


@cython.final
cdef class Resource:
    cdef ResourceKind kind
    cdef void* handle
    cdef object backing  # host memory that must stay mapped until the driver lets go of it
    cdef Allowance allowance  # what it is charged to, or None
    cdef uint64_t charge


@cython.final
cdef class Lease:
    cdef Resources resources
    cdef Resource resource


@cython.final
cdef class Resources:
    cdef TenantContext context
    cdef StreamSet streams
    cdef dict live  # an ordered set of Resource
    cdef object dropped, dropped_graphs  # deques of Resource, which finalizers fill
    cdef Backlog disposals  # a list of dropped Resource
    cdef Backlog retained  # Python objects
    cdef Lock lock  # held while disposals are released, so that each caller sees them gone
    cdef Allowance modules, pinned
    cdef object __weakref__

    cdef Lease lease(self, ResourceKind kind, void* handle, backing)
    cdef Lease instantiate(self, CUgraph graph)
    cdef Lease charge(self, Allowance allowance, nbytes, str request)
    cdef int fill(self, Lease lease, ResourceKind kind, void* handle, backing) except -1
    cdef int retain(self, item, streams) except -1
    cdef int clean_up_later(self, bint at_once=*) except -1
    cdef int hand_over_dropped(self) except -1
    cdef bint is_waiting(self) except -1
    cdef int begin_disposal(self) except -1
    cdef int sweep(self) except -1
    cdef int release(self, Resource resource) except -1
    cdef int release_each(self, list resources, retry) except -1
    cdef int release_graphs(self) except -1
    cdef int release_disposed(self) except -1
    cdef int release_dropped(self) except -1
    cdef int close(self) except -1
