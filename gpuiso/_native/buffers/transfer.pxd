from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation


cdef int upload(Allocation target, StreamState lane, source, bint blocking) except -1
cdef int download(Allocation source, StreamState lane, target, bint blocking) except -1
cdef int copy_on_device(Allocation target, Allocation source, StreamState lane, bint blocking) except -1
cdef int fill(Allocation target, StreamState lane, unsigned char byte) except -1
