cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext


@cython.final
cdef class Roster:
    # All of it changes in critical sections, where no Python runs.
    cdef readonly bint closed
    cdef dict tenants  # TenantContext -> Tenant, until that has finished closing
    cdef dict by_id, by_name  # -> TenantContext
    cdef uint64_t past_launches, past_rejections, past_faults
    cdef object past_gpu_seconds  # None until a weighted tenant has closed
    cdef object __weakref__

    cdef bint is_taken(self, str name) except -1
    cdef object tenant_if_open(self, TenantContext context)
    cdef int remove(self, TenantContext context, uint64_t faults, gpu_seconds) except -1
