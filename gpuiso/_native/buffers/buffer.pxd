cimport cython

from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState


@cython.final
cdef class Buffer(Allocation):
    pass


cdef class Allocator:
    cdef TenantState tenant


cdef Buffer variable(TenantState tenant, size_t address, size_t nbytes, module, cpp_type)
