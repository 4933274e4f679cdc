cimport cython
from libc.stdint cimport uint64_t

from ..host.core cimport gi_cache
from .heap cimport DeviceMemory, Heap, Shortfall


@cython.final
cdef class Eviction:
    cdef Heap heap  # the one in need; None if its tenant has no context yet
    cdef DeviceMemory device_memory
    cdef Shortfall shortfall
    cdef uint64_t least_taken  # where the shortfall is only a guess, and trying again is dear
    cdef uint64_t released  # the device's count, from before the attempt that fell short
    cdef double start, widen_at
    cdef set drawn_on, out_of_reach  # of Heap
    cdef bint patient  # it may wait for other threads, since it has interrupted no call

    cdef void begin_attempt(self) noexcept
    cdef uint64_t released_since(self) noexcept
    cdef list donors(self)
    cdef gi_cache offer_of(self, Heap donor) except *
    cdef uint64_t draw_on(self, Heap donor, uint64_t nbytes, bint only_if_idle) except? 0
    cdef int have_freed(self, Heap donor) except -1
    cdef bint take_turn(self) except -1
    cdef bint await_relief(self) except -1
    cdef int finish(self) except -1


cdef bint end_finished_shares(DeviceMemory device_memory) except -1
