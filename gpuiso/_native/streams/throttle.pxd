cimport cython

from ..device.context cimport Scope
from .lane cimport Backlog, Lane


@cython.final
cdef class Throttle:
    cdef Scope scope
    cdef Backlog unfinished
    cdef object lock  # guards `vacancies`
    cdef Py_ssize_t vacancies

    cdef Turn turn(self, Lane lane)


@cython.final
cdef class Turn:
    cdef Throttle throttle
    cdef Lane lane
    cdef bint counted
