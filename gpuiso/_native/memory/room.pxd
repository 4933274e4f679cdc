from libc.stdint cimport uint64_t

from ..device.driver cimport Device
from ..host.core cimport gi_block, gi_heap_result
from .heap cimport Heap


cdef gi_block* allocate_slowly(Heap heap, uint64_t nbytes, gi_heap_result result) except NULL
cdef int set_memory_limit(Heap heap, limit) except -1
cdef int shed_excess(Heap heap) except -1
cdef object with_room(Device device, Heap heap, uint64_t nbytes, action)
