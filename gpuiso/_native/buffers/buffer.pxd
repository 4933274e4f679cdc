cimport cython

from ..memory.heap cimport Heap
from ..streams.lane cimport Lane
from ..tenant.operand cimport Operand


@cython.final
cdef class Buffer(Operand):
    pass


cdef class Allocator:
    cdef Heap heap


cdef Buffer borrow(Heap heap, Lane origin, size_t address, size_t nbytes, owner)
