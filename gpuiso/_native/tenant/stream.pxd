cimport cython

from ..streams.events cimport Marker
from ..streams.stream_state cimport StreamState
from .state cimport TenantState


@cython.final
cdef class Stream:
    cdef TenantState tenant
    cdef StreamState state
    cdef tuple listed_as  # its key in `created`, if it has one
    cdef object __weakref__


@cython.final
cdef class Event:
    cdef TenantState tenant
    cdef Marker marker
    cdef object __weakref__


cpdef Stream home_stream(TenantState tenant)
cdef StreamState state_of_stream(TenantState tenant, stream)
cdef StreamState open_stream_state(TenantState tenant, stream)
cpdef bint captured_elsewhere(Stream stream) except -1
