from libc.stdint cimport uintptr_t

from ..memory.heap cimport Heap
from ..streams.lane cimport Lane
from ..tenant.operand cimport Operand


cdef object export_dlpack(Operand operand, tuple shape, dtype, stream, bint versioned)
cdef dict export_array_interface(Operand operand, tuple shape, dtype)
cdef int check_adoptable(Heap heap, uintptr_t address) except -1
cdef int follow_producer(Lane lane, uintptr_t producer_stream) except -1
