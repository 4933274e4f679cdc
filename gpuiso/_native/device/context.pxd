cimport cython
from libc.stdint cimport uint64_t

from ..host.core cimport gi_gate, gi_gate_enter, gi_load, gi_word, unlikely
from ..host.threads cimport gi_thread
from .cuda cimport CUDA_SUCCESS, CUcontext, CUevent, CUgreenCtx, CUresult, CUstream, gi_api
from .driver cimport Device, Driver
from .partition cimport SmPool, SpareSms


# What it takes to make a context current without the GIL.
cdef struct ContextRef:
    gi_api* api
    CUcontext handle
    # Whether a thread that has no context may keep this one, which spares each later call a push
    # and a pop. True only for the context that the CUDA runtime would bind there anyway.
    bint may_stay_current


cdef inline CUresult enter_context(ContextRef* context, bint* pushed) noexcept nogil:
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


cdef inline CUresult leave_context(ContextRef* context) noexcept nogil:
    """Undoes a push. The caller's context must come back, so a failure gets a second try."""
    cdef CUcontext popped = NULL
    if context.api.cuCtxPopCurrent(&popped) == CUDA_SUCCESS:
        return CUDA_SUCCESS
    return context.api.cuCtxPopCurrent(&popped)


# In place of the driver's status, for a launch that met a cancel.
cdef enum:
    BEING_CANCELLED = 1 << 30

cdef enum Purpose:
    USING  # passes the gate, and makes the context current
    CLOSING  # behind the shut gate
    OUTSIDE  # to create or destroy the context, which is not made current


@cython.final
cdef class TenantContext:
    cdef ContextRef ref
    cdef gi_gate gate
    cdef gi_word launch_count, rejection_count
    cdef uint64_t owner_id
    cdef gi_api* api
    cdef Driver driver
    cdef bint owns_context
    cdef CUgreenCtx green
    cdef SmPool sm_pool
    cdef list sm_groups
    cdef int least_priority, greatest_priority
    cdef int priority_ceiling  # the most urgent that the tenant may use
    cdef object max_priority  # the same, as it was given
    cdef CUevent unrecorded_event  # to synchronize with, which then never blocks
    cdef readonly Device device
    cdef readonly object owner
    cdef readonly str name, who, source
    cdef readonly int sm_count
    # What a thread that could not close the tenant does once its interrupted call has ended.
    cdef object after_call
    cdef uint64_t after_call_thread

    cdef int open_primary(self, sm_count) except -1
    cdef int open_own(self, sm_count) except -1
    cdef int create_context(self, sm_count) except -1
    cdef int read_priority_range(self) except -1
    cdef int driver_priority(self, priority) except? -1
    cdef int limit_priority(self, max_priority) except -1
    cdef int allowed_priority(self, priority) except? -1
    cdef int keep_off(self, SpareSms spare) except -1
    cdef int confine(self, list groups) except -1
    cdef CUstream create_stream(self, int priority) except NULL
    cpdef int check_open(self) except -1
    cdef int check_usable(self) except -1
    cdef int check(self, CUresult status, str call) except -1
    cdef int check_cleanup(self, CUresult status, str call) except -1
    cdef int flush_output(self, CUevent reached) except -1
    cdef void flush_after_fault(self) noexcept
    cpdef object rejected(self, error)
    cpdef object foreign(self, str thing, owner)
    cdef ContextGuard guard(self, Purpose purpose=*)
    cdef int close(self) except -1


@cython.final
cdef class ContextGuard:
    cdef TenantContext context
    cdef Purpose purpose
    cdef gi_thread* thread
    cdef bint pushed
    cdef int callers_capture_mode

    cdef int begin(self) except -1
    cdef int end(self) except -1


cdef inline int enter_gate(TenantContext context) except -1:
    """Holds off the tenant's closing until gi_gate_leave."""
    if unlikely(gi_load(&context.driver.failure) != 0 or not gi_gate_enter(&context.gate)):
        return context.check_open()
    return 0
