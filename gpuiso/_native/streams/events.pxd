cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUevent, CUstream
from .turns cimport Turns


@cython.final
cdef class EventPool:
    cdef TenantContext context
    cdef Turns turns  # whose events its streams also get
    cdef list created, idle, idle_timed
    cdef bint work_finished  # once closing has waited, so that no event need be asked

    cdef CUevent create(self, bint timed) except NULL
    cdef Marker record(self, CUstream stream, bint timed)
    cdef int close(self) except -1


@cython.final
cdef class Marker:
    cdef EventPool pool
    cdef CUevent event
    cdef bint timed, known_reached
    cdef bint captured  # by another library, so that a query would break its capture
    cdef readonly uint64_t stream_id, sequence

    cdef int refuse_if_captured(self) except -1
    cdef bint reached(self) except -1
    cdef bint done(self) except -1
    cdef bint reached_by(self, double deadline) except -1
    cdef int wait(self, double deadline) except -1
    cdef int synchronize(self, double deadline) except -1
    cdef object milliseconds_until(self, Marker end)
    cdef int hold_back(self, CUstream stream) except -1
