cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUstream
from ..host.core cimport gi_gate
from ..host.locks cimport Lock
from .events cimport EventPool, Marker
from .turns cimport gi_stream


@cython.final
cdef class StreamState:
    cdef CUstream handle
    cdef gi_gate gate
    cdef uint64_t id  # never used again, unlike the handle
    cdef gi_stream in_turns
    cdef TenantContext context
    cdef EventPool events
    cdef int priority
    cdef bint owned
    cdef object provider  # whatever keeps a borrowed stream alive
    # Keeps `handle` valid while it is queried or marked, and guards the rest.
    cdef Lock lock
    cdef bint sealed
    cdef Marker last
    cdef uint64_t markers_recorded
    # The launches of repeats that may be unfinished: markers with their counts, and those since.
    cdef list marked_repeats
    cdef Py_ssize_t unmarked_repeats

    cdef int refuse_closed(self) except -1
    cdef bint off_limits(self) noexcept
    cdef bint may_mark(self) except -1
    cdef bint captured_locked(self) except -1
    cdef bint captured_elsewhere(self) except -1
    cdef int refuse_if_captured(self) except -1
    cdef int refuse_to_wait(self) except -1
    cdef bint idle_locked(self) except -1
    cdef bint idle(self) except -1
    cdef Marker record_locked(self, bint timed)
    cdef Marker record(self, bint timed)
    cdef Marker mark_locked(self)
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
