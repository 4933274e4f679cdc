cimport cython

from .core cimport gi_clock, gi_word


@cython.final
cdef class Errand:
    cdef object job, failure
    cdef const gi_clock* clock
    cdef void* place
    cdef gi_word ended

    cdef bint finished(self) except -1


cdef Errand send_on_errand(job)
