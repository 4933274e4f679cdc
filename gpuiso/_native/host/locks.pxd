cimport cython
from cpython.pythread cimport PyThread_type_lock

from .core cimport gi_word
from .threads cimport gi_thread


cdef extern from "pythread.h":
    bint acquire_within "PyThread_acquire_lock_timed"(
        PyThread_type_lock lock, long long microseconds, bint interruptible) nogil


@cython.final
cdef class Lock:
    cdef PyThread_type_lock mutex
    cdef gi_word holder  # a thread's id, or 0
    cdef int rank, outer_rank
    cdef str name

    cdef bint in_order(self, gi_thread* thread) noexcept
    cdef void note_holder(self) noexcept
    cdef bint try_acquire(self) noexcept
    cdef int acquire(self) except -1
    cdef bint acquire_if_safe(self) except -1
    cdef void release(self) noexcept


cdef PyThread_type_lock new_mutex() except NULL
cdef bint may_wait_for_calls() noexcept
