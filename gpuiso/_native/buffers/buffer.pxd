cimport cython

from ..memory.heap cimport Heap
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation


@cython.final
cdef class Buffer(Allocation):
    pass


cdef class Allocator:
    cdef Heap heap


cdef Buffer borrow(Heap heap, StreamState origin, size_t address, size_t nbytes, owner)
