cimport cython

from ..device.context cimport TenantContext
from .backlog cimport Backlog
from .stream_state cimport StreamState


@cython.final
cdef class Throttle:
    cdef TenantContext context
    cdef Backlog unfinished
    cdef Py_ssize_t vacancies  # changed in critical sections

    cdef bint take_vacancy(self) except -1
    cdef bint admit(self, StreamState stream) except -1
    cdef int follow(self, StreamState stream) except -1
