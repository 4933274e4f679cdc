cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.driver cimport Device
from ..host.core cimport gi_block, gi_budget, gi_cache, gi_heap, gi_heap_result, gi_usage, gi_word
from ..streams.backlog cimport Backlog
from .addresses cimport AddressMap
from .segments cimport Segment, Segments

# What keeps a heap from growing.
cdef enum Bound:
    TENANT_LIMIT
    RUNTIME_LIMIT
    DEVICE_MEMORY

cdef struct Shortfall:
    Bound bound
    uint64_t nbytes


@cython.final
cdef class Budget:
    cdef gi_budget core


@cython.final
cdef class DeviceMemory:
    cdef AddressMap addresses
    cdef dict heaps  # tenant id -> weak reference to its Heap
    cdef dict refilling  # the same, for reservations that have given back what they will take again
    cdef gi_word unchecked_growths  # calls to the driver that began when there was none of those
    cdef dict borrowers  # tenant id -> weak reference to the Resources of one that has had a share
    cdef gi_word released  # grows by at least the size of each segment that a heap gives back


@cython.final
cdef class Heap:
    cdef gi_heap* core
    cdef bint over_limit  # it holds more than a lowered limit allows
    cdef bint prepaid, closed
    cdef TenantContext context
    cdef Budget budget  # which `core` points into
    cdef DeviceMemory device_memory
    cdef Segments segments
    cdef Backlog pending  # freed blocks that other streams may still be using
    cdef set lingering  # handles freed while another call held them
    cdef dict exports  # id of a live DLPack export or share -> its address
    cdef dict share_counts  # address of a block -> how many shares it has
    cdef uint64_t shared_bytes  # what those blocks are charged
    # While a closing tenant's memory is on its way back: the worker's step that takes it further.
    cdef object closing_step
    cdef object freer  # a Worker, once an eviction has needed one
    cdef bint freer_failed
    cdef object __weakref__

    cdef gi_usage usage(self) noexcept
    cdef gi_cache cache(self) except *
    cdef bint set_limit(self, uint64_t limit) noexcept
    cdef gi_heap_result charge(self, uint64_t size, gi_block** block) noexcept
    cdef gi_block* take(self, uint64_t size, bint anywhere) noexcept
    cdef void refund(self, uint64_t size) noexcept
    cdef void give(self, gi_block* block) noexcept
    cdef int free(self, gi_block* block, set other_streams) except -1
    cdef int count_share(self, uint64_t address, uint64_t charge, int change) except -1
    cdef bint collect(self, bint thorough) except -1
    cdef gi_block* grow(self, uint64_t size, Shortfall* shortfall) except? NULL
    cdef bint reserve_rest(self, Shortfall* shortfall) except -1
    cdef gi_block* grow_locked(self, uint64_t size, bint exact, Shortfall* shortfall) except? NULL
    cdef bint obtain_locked(self, Segment segment, uint64_t* owed) except -1
    cdef gi_block* add_locked(self, Segment segment, uint64_t size) except NULL
    cdef uint64_t evict_locked(self, uint64_t nbytes, bint for_room, bint aside=*) except? 0
    cdef bint free_zeroed(self) except -1
    cdef bint free_in_background(self) except -1
    cdef void write_off(self, Segment segment) noexcept
    cdef int await_leaving(self) except -1
    cdef int trim(self) except -1
    cdef uint64_t excess(self) noexcept
    cdef uint64_t unreserved(self) noexcept
    cdef int settle_later(self) except -1
    cpdef bint settle(self) except -1
    cdef bint end_refilling(self) except -1
    cdef int note_closing(self, step) except -1
    cdef list unexported(self)
    cdef bint release(self, list segments) except -1
    cdef bint close(self) except -1


cdef DeviceMemory memory_of(Device device)
