from libc.stdint cimport uintptr_t

from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState


cdef object hold_for_export(Allocation root)
cdef int check_shareable(Allocation buffer, TenantState borrower) except -1
cdef object hold_for_share(Allocation buffer, TenantState borrower)
cdef StreamState written_so_far(Allocation buffer, TenantState borrower)
cdef bint is_shared_with(TenantState tenant, uintptr_t address, size_t nbytes) except -1
cdef int index_export(Allocation root) except -1
cdef bint is_variable(Allocation root) except -1
