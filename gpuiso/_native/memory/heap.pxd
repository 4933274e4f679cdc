cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..host.core cimport gi_alloc_result, gi_block, gi_budget, gi_heap, gi_word
from ..streams.stream_state cimport Backlog, StreamState
from ..device.registry cimport Registry
from ..streams.timeline cimport Timeline


@cython.final
cdef class Budget:
    cdef gi_budget core


@cython.final
cdef class Heap:
    cdef gi_heap* core
    cdef TenantContext scope
    cdef Timeline timeline
    cdef Registry registry
    cdef Budget budget
    cdef uint64_t limit
    cdef bint prepaid, closed
    cdef gi_word buffer_count
    cdef Backlog pending  # freed blocks that other streams may still be using
    cdef set lingering  # handles freed while another thread's call had them pinned
    cdef dict kept  # handle -> Buffer, after to_handle()
    cdef dict borrowed  # handle -> whatever owns the memory of an adopted buffer or a symbol
    cdef dict exports  # id of a live DLPack export -> its address
    # The default stream, once a buffer is exported to it: by DLPack, and by the array interface.
    cdef StreamState default_lane, interface_lane
    # Lets one thread at a time grow or trim the heap, and guards the next two.
    cdef object lock
    cdef dict segments  # address -> (size, first block)
    cdef dict leaving  # address -> size; out of the cache, and not yet freed
    cdef object __weakref__

    cdef gi_block* allocate(self, uint64_t nbytes) except NULL
    cdef int free(self, gi_block* block, set other_lanes) except -1
    cdef gi_block* allocate_slowly(self, uint64_t nbytes, gi_alloc_result result) except NULL
    cdef object over_quota(self, uint64_t nbytes, gi_alloc_result result)
    cdef gi_block* find_room(self, uint64_t size) except NULL
    cdef gi_block* grow_at_any_cost(self, uint64_t size) except? NULL
    cdef gi_block* grow(self, uint64_t size, bint exact) except? NULL
    cdef int reclaim(self) except -1
    cdef int trim_neighbours(self, bint wait) except -1
    cdef int trim_locked(self) except -1
    cdef int release_leaving(self, StreamState lane) except -1
    cdef int release_unexported(self, StreamState lane) except -1
    cdef int end_export(self, key) except -1
