# The one path by which launches, graph replays, copies and fills reach a stream: claim, order,
# enqueue, release. What is inline here runs no Python while it holds anything. All else attaches
# in submit_with_hooks.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.context cimport (
    BEING_CANCELLED, ContextGuard, ContextRef, TenantContext, enter_context, enter_gate,
    leave_context)
from ..device.cuda cimport CUDA_SUCCESS, CUresult, CUstream, gi_api
from ..host.core cimport (
    gi_add, gi_gate, gi_gate_enter, gi_gate_leave, gi_load, gi_slot_hold, gi_slot_release, unlikely)
from ..streams.stream_state cimport StreamState
from ..streams.turns cimport GI_NOT_YET, gi_stream, gi_taker, gi_turn_enter, gi_turn_leave
from .allocation cimport Allocation, refuse_allocation, retire
from .state cimport WEIGHTED, TenantState

# Makes one driver call, with the context current and perhaps without the GIL.
ctypedef CUresult (*Enqueue)(gi_api* api, CUstream stream, void* details) noexcept nogil

cdef enum:
    HOLD_GIL = 1
    THROTTLED = 2  # each step counts against max_in_flight
    AFTER_USERS = 4  # its stream first waits for every stream that used a buffer
    BLOCKING = 8  # the host waits for those streams first, and for the work afterwards
    HOST_MEMORY = 16  # `needs` is a host array, and Ctrl-C is answered between steps
    VARYING = 32  # it is only for a capture, and `needs` keeps what it uses

# Every object here is borrowed from the caller.
cdef struct Work:
    void* details  # for the Enqueue function
    Py_ssize_t steps  # how often to call it
    Py_ssize_t launches_per_step
    PyObject** buffers
    Py_ssize_t buffer_count
    int flags
    PyObject* action  # a str, for the message if the driver refuses
    PyObject* needs  # what must outlive it, or NULL: a kernel's module, or a host array
    gi_gate* fence_gate  # NULL unless it runs fenced kernels


@cython.final
cdef class Claim:
    cdef TenantState tenant
    cdef StreamState stream
    cdef PyObject** buffers
    cdef Py_ssize_t count
    cdef ContextGuard guard
    cdef bint unordered


cdef Claim claimed(TenantState tenant, StreamState stream, PyObject** buffers, Py_ssize_t count)
cdef int submit_with_hooks(
    TenantState tenant, StreamState stream, Enqueue enqueue, Work work) except -1


cdef inline void release(
    TenantState tenant, StreamState stream, PyObject** buffers, Py_ssize_t count
) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if gi_slot_release((<Allocation>buffers[i]).slot):
            retire(<Allocation>buffers[i])
    gi_gate_leave(&stream.gate)
    gi_gate_leave(&tenant.context.gate)


cdef inline int claim(
    TenantState tenant, StreamState stream, PyObject** buffers, Py_ssize_t count
) except -1:
    """Checks and holds the tenant, the stream and the buffers, until release().

    Returns whether `stream` may have yet to be ordered after a buffer's origin.
    """
    cdef bint unordered = False
    cdef PyObject* buffer
    cdef Py_ssize_t i
    cdef PyObject* context = <PyObject*>tenant.context
    enter_gate(<TenantContext>context)
    if unlikely(not gi_gate_enter(&stream.gate)):
        gi_gate_leave(&tenant.context.gate)
        return stream.refuse_closed()
    for i in range(count):
        buffer = buffers[i]
        if unlikely((<Allocation>buffer).tenant is not tenant
                    or not gi_slot_hold((<Allocation>buffer).slot, (<Allocation>buffer).key)):
            release(tenant, stream, buffers, i)
            return refuse_allocation(tenant, <Allocation>buffer)
        if ((<Allocation>buffer).origin is not stream
                and (<Allocation>buffer).ordered_stream_id != stream.id):
            unordered = True
    return unordered


cdef inline CUresult enqueue_in_context(
    ContextRef* context, CUstream stream, Enqueue enqueue, void* details, Py_ssize_t* steps
) noexcept nogil:
    cdef Py_ssize_t left = steps[0]
    cdef bint pushed
    cdef CUresult status = enter_context(context, &pushed), popped
    while left and status == CUDA_SUCCESS:
        status = enqueue(context.api, stream, details)
        left -= status == CUDA_SUCCESS
    steps[0] -= left
    if pushed:
        popped = leave_context(context)
        return status or popped
    return status


cdef inline CUresult enqueue_mid_turn(
    ContextRef* context, CUstream stream, Enqueue enqueue, Work* work, Py_ssize_t* steps,
    gi_taker* taker, gi_stream* in_turns,
) noexcept nogil:
    """A turn is entered and left without the GIL, so that nobody keeps one while waiting for it."""
    cdef CUresult status
    if taker == NULL:
        return enqueue_in_context(context, stream, enqueue, work.details, steps)
    if not gi_turn_enter(taker, in_turns, work.launches_per_step or 1):
        steps[0] = 0
        return GI_NOT_YET
    status = enqueue_in_context(context, stream, enqueue, work.details, steps)
    gi_turn_leave(taker)
    return status


cdef inline CUresult enqueue_steps(
    ContextRef* context, CUstream stream, Enqueue enqueue, Work* work, Py_ssize_t* steps,
    gi_taker* taker, gi_stream* in_turns,
) noexcept:
    """Leaves in `steps` how many the driver took. With a taker, there must be just one."""
    cdef gi_gate* gate = work.fence_gate
    cdef CUresult status
    if gate != NULL and unlikely(not gi_gate_enter(gate)):
        steps[0] = 0
        return <CUresult>BEING_CANCELLED
    if work.flags & HOLD_GIL:
        status = enqueue_mid_turn(context, stream, enqueue, work, steps, taker, in_turns)
    else:
        with nogil:
            status = enqueue_mid_turn(context, stream, enqueue, work, steps, taker, in_turns)
    if gate != NULL:
        gi_gate_leave(gate)
    return status


cdef inline int submit(
    TenantState tenant, StreamState stream, Enqueue enqueue, Work* work
) except -1:
    """Checks the tenant, the stream and the buffers, and queues the work."""
    cdef Py_ssize_t steps = work.steps
    cdef CUresult status
    cdef uint64_t detours = claim(tenant, stream, work.buffers, work.buffer_count)
    detours |= gi_load(&tenant.hook_count)
    detours |= work.flags & (AFTER_USERS | BLOCKING | HOST_MEMORY | VARYING)
    if unlikely(detours != 0):
        status = GI_NOT_YET
        if detours == WEIGHTED and steps == 1:
            status = enqueue_steps(
                &tenant.context.ref, stream.handle, enqueue, work, &steps, &tenant.turns.taker,
                &stream.in_turns)
        if status == GI_NOT_YET:
            release(tenant, stream, work.buffers, work.buffer_count)
            return submit_with_hooks(tenant, stream, enqueue, work[0])
    else:
        status = enqueue_steps(
            &tenant.context.ref, stream.handle, enqueue, work, &steps, NULL, NULL)
    gi_add(&tenant.context.launch_count, steps * work.launches_per_step)
    release(tenant, stream, work.buffers, work.buffer_count)
    if unlikely(status != CUDA_SUCCESS):
        tenant.context.check(status, <str>work.action)
    return 0
