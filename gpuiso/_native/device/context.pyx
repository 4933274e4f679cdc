"""A tenant's identity, its CUDA context, and the gate that every call passes."""

cimport cython
from libc.stdio cimport fflush, stdout

from ..host.core cimport gi_add, gi_gate_is_shut, gi_gate_leave
from ..host.interpreter cimport gi_forbid_new
from ..host.threads cimport this_thread
from . cimport cuda
from .cuda cimport CUexecAffinityParam
from .partition cimport sm_pool_of

from gpuiso._base.options import not_granted
from gpuiso._base.types import InstanceId, Priority
from gpuiso.errors import ClosedError, DriverError, KernelCancelledError, OwnershipError

cdef gi_word tenant_ids

cdef frozenset OUT_OF_CONTEXTS = frozenset([
    cuda.CUDA_ERROR_OUT_OF_MEMORY,
    cuda.CUDA_ERROR_DEVICE_UNAVAILABLE,
    cuda.CUDA_ERROR_MPS_MAX_CLIENTS_REACHED,
    cuda.CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED,
])


cdef bint is_current(ContextRef* context) noexcept:
    cdef CUcontext current = NULL
    return context.api.cuCtxGetCurrent(&current) == CUDA_SUCCESS and current == context.handle


cdef CUresult synchronize_event(gi_api* api, CUevent event) noexcept nogil:
    cdef CUresult status = api.cuEventSynchronize(event)
    fflush(stdout)  # The driver may print through C's buffer.
    return status


@cython.final
@cython.no_gc_clear
cdef class TenantContext:
    """Call one of the open methods first, and close() last, even if opening failed."""

    def __cinit__(self, Device device not None, str name not None):
        self.device = device
        self.driver = device.driver
        self.api = self.ref.api = &self.driver.api
        self.owner_id = gi_add(&tenant_ids, 1)
        self.owner = InstanceId(self.owner_id)
        self.name = name
        self.who = f"tenant {name!r}"
        self.sm_count = device.sm_count

    cdef int open_primary(self, sm_count) except -1:
        """Joins the primary context; with `sm_count`, through a green context."""
        if sm_count is not None and (missing := self.device.green_contexts_missing()):
            raise not_granted(self.who, f"{sm_count} SMs", missing)
        self.ref.handle = self.device.primary_context()
        self.ref.may_stay_current = self.device.ordinal == 0
        self.source = "primary"
        with self.guard():
            self.read_priority_range()
            if sm_count is not None:
                self.sm_pool = sm_pool_of(self.device)
                self.sm_groups = self.sm_pool.take(sm_count, self.who)
                self.confine(self.sm_groups)
        return 0

    cdef int keep_off(self, SpareSms spare) except -1:
        """A share of its own is off them already."""
        if self.green == NULL:
            self.sm_pool, self.sm_groups = spare.pool, []
            with self.guard():
                self.confine(spare.other_groups())
        return 0

    cdef int confine(self, list groups) except -1:
        # A green context may be current to one thread only, so it never is. Its streams carry the
        # SM share, and take the primary context's modules, memory and events.
        self.green = self.sm_pool.create_context(groups, self.who)
        self.sm_count, self.source = self.sm_pool.sm_count(groups), "green"
        return 0

    cdef int open_own(self, sm_count) except -1:
        """Creates a context; with `sm_count`, one with that execution affinity."""
        cdef CUexecAffinityParam granted
        cdef CUresult status
        if sm_count is not None:
            missing = self.device.affinity_missing()
            if not missing and sm_count > self.device.sm_count:
                missing = f"the device has {self.device.sm_count}"
            if missing:
                raise not_granted(
                    self.who, f"{sm_count} SMs in a context of its own",
                    f"{missing}. A STREAM_ISOLATED tenant gets its share without MPS.")
        with self.guard(OUTSIDE):
            self.create_context(sm_count)
        self.source = "mps" if self.device.mps else "created"
        with self.guard():
            self.read_priority_range()
            if sm_count is not None:
                with nogil:
                    status = self.api.cuCtxGetExecAffinity(
                        &granted, cuda.CU_EXEC_AFFINITY_TYPE_SM_COUNT)
                self.check(status, "cuCtxGetExecAffinity")
                self.sm_count = granted.sm_count
        return 0

    cdef int create_context(self, sm_count) except -1:
        cdef CUcontext created = NULL
        cdef CUexecAffinityParam share
        cdef CUresult status
        share.type = cuda.CU_EXEC_AFFINITY_TYPE_SM_COUNT
        share.sm_count = sm_count or 0
        with nogil:
            if share.sm_count:
                status = self.api.cuCtxCreate_v3(&created, &share, 1, 0, self.device.handle)
            else:
                status = self.api.cuCtxCreate(&created, 0, self.device.handle)
        if status == cuda.CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY:
            raise not_granted(
                self.who, f"{sm_count} SMs",
                "the driver refused that execution affinity. It needs MPS on a Volta or later GPU.")
        if status in OUT_OF_CONTEXTS:
            name = self.driver.name_of(status)
            raise DriverError(
                f"{self.who} cannot have a context of its own: the device is at its limit of "
                f"contexts, or of memory for them ({name}). Close a CONTEXT_ISOLATED tenant, or "
                "use STREAM_ISOLATED.", status, name)
        self.check(status, "cuCtxCreate")
        self.ref.handle = created
        self.owns_context = True
        with nogil:
            status = leave_context(&self.ref)  # creation pushed it
        return self.check(status, "cuCtxPopCurrent")

    cdef int read_priority_range(self) except -1:
        cdef CUresult status
        with nogil:
            status = self.api.cuCtxGetStreamPriorityRange(
                &self.least_priority, &self.greatest_priority)
        return self.check(status, "cuCtxGetStreamPriorityRange")

    cdef int driver_priority(self, priority) except? -1:
        """Maps a checked priority onto the driver's range, where lower numbers are more urgent."""
        cdef int least = self.least_priority, greatest = self.greatest_priority
        if priority is Priority.NORMAL:
            # The driver's default is the bottom of its range, which would leave no room for LOW.
            return least - (least - greatest) // 2
        if isinstance(priority, Priority):
            if least == greatest:
                raise not_granted(self.who, f"priority {priority}", "the device has no priorities")
            return least if priority is Priority.LOW else greatest
        if not greatest <= priority <= least:  # The driver would clamp it, and say nothing.
            raise not_granted(
                self.who, f"priority {priority}",
                f"the device's range is from {least} (lowest) to {greatest} (highest)")
        return priority

    cdef int limit_priority(self, max_priority) except -1:
        self.max_priority, self.priority_ceiling = max_priority, self.greatest_priority
        # On a device without priorities, any limit holds.
        if max_priority is not None and self.least_priority != self.greatest_priority:
            self.priority_ceiling = self.driver_priority(max_priority)
        return 0

    cdef int allowed_priority(self, priority) except? -1:
        cdef int level = self.driver_priority(priority)
        if level < self.priority_ceiling:
            raise not_granted(
                self.who, f"priority {priority}", f"its max_priority is {self.max_priority}")
        return level

    cdef CUstream create_stream(self, int priority) except NULL:
        cdef unsigned int flags = cuda.CU_STREAM_NON_BLOCKING
        cdef CUstream stream = NULL
        cdef CUresult status
        if self.green != NULL:
            status = self.sm_pool.create_stream(self.green, flags, priority, &stream)
            self.check(status, "cuGreenCtxStreamCreate")
        else:
            with nogil:
                if priority == 0:
                    status = self.api.cuStreamCreate(&stream, flags)
                else:
                    status = self.api.cuStreamCreateWithPriority(&stream, flags, priority)
            self.check(status, "cuStreamCreateWithPriority" if priority else "cuStreamCreate")
        return stream

    cpdef int check_open(self) except -1:
        """Raises unless the tenant and the driver can be used."""
        if gi_gate_is_shut(&self.gate):
            raise ClosedError(f"{self.who} is closed")
        return self.check_usable()

    cdef int check_usable(self) except -1:
        if self.driver.faulted() and gi_gate_enter(&self.gate):  # else closing does this
            self.flush_after_fault()
            gi_gate_leave(&self.gate)
        return self.driver.check_usable()

    cdef int check(self, CUresult status, str call) except -1:
        if status == BEING_CANCELLED:
            raise KernelCancelledError(
                f"{self.who} is having its kernels cancelled, and launches none until they have "
                "ended")
        if status != CUDA_SUCCESS:
            if self.driver.latch(status):
                self.check_usable()
            raise self.driver.error(status, f"{self.who}: {call}")
        return 0

    cdef int check_cleanup(self, CUresult status, str call) except -1:
        """After a fault the driver releases nothing, and the host's state must still go."""
        if status != CUDA_SUCCESS and not self.driver.latch(status):
            self.check(status, call)
        return 0

    cdef int flush_output(self, CUevent reached) except -1:
        """Lets out what kernels have printed, which a synchronize call does and a query does not.

        The event must be one that has been reached, or NULL, so this waits for no work.
        """
        cdef CUresult status
        with nogil:
            status = synchronize_event(
                self.api, self.unrecorded_event if reached == NULL else reached)
        return self.check(status, "cuEventSynchronize")

    cdef void flush_after_fault(self) noexcept:
        """Lets out a failed assert's text, and needs no guard. The call only repeats the fault."""
        cdef bint pushed = False
        if self.unrecorded_event != NULL:
            with nogil:
                enter_context(&self.ref, &pushed)
                synchronize_event(self.api, self.unrecorded_event)
                if pushed:
                    leave_context(&self.ref)

    cpdef object rejected(self, error):
        """Counts a refusal of ownership, liveness or quota, and returns `error`."""
        gi_add(&self.rejection_count, 1)
        return error

    cpdef object foreign(self, str thing, owner):
        return self.rejected(OwnershipError(
            f"{self.who} (id {self.owner}) cannot use {thing}, which belongs to tenant id {owner}"))

    cdef ContextGuard guard(self, Purpose purpose=USING):
        cdef ContextGuard guard = ContextGuard.__new__(ContextGuard)
        guard.context, guard.purpose = self, purpose
        return guard

    @property
    def closed(self):
        return gi_gate_is_shut(&self.gate)

    cdef int close(self) except -1:
        """Destroys the context and gives back the SM share. The streams must be gone."""
        cdef CUresult status
        self.after_call = None
        if self.sm_groups is None and not self.owns_context:
            return 0
        with self.guard(OUTSIDE):
            if self.green != NULL:
                with nogil:
                    status = self.api.cuGreenCtxDestroy(self.green)
                self.check_cleanup(status, "cuGreenCtxDestroy")
                self.green = NULL
            if self.sm_groups is not None:
                self.sm_pool.give_back(self.sm_groups)
                self.sm_groups = None
            if self.owns_context:
                with nogil:
                    status = self.api.cuCtxDestroy(self.ref.handle)
                self.check_cleanup(status, "cuCtxDestroy")
                self.owns_context = False
        return 0


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class ContextGuard:
    """A `with` block for a call's driver calls. The tenant cannot finish closing meanwhile.

    The thread's capture mode is relaxed: in the default mode a query, a wait or an allocation would
    fail while any other thread captures, and would break that capture too.

    A call takes one guard. So a second on the same thread means that the first was interrupted.
    """

    cdef int begin(self) except -1:
        cdef TenantContext context = self.context
        cdef CUresult status = CUDA_SUCCESS
        self.thread = this_thread()
        if self.purpose == USING:
            enter_gate(context)
        self.thread.calls += 1
        self.callers_capture_mode = cuda.CU_STREAM_CAPTURE_MODE_RELAXED  # so none to restore
        try:
            context.check_cleanup(
                context.api.cuThreadExchangeStreamCaptureMode(&self.callers_capture_mode),
                "cuThreadExchangeStreamCaptureMode")
            if self.purpose != OUTSIDE and not is_current(&context.ref):
                with nogil:
                    status = enter_context(&context.ref, &self.pushed)
            if self.purpose == USING:
                context.check(status, "making its context current")
            else:
                context.check_cleanup(status, "making its context current")
        except BaseException:
            self.end()
            raise
        return 0

    cdef int end(self) except -1:
        cdef TenantContext context = self.context
        cdef CUresult popped = CUDA_SUCCESS, restored = CUDA_SUCCESS
        if self.pushed:
            with nogil:
                popped = leave_context(&context.ref)
        if self.callers_capture_mode != cuda.CU_STREAM_CAPTURE_MODE_RELAXED:
            for _ in range(2):  # The caller's mode must come back, so a failure gets a second try.
                restored = context.api.cuThreadExchangeStreamCaptureMode(&self.callers_capture_mode)
                if restored == CUDA_SUCCESS:
                    break
        self.thread.calls -= 1
        if self.purpose == USING:
            gi_gate_leave(&context.gate)
            if context.after_call_thread == self.thread.id and self.thread.calls == 0:
                with cython.critical_section(context):
                    after_call, context.after_call = context.after_call, None
                if after_call is not None:
                    after_call()
        context.check_cleanup(restored, "cuThreadExchangeStreamCaptureMode")
        return context.check_cleanup(popped, "cuCtxPopCurrent")

    def __enter__(self):
        self.begin()

    def __exit__(self, kind, error, traceback):
        self.end()


gi_forbid_new(ContextGuard, "guards come from TenantContext.guard()")
