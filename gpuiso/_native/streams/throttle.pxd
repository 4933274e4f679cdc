cimport cython

from ..device.context cimport TenantContext
from .stream_state cimport Backlog, StreamState


@cython.final
cdef class Throttle:
    cdef TenantContext scope
    cdef Backlog unfinished
    cdef object lock  # guards `vacancies`
    cdef Py_ssize_t vacancies

    cdef Turn turn(self, StreamState lane)


@cython.final
cdef class Turn:
    cdef Throttle throttle
    cdef StreamState lane
    cdef bint counted
