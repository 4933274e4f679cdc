cimport cython

from ..streams.lane cimport Lane, Marker
from ..streams.timeline cimport Timeline


@cython.final
cdef class Stream:
    cdef Timeline timeline
    cdef Lane lane
    cdef object __weakref__

    cpdef int _check_open(self) except -1
    cdef Marker record_marker(self, bint timed)


@cython.final
cdef class Event:
    cdef Timeline timeline
    cdef Marker marker
    cdef object __weakref__


cpdef Stream home_stream(Timeline timeline)
cdef Lane lane_of(Timeline timeline, stream)
