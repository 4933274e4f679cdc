cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..host.core cimport gi_gate
from ..device.cuda cimport CUevent, CUstream


@cython.final
cdef class EventPool:
    cdef TenantContext scope
    cdef list created
    cdef object idle, idle_timed
    cdef bint work_finished

    cdef CUevent create(self, bint timed) except NULL
    cdef Marker record(self, CUstream stream, bint timed)
    cdef int close(self) except -1


@cython.final
cdef class Marker:
    cdef EventPool pool
    cdef CUevent event
    cdef bint timed, known_reached
    cdef bint captured  # by another library, so that a query would break its capture
    cdef readonly uint64_t stream_key, sequence

    cdef int refuse_if_captured(self) except -1
    cdef bint reached(self) except -1
    cdef bint done(self) except -1
    cdef int wait(self, double deadline) except -1
    cdef int synchronize(self, double deadline) except -1
    cdef int hold_back(self, CUstream stream) except -1


@cython.final
cdef class StreamState:
    cdef TenantContext scope
    cdef EventPool events
    cdef CUstream handle
    cdef gi_gate gate
    cdef uint64_t token
    cdef int priority
    cdef bint owned, sealed
    cdef object provider
    # Keeps `handle` valid while it is queried or marked; guards `sealed` and `last`.
    cdef object lock
    cdef Marker last

    cdef int refuse_closed(self) except -1
    cdef bint captured_elsewhere(self) except -1
    cdef int refuse_if_captured(self) except -1
    cdef bint idle(self) except -1
    cdef Marker mark(self)
    cdef int follow(self, StreamState other) except -1
    cdef int follow_marker(self, Marker marker) except -1
    cdef int wait(self, double deadline) except -1
    cdef int synchronize(self, double deadline) except -1
    cdef int flush_idle(self) except -1
    cdef bint known_finished(self) noexcept
    cdef int seal(self) except -1
    cdef int destroy(self) except -1


cdef StreamState new_stream_state(EventPool events, CUstream handle, int priority, bint owned)


@cython.final
cdef class Backlog:
    cdef object unmarked, lock
    cdef dict groups, queues
    cdef bint closed

    cdef int add(self, item, lanes) except -1
    cdef bint is_empty(self) except -1
    cdef int mark(self, bint skip_captured) except -1
    cdef int collect(self, list finished) except -1
    cdef int wait(self) except -1
    cdef void close(self) noexcept
