from ..streams.lane cimport Lane
from ..tenant.operand cimport Operand


cdef int upload(Operand target, Lane lane, source, bint blocking) except -1
cdef int download(Operand source, Lane lane, target, bint blocking) except -1
cdef int copy_on_device(Operand target, Operand source, Lane lane, bint blocking) except -1
cdef int fill(Operand target, Lane lane, unsigned char byte) except -1
