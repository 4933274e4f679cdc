cimport cython

from ..host.locks cimport Lock


@cython.final
cdef class Backlog:
    cdef object unmarked  # a deque of Waiting, which add() fills without the lock
    cdef bint closed
    cdef Lock lock  # guards the rest
    cdef dict groups  # StreamState -> list of Waiting, for which it has no marker yet
    cdef dict queues  # StreamState -> deque of (Marker or None, list of Waiting), oldest first
    cdef object rota  # a deque of the streams in `queues`, the next to be asked first

    cdef int add(self, item, streams) except -1
    cdef bint is_empty(self) except -1
    cdef bint is_waiting(self) except -1
    cdef int mark_locked(self, bint insist) except -1
    cdef int mark(self) except -1
    cdef list mark_all(self)
    cdef int collect(self, list finished, bint thorough=*) except -1
    cdef int wait(self) except -1
    cdef void close(self) noexcept


cdef list drain(queue)
