from libc.stdint cimport uintptr_t

from ..memory.heap cimport Heap
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation


cdef object export_dlpack(Allocation operand, tuple shape, dtype, stream, bint versioned)
cdef dict export_array_interface(Allocation operand, tuple shape, dtype)
cdef int check_adoptable(Heap heap, uintptr_t address) except -1
cdef int follow_producer(StreamState lane, uintptr_t producer_stream) except -1
