from libc.stdint cimport uint64_t

from .core cimport gi_clock


cdef extern from "binding/thread_state.h":
    ctypedef struct gi_thread:
        uint64_t id
        int calls, highest_rank
        bint in_background
        void* latch
        const gi_clock* clock


cdef gi_thread* this_thread() noexcept
cdef double clock_now() noexcept
cdef double deadline_after(timeout) except? -1
cdef int limit_background_wait(double waiting_since) except -1
cdef void stop_holding() noexcept
cdef int pause(double waiting_since) except -1
cdef object refuse_reentry(str what)
