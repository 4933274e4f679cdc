cimport cython

from ..device.context cimport TenantContext
from .backlog cimport Backlog
from .stream_state cimport StreamState


@cython.final
cdef class Throttle:
    cdef TenantContext context
    cdef Backlog unfinished
    # These change in critical sections.
    cdef Py_ssize_t limit  # 0 for none
    cdef Py_ssize_t in_flight

    cdef bint is_full(self) noexcept
    cdef int count_finished(self) except -1
    cdef bint has_room(self) except -1
    cdef bint take_vacancy(self) except -1
    cdef bint admit(self, StreamState stream) except -1
    cdef int follow(self, StreamState stream) except -1
