"""A tenant's place in its device's weighted turns. csrc/core/turns.h has the mechanism."""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport atexit, malloc
from posix.types cimport pid_t
from posix.unistd cimport getpid

from ..device cimport cuda
from ..device.context cimport ContextRef, enter_context, leave_context
from ..device.cuda cimport CUDA_ERROR_NOT_READY, CUDA_SUCCESS, CUevent, CUresult, CUstream
from ..host.core cimport gi_gate_is_shut, gi_load
from ..host.threads cimport this_thread


cdef extern from "core/turns.h" nogil:
    ctypedef struct gi_turns:
        pass
    ctypedef bint c_bool "bool"
    ctypedef struct gi_device_calls:
        int (*create)(void*, void**) noexcept nogil
        int (*record)(void*, void*, void*) noexcept nogil
        int (*hold_back)(void*, void*, void*) noexcept nogil
        int (*query)(void*, void*, c_bool*) noexcept nogil
        int (*seconds)(void*, void*, void*, double*) noexcept nogil

    gi_turns* gi_turns_create()
    void gi_turns_stop(gi_turns* turns)
    void gi_taker_init(gi_taker* taker, gi_turns* turns, const gi_device_calls* calls, void* owner)
    bint gi_taker_set_weight(gi_taker* taker, double weight)
    double gi_taker_seconds(gi_taker* taker)
    void gi_taker_forfeit(gi_taker* taker, bint for_good)
    void gi_taker_settle(gi_taker* taker)
    bint gi_taker_leave(gi_taker* taker)
    void** gi_taker_event(gi_taker* taker)
    int gi_turn_try(gi_taker* taker, gi_request* request)
    void gi_turn_sleep(gi_taker* taker, const gi_request* request, double seconds)
    void gi_turn_mark_and_leave(gi_taker* taker, gi_stream* stream)
    void gi_turn_withdraw(gi_taker* taker, gi_request* request)
    int gi_turn_book(gi_taker* taker, gi_request* request)
    void gi_turn_mark(gi_taker* taker, gi_stream* stream, bint for_good)


cdef extern from "<sys/syscall.h>" nogil:
    const long SYS_gettid
    long syscall(long number, ...)

cdef double SECONDS_BETWEEN_SIGNAL_CHECKS = 0.02


# The driver's calls. Any thread may make them for any tenant, so each brings its own context.

cdef enum Call:
    CREATE
    RECORD
    HOLD_BACK
    QUERY
    TIME


cdef CUresult call_driver(void* owner, Call call, void* a, void* b, void* result) noexcept nogil:
    cdef ContextRef* context = <ContextRef*>owner
    cdef int mode = cuda.CU_STREAM_CAPTURE_MODE_RELAXED
    cdef bint pushed = False
    cdef CUresult status = enter_context(context, &pushed)
    # Any other thread's guard has done this. Without it a query could break another's capture.
    if status == CUDA_SUCCESS and call == QUERY:
        status = context.api.cuThreadExchangeStreamCaptureMode(&mode)
    if status != CUDA_SUCCESS:
        pass
    elif call == CREATE:
        status = context.api.cuEventCreate(<CUevent*>result, cuda.CU_EVENT_DEFAULT)
    elif call == RECORD:
        status = context.api.cuEventRecord(<CUevent>a, <CUstream>b)
    elif call == HOLD_BACK:
        status = context.api.cuStreamWaitEvent(<CUstream>a, <CUevent>b, 0)
    elif call == QUERY:
        status = context.api.cuEventQuery(<CUevent>a)
    else:
        status = context.api.cuEventElapsedTime(<float*>result, <CUevent>a, <CUevent>b)
    if pushed:
        leave_context(context)
    return status


cdef int create(void* owner, void** event) noexcept nogil:
    return call_driver(owner, CREATE, NULL, NULL, event)


cdef int record(void* owner, void* event, void* stream) noexcept nogil:
    return call_driver(owner, RECORD, event, stream, NULL)


cdef int hold_back(void* owner, void* stream, void* event) noexcept nogil:
    return call_driver(owner, HOLD_BACK, stream, event, NULL)


cdef int query(void* owner, void* event, c_bool* reached) noexcept nogil:
    cdef CUresult status = call_driver(owner, QUERY, event, NULL, NULL)
    reached[0] = status == CUDA_SUCCESS
    return CUDA_SUCCESS if status == CUDA_ERROR_NOT_READY else status


cdef int seconds_between(void* owner, void* start, void* end, double* seconds) noexcept nogil:
    cdef float milliseconds = 0
    cdef CUresult status = call_driver(owner, TIME, start, end, &milliseconds)
    seconds[0] = milliseconds / 1e3
    return status


cdef gi_device_calls DRIVER_CALLS = gi_device_calls(
    create, record, hold_back, query, seconds_between)


# Each device's turns, which every runtime on it shares. They last as long as the process.

cdef struct Kept:
    gi_turns* turns
    pid_t process
    Kept* previous

cdef dict turns_by_device = {}
cdef Kept* last_kept = NULL


cdef void stop_keepers() noexcept nogil:
    cdef Kept* kept = last_kept
    while kept != NULL:
        if kept.process == getpid():
            gi_turns_stop(kept.turns)
        kept = kept.previous


cdef gi_turns* turns_of(device) except NULL:
    global last_kept
    cdef Kept* kept
    with cython.critical_section(turns_by_device):
        if device not in turns_by_device:
            kept = <Kept*>malloc(sizeof(Kept))
            if kept == NULL:
                raise MemoryError
            kept[0] = Kept(gi_turns_create(), getpid(), last_kept)
            if kept.turns == NULL:
                raise MemoryError
            last_kept = kept
            atexit(stop_keepers)  # It runs before the driver's own handlers, which came earlier.
            turns_by_device[device] = <uintptr_t>kept.turns
        return <gi_turns*><uintptr_t>turns_by_device[device]


@cython.final
@cython.no_gc_clear
cdef class Turns:
    """All but seconds, forfeit and withdraw need a context guard."""

    def __cinit__(self, TenantContext context not None):
        self.context = context

    cdef int set_weight(self, weight) except -1:
        cdef double value = weight or 0
        cdef bint done
        if not self.enrolled:
            gi_taker_init(
                &self.taker, turns_of(self.context.device), &DRIVER_CALLS, &self.context.ref)
            self.enrolled = self.ever_weighted = True
            Py_INCREF(self)
        with nogil:
            done = gi_taker_set_weight(&self.taker, value)
        if not done:
            raise MemoryError
        self.weighted = weight is not None
        return 0

    cdef double seconds(self) noexcept:
        return gi_taker_seconds(&self.taker)

    cdef void settle(self) noexcept:
        with nogil:
            gi_taker_settle(&self.taker)

    cdef void forfeit(self, bint for_good) noexcept:
        if self.ever_weighted:
            gi_taker_forfeit(&self.taker, for_good)

    cdef void mark(self, gi_stream* stream, bint for_good) noexcept:
        if self.enrolled:
            with nogil:
                gi_turn_mark(&self.taker, stream, for_good)

    cdef int book(self, gi_request* request) except -1:
        """Whether the next launch will get its turn at once. If not, the request stands."""
        cdef int status = GI_UNWEIGHTED
        if self.enrolled:
            with nogil:
                status = gi_turn_book(&self.taker, request)
        if status == GI_NO_MEMORY:
            raise MemoryError("no thread can be started to keep the device's turns")
        return status != GI_NOT_YET

    cdef void withdraw(self, gi_request* request) noexcept:
        # After a fork the mutex may never come free, and after a fault nobody takes turns.
        if request.asked and not gi_load(&self.context.driver.failure):
            with nogil:
                gi_turn_withdraw(&self.taker, request)

    cdef bint close(self) except -1:
        """False while one of its turns is unfinished."""
        cdef void** event
        cdef CUresult status
        cdef bint left
        if not self.enrolled:
            return True
        with nogil:
            left = gi_taker_leave(&self.taker)
        while left and (event := gi_taker_event(&self.taker)) != NULL:
            with nogil:
                status = self.context.api.cuEventDestroy(<CUevent>event[0])
            self.context.check_cleanup(status, "cuEventDestroy")
            event[0] = NULL
        if left:
            self.enrolled = False
            Py_DECREF(self)
        return left


cdef gi_request new_request(gi_stream* stream, uint64_t launches) noexcept:
    return gi_request(this_thread().id, this_thread().clock, stream, launches, False, False, 0)


cdef int await_turn(
    gi_taker* taker, gi_request* request, gi_gate* tenant_gate, gi_gate* fence_gate, double patience
) noexcept nogil:
    """Gives GI_NOT_YET after at most `patience` seconds, and when either gate is shut."""
    cdef int status = gi_turn_try(taker, request)
    if status != GI_NOT_YET or is_shut(tenant_gate) or is_shut(fence_gate):
        return status
    if syscall(SYS_gettid) == getpid():  # Only the main thread answers signals.
        patience = min(patience, SECONDS_BETWEEN_SIGNAL_CHECKS)
    gi_turn_sleep(taker, request, patience)
    return status if is_shut(tenant_gate) or is_shut(fence_gate) else gi_turn_try(taker, request)


cdef inline bint is_shut(gi_gate* gate) noexcept nogil:
    return gate != NULL and gi_gate_is_shut(gate)


cdef void mark_and_leave(gi_taker* taker, gi_stream* stream) noexcept nogil:
    gi_turn_mark_and_leave(taker, stream)
