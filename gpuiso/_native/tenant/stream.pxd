cimport cython

from ..streams.stream_state cimport StreamState, Marker
from ..streams.timeline cimport Timeline


@cython.final
cdef class Stream:
    cdef Timeline timeline
    cdef StreamState lane
    cdef object __weakref__

    cpdef int _check_open(self) except -1
    cdef Marker record_marker(self, bint timed)


@cython.final
cdef class Event:
    cdef Timeline timeline
    cdef Marker marker
    cdef object __weakref__


cpdef Stream home_stream(Timeline timeline)
cdef StreamState state_of_stream(Timeline timeline, stream)
