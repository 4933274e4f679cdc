cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUdeviceptr
from ..host.core cimport gi_alloc_result, gi_block, gi_budget, gi_heap
from ..host.locks cimport Lock
from ..streams.backlog cimport Backlog
from ..streams.events cimport Marker
from ..streams.stream_state cimport StreamState


@cython.final
cdef class Budget:
    cdef gi_budget core


@cython.final
cdef class DeviceMemory:
    cdef dict segment_owners  # base address -> tenant id
    cdef dict heaps  # tenant id -> weak reference to its Heap


@cython.final
cdef class Segment:
    cdef CUdeviceptr address
    cdef uint64_t size
    cdef gi_block* first  # names it in the books, until it leaves
    cdef bint zeroing
    cdef Marker zeroed


@cython.final
cdef class Heap:
    cdef gi_heap* core
    cdef TenantContext context
    cdef StreamState stream  # where segments are zeroed
    cdef Budget budget  # which `core` points into
    cdef DeviceMemory device_memory
    cdef uint64_t limit
    cdef bint prepaid, closed
    cdef Backlog pending  # freed blocks that other streams may still be using
    cdef set lingering  # handles freed while another call held them
    cdef dict exports  # id of a live DLPack export -> its address
    # Keeps one thread from taking the room that another has just made. It guards no data.
    cdef Lock growth_lock
    # Guards the next two. It is never held while work is awaited.
    cdef Lock segments_lock
    cdef dict segments, leaving  # ordered sets: in the books, and on their way to the driver
    cdef object __weakref__

    cdef int reserve(self) except -1
    cdef gi_block* allocate(self, uint64_t nbytes) except NULL
    cdef int free(self, gi_block* block, set other_streams) except -1
    cdef gi_block* allocate_slowly(self, uint64_t nbytes, gi_alloc_result result) except NULL
    cdef int await_lingering(self) except -1
    cdef object over_quota(self, uint64_t nbytes, gi_alloc_result result)
    cdef gi_block* find_room(self, uint64_t size) except NULL
    cdef gi_block* grow_at_any_cost(self, uint64_t size) except? NULL
    cdef gi_block* grow(self, uint64_t size, bint exact) except? NULL
    cdef int reclaim(self, bint thorough) except -1
    cdef int trim_neighbours(self, bint wait) except -1
    cdef int trim(self) except -1
    cdef int trim_cache(self) except -1
    cdef Marker release_leaving(self)
    cdef int await_leaving(self) except -1
    cdef list unexported(self)
    cdef bint release(self, list segments) except -1
    cdef bint close(self) except -1
    cdef tuple usage(self)
