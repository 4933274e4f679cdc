cimport cython

from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState


@cython.final
cdef class Buffer(Allocation):
    pass


cdef class Allocator:
    cdef TenantState tenant


cdef Buffer borrow(TenantState tenant, StreamState origin, size_t address, size_t nbytes, owner)
