from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation


cdef int upload(Allocation target, StreamState stream, source, bint blocking) except -1
cdef int download(Allocation source, StreamState stream, target, bint blocking) except -1
cdef int copy_on_device(
    Allocation target, Allocation source, StreamState stream, bint blocking) except -1
cdef bint check_copy(Allocation target, Allocation source) except -1
cdef int copy_from_peer(Allocation target, Allocation source, StreamState stream) except -1
cdef int fill(Allocation target, StreamState stream, bytes item) except -1
