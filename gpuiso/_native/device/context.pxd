cimport cython
from libc.stdint cimport uint64_t

from ..host.core cimport gi_gate, gi_gate_enter, gi_load, gi_word, unlikely
from .cuda cimport CUDA_SUCCESS, CUcontext, CUevent, CUgreenCtx, CUresult, CUstream, gi_api
from .driver cimport Device, Driver


cdef struct Context:
    gi_api* api
    CUcontext handle
    # Whether a thread that has no context may keep this one, which spares each later call a push
    # and a pop. True only for the context that the CUDA runtime would bind there anyway.
    bint may_stay_current


cdef inline CUresult enter_context(Context* context, bint* pushed) noexcept nogil:
    cdef CUcontext current = NULL
    cdef CUresult status = context.api.cuCtxGetCurrent(&current)
    pushed[0] = False
    if status != CUDA_SUCCESS or current == context.handle:
        return status
    if current == NULL and context.may_stay_current:
        return context.api.cuCtxSetCurrent(context.handle)
    status = context.api.cuCtxPushCurrent(context.handle)
    pushed[0] = status == CUDA_SUCCESS
    return status


cdef inline CUresult leave_context(Context* context) noexcept nogil:
    """Undoes a push. The caller's context must come back, so a failure gets a second try."""
    cdef CUcontext popped = NULL
    if context.api.cuCtxPopCurrent(&popped) == CUDA_SUCCESS:
        return CUDA_SUCCESS
    return context.api.cuCtxPopCurrent(&popped)


@cython.final
cdef class TenantContext:
    cdef Context context
    cdef gi_gate gate
    cdef gi_word launch_count, rejection_count
    cdef uint64_t owner_id
    cdef Driver driver
    cdef bint owns_context
    cdef CUgreenCtx green
    cdef list sm_groups
    cdef object green_lock
    cdef CUevent unrecorded_event  # to synchronize with, which then never blocks
    cdef readonly Device device
    cdef readonly object owner
    cdef readonly str name, who, source
    cdef readonly int sm_count, least_priority, greatest_priority
    # Keeps whatever closes the tenant alive for as long as any of its objects is.
    cdef public object keeper
    cdef object after_visit

    cpdef int check_open(self) except -1
    cdef int check_usable(self) except -1
    cdef int check(self, CUresult status, str call) except -1
    cdef int check_cleanup(self, CUresult status, str call) except -1
    cdef int flush_output(self, CUevent reached) except -1
    cdef void flush_after_fault(self) noexcept
    cpdef object rejected(self, error)
    cpdef object foreign(self, str thing, owner)
    cpdef ContextGuard guard(self)
    cdef int create_context(self, sm_count) except -1
    cdef CUstream create_stream(self, int priority) except NULL


@cython.final
cdef class ContextGuard:
    cdef TenantContext scope
    cdef bint closing, pushed
    cdef int callers_capture_mode
    cdef list visited

    cdef int begin(self) except -1
    cdef int end(self) except -1


cdef inline int enter_scope(TenantContext scope) except -1:
    """Holds off the tenant's closing until gi_gate_leave."""
    if unlikely(gi_load(&scope.driver.failure) != 0 or not gi_gate_enter(&scope.gate)):
        return scope.check_open()
    return 0


cdef double deadline_after(timeout) except? -1
cdef int wait_until(condition) except -1
