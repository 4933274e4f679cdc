cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..host.core cimport gi_clock, gi_gate


cdef extern from "core/turns.h" nogil:
    ctypedef struct gi_taker:
        pass
    ctypedef struct gi_stream:
        void* handle
        uint64_t id
        bint ours
    ctypedef struct gi_request:
        uint64_t thread
        const gi_clock* clock
        gi_stream* stream
        uint64_t launches
        bint asked, imminent
        unsigned int rings_seen

    enum:
        GI_ADMITTED
        GI_NOT_YET
        GI_UNWEIGHTED
        GI_NO_MEMORY

    bint gi_turn_enter(gi_taker* taker, gi_stream* stream, uint64_t launches)
    void gi_turn_leave(gi_taker* taker)
    bint gi_turn_has_news(gi_taker* taker, const gi_request* request)


@cython.final
cdef class Turns:
    cdef gi_taker taker
    cdef TenantContext context
    cdef bint weighted, ever_weighted
    cdef bint enrolled  # from its first weight until it closes; the device then refers to it

    cdef int set_weight(self, weight) except -1
    cdef double seconds(self) noexcept
    cdef void settle(self) noexcept
    cdef void forfeit(self, bint for_good) noexcept
    cdef void mark(self, gi_stream* stream, bint for_good) noexcept
    cdef int book(self, gi_request* request) except -1
    cdef void withdraw(self, gi_request* request) noexcept
    cdef bint close(self) except -1


cdef gi_request new_request(gi_stream* stream, uint64_t launches) noexcept
cdef int await_turn(
    gi_taker* taker, gi_request* request, gi_gate* tenant_gate, gi_gate* fence_gate, double patience
) noexcept nogil
cdef void mark_and_leave(gi_taker* taker, gi_stream* stream) noexcept nogil
