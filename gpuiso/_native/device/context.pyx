"""A tenant's scope: its identity, its context, and the gate that every call passes."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdio cimport fflush, stdout

from . cimport cuda
from ..host.core cimport (
    gi_add, gi_gate_is_drained, gi_gate_is_shut, gi_gate_leave, gi_gate_shut, gi_now, gi_pause)
from .cuda cimport CUexecAffinityParam
from .partition cimport sm_pool_of

import threading

from gpuiso.errors import ClosedError, DriverError, OwnershipError, UnsupportedError

cdef object this_thread = threading.local()

cdef frozenset OUT_OF_CONTEXTS = frozenset([
    cuda.CUDA_ERROR_OUT_OF_MEMORY,
    cuda.CUDA_ERROR_DEVICE_UNAVAILABLE,
    cuda.CUDA_ERROR_MPS_MAX_CLIENTS_REACHED,
    cuda.CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED,
])


cdef list scopes_being_visited():
    return this_thread.__dict__.setdefault("scopes", [])


cdef int relax_capture_mode(TenantContext scope) except -1:
    """Returns the thread's capture mode so far.

    In the default mode a query, a wait or an allocation would fail while any other thread captures,
    and would break that capture too.
    """
    cdef int mode = cuda.CU_STREAM_CAPTURE_MODE_RELAXED
    scope.check_cleanup(
        scope.context.api.cuThreadExchangeStreamCaptureMode(&mode),
        "cuThreadExchangeStreamCaptureMode")
    return mode


cdef int restore_capture_mode(TenantContext scope, int mode) except -1:
    """The caller's mode must come back, so a failure gets a second try."""
    if scope.context.api.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS:
        return 0
    return scope.check_cleanup(
        scope.context.api.cuThreadExchangeStreamCaptureMode(&mode),
        "cuThreadExchangeStreamCaptureMode")


cdef bint is_current(Context* context) noexcept:
    cdef CUcontext current = NULL
    return context.api.cuCtxGetCurrent(&current) == CUDA_SUCCESS and current == context.handle


cdef CUresult synchronize_event(Context* context, CUevent event) noexcept nogil:
    cdef CUresult status = context.api.cuEventSynchronize(event)
    fflush(stdout)  # The driver may print through C's buffer.
    return status


cdef double deadline_after(timeout) except? -1:
    if timeout is None:
        return INFINITY
    cdef double seconds = timeout
    if not seconds >= 0:
        raise ValueError(f"timeout must be None or at least 0 seconds, not {timeout!r}")
    return gi_now() + seconds


cdef int wait_until(condition) except -1:
    """Polls `condition`, with the GIL released in between and Ctrl-C answered."""
    cdef double start = gi_now()
    while not condition():
        with nogil:
            gi_pause(gi_now() - start)
        PyErr_CheckSignals()
    return 0


@cython.final
@cython.no_gc_clear
cdef class TenantContext:
    """Call one of the open methods first, and close() last, even if opening failed."""

    def __init__(self, Device device not None, owner, str name not None):
        self.device = device
        self.driver = device.driver
        self.context.api = &self.driver.api
        self.owner = self.owner_id = owner
        self.name = name
        self.who = f"tenant {name!r}"
        self.sm_count = device.sm_count

    def open_primary(self, sm_count):
        """Joins the primary context; with `sm_count`, through a green context."""
        if sm_count is not None and (missing := self.device.green_contexts_missing()):
            raise UnsupportedError(f"{self.who} asked for {sm_count} SMs, but {missing}")
        self.context.handle = self.device.primary_context()
        self.context.may_stay_current = self.device.ordinal == 0
        self.source = "primary"
        with self.guard():
            self._read_priority_range()
            if sm_count is not None:
                # A green context may be current to one thread only, so it never is. Its streams
                # carry the SM share, and take the primary context's modules, memory and events.
                pool = sm_pool_of(self.device)
                self.sm_groups = pool.take(sm_count, self.who)
                self.green = pool.create_context(self.sm_groups, self.who)
                self.green_lock = threading.RLock()
                self.sm_count = pool.sm_count(self.sm_groups)
                self.source = "green"

    def open_own(self, sm_count):
        """Creates a context; with `sm_count`, one with that execution affinity."""
        cdef CUexecAffinityParam granted
        cdef CUresult status
        if sm_count is not None:
            missing = self.device.affinity_missing()
            if not missing and sm_count > self.device.sm_count:
                missing = f"the device has {self.device.sm_count}"
            if missing:
                raise UnsupportedError(
                    f"{self.who} asked for {sm_count} SMs in a context of its own, but {missing}. "
                    "A STREAM_ISOLATED tenant gets its share without MPS.")
        callers_mode = relax_capture_mode(self)
        try:
            self.create_context(sm_count)
        finally:
            restore_capture_mode(self, callers_mode)
        self.source = "mps" if self.device.mps else "created"
        with self.guard():
            self._read_priority_range()
            if sm_count is not None:
                with nogil:
                    status = self.context.api.cuCtxGetExecAffinity(
                        &granted, cuda.CU_EXEC_AFFINITY_TYPE_SM_COUNT)
                self.check(status, "cuCtxGetExecAffinity")
                self.sm_count = granted.sm_count

    cdef int create_context(self, sm_count) except -1:
        cdef gi_api* api = self.context.api
        cdef CUcontext created = NULL
        cdef CUexecAffinityParam share
        cdef CUresult status
        share.type = cuda.CU_EXEC_AFFINITY_TYPE_SM_COUNT
        share.sm_count = sm_count or 0
        with nogil:
            if share.sm_count:
                status = api.cuCtxCreate_v3(&created, &share, 1, 0, self.device.handle)
            else:
                status = api.cuCtxCreate(&created, 0, self.device.handle)
        if status == cuda.CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY:
            raise UnsupportedError(
                f"{self.who} asked for {sm_count} SMs, but the driver refused that execution "
                "affinity. It needs MPS on a Volta or later GPU.")
        if status in OUT_OF_CONTEXTS:
            name = self.driver.name_of(status)
            raise DriverError(
                f"{self.who} cannot have a context of its own: the device is at its limit of "
                f"contexts, or of memory for them ({name}). Close a CONTEXT_ISOLATED tenant, or "
                "use STREAM_ISOLATED.", status, name)
        self.check(status, "cuCtxCreate")
        self.context.handle = created
        self.owns_context = True
        with nogil:
            status = leave_context(&self.context)  # creation pushed it
        return self.check(status, "cuCtxPopCurrent")

    def _read_priority_range(self):
        cdef CUresult status
        with nogil:
            status = self.context.api.cuCtxGetStreamPriorityRange(
                &self.least_priority, &self.greatest_priority)
        self.check(status, "cuCtxGetStreamPriorityRange")

    cdef CUstream create_stream(self, int priority) except NULL:
        cdef gi_api* api = self.context.api
        cdef unsigned int flags = cuda.CU_STREAM_NON_BLOCKING
        cdef CUstream stream = NULL
        cdef CUresult status
        if self.green != NULL:
            # The driver does not synchronise calls that name a green context.
            with self.green_lock, nogil:
                status = api.cuGreenCtxStreamCreate(&stream, self.green, flags, priority)
            self.check(status, "cuGreenCtxStreamCreate")
        else:
            with nogil:
                if priority == 0:
                    status = api.cuStreamCreate(&stream, flags)
                else:
                    status = api.cuStreamCreateWithPriority(&stream, flags, priority)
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
                &self.context, self.unrecorded_event if reached == NULL else reached)
        return self.check(status, "cuEventSynchronize")

    cdef void flush_after_fault(self) noexcept:
        """Lets out a failed assert's text, and needs no visit. The call only repeats the fault."""
        cdef bint pushed = False
        if self.unrecorded_event != NULL:
            with nogil:
                enter_context(&self.context, &pushed)
                synchronize_event(&self.context, self.unrecorded_event)
                if pushed:
                    leave_context(&self.context)

    cpdef object rejected(self, error):
        """Counts a refusal of ownership, liveness or quota, and returns `error`."""
        gi_add(&self.rejection_count, 1)
        return error

    cpdef object foreign(self, str thing, owner):
        return self.rejected(OwnershipError(
            f"{self.who} (id {self.owner}) cannot use {thing}, which belongs to tenant id {owner}"))

    cpdef ContextGuard guard(self):
        """A `with` block for driver calls, in which the tenant cannot finish closing.

        Its context is current, and the thread's capture mode is relaxed.
        """
        cdef ContextGuard visit = ContextGuard.__new__(ContextGuard)
        visit.scope = self
        return visit

    def closing_guard(self):
        """A `with` block in which the context is current, for use behind the shut gate."""
        cdef ContextGuard visit = self.guard()
        visit.closing = True
        return visit

    @property
    def closed(self):
        return gi_gate_is_shut(&self.gate)

    @property
    def launches(self):
        return gi_load(&self.launch_count)

    @property
    def rejections(self):
        return gi_load(&self.rejection_count)

    def shut(self, finish_closing):
        """Admits no more calls. Returns whether the caller may go on to wait for those inside.

        It may not from a signal handler or finalizer that interrupted one of them on this thread.
        `finish_closing` then runs when that call ends.
        """
        gi_gate_shut(&self.gate)
        if self in scopes_being_visited():
            self.after_visit = finish_closing
            return False
        return True

    def await_visitors(self):
        wait_until(lambda: gi_gate_is_drained(&self.gate))

    def close(self):
        """Destroys the context and gives back the SM share. The streams must be gone."""
        if self.green != NULL or self.sm_groups is not None or self.owns_context:
            callers_mode = relax_capture_mode(self)
            try:
                self._destroy_contexts()
            finally:
                restore_capture_mode(self, callers_mode)
        self.keeper = None

    def _destroy_contexts(self):
        cdef CUresult status
        if self.green != NULL:
            with nogil:
                status = self.context.api.cuGreenCtxDestroy(self.green)
            self.check_cleanup(status, "cuGreenCtxDestroy")
            self.green = NULL
        if self.sm_groups is not None:
            sm_pool_of(self.device).give_back(self.sm_groups)
            self.sm_groups = None
        if self.owns_context:
            with nogil:
                status = self.context.api.cuCtxDestroy(self.context.handle)
            self.check_cleanup(status, "cuCtxDestroy")
            self.owns_context = False


@cython.final
@cython.no_gc_clear
cdef class ContextGuard:
    cdef int begin(self) except -1:
        cdef TenantContext scope = self.scope
        cdef CUresult status = CUDA_SUCCESS
        self.visited = scopes_being_visited()
        if not self.closing:
            enter_scope(scope)
        self.visited.append(scope)
        self.callers_capture_mode = cuda.CU_STREAM_CAPTURE_MODE_RELAXED  # so none to restore
        try:
            self.callers_capture_mode = relax_capture_mode(scope)
            if not is_current(&scope.context):
                with nogil:
                    status = enter_context(&scope.context, &self.pushed)
            if self.closing:
                scope.check_cleanup(status, "making its context current")
            else:
                scope.check(status, "making its context current")
        except BaseException:
            self.end()
            raise
        return 0

    cdef int end(self) except -1:
        cdef TenantContext scope = self.scope
        cdef CUresult status = CUDA_SUCCESS
        if self.pushed:
            with nogil:
                status = leave_context(&scope.context)
        self.visited.pop()
        if not self.closing:
            gi_gate_leave(&scope.gate)
        if self.callers_capture_mode != cuda.CU_STREAM_CAPTURE_MODE_RELAXED:
            restore_capture_mode(scope, self.callers_capture_mode)
        if scope.after_visit is not None and scope not in self.visited:
            finish_closing, scope.after_visit = scope.after_visit, None
            if finish_closing is not None:
                finish_closing()
        return scope.check_cleanup(status, "cuCtxPopCurrent")

    def __enter__(self):
        self.begin()

    def __exit__(self, kind, error, traceback):
        self.end()
