from ..tenant.state cimport TenantState


cdef int check_pinned(TenantState tenant, array) except -1
