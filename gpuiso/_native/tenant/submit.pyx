"""The slower half of the submit path: stream order, captures, back-pressure, turns and waits."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t, uintptr_t

from ..device.context cimport BEING_CANCELLED
from ..host.interpreter cimport gi_forbid_new
from ..host.threads cimport clock_now, limit_background_wait, stop_holding, this_thread
from ..streams.captures cimport Capture, ended_mid_call
from ..streams.fence cimport begin_wait
from ..streams.stream_state cimport new_stream_state
from ..streams.turns cimport (
    GI_ADMITTED, GI_NO_MEMORY, GI_UNWEIGHTED, await_turn, gi_request, mark_and_leave, new_request)

cdef double SECONDS_WITHOUT_THE_GIL = 1  # A waiter that is out to get it could miss its turn.
cdef Py_ssize_t STEPS_BETWEEN_SIGNAL_CHECKS = 8  # Each may be a turn, and wait for it.


cdef Claim claimed(TenantState tenant, StreamState stream, PyObject** buffers, Py_ssize_t count):
    cdef Claim result = Claim.__new__(Claim)
    result.tenant, result.stream, result.buffers, result.count = tenant, stream, buffers, count
    result.guard = tenant.context.guard()
    return result


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Claim:
    """A `with` block that holds a claim under a context guard, so that Python may run in it."""

    def __enter__(self):
        self.guard.begin()
        try:
            self.unordered = claim(self.tenant, self.stream, self.buffers, self.count)
        except BaseException:
            self.guard.end()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        release(self.tenant, self.stream, self.buffers, self.count)
        self.guard.end()


cdef int submit_with_hooks(
    TenantState tenant, StreamState stream, Enqueue enqueue, Work work
) except -1:
    cdef Claim held
    cdef Capture capture
    cdef dict lenders = None
    with claimed(tenant, stream, work.buffers, work.buffer_count) as held:
        capture = tenant.captures.current()
        if capture is not None and gi_gate_enter(&capture.stream.gate):
            try:
                return record(tenant, capture, enqueue, &work)
            finally:
                gi_gate_leave(&capture.stream.gate)
        if work.flags & VARYING:
            raise ended_mid_call()
        if held.unordered:
            order_after_origins(stream, &work)
            lenders = order_after_lenders(tenant, stream, &work)
        if work.flags & (AFTER_USERS | BLOCKING):
            order_after_users(stream, &work)
        try:
            run(tenant, stream, enqueue, &work)
        finally:  # Some of the steps may have been queued.
            # What another library captures does not run now, and nothing outside can wait for it.
            if lenders and not stream.captured_elsewhere():
                for lender in lenders.values():
                    (<StreamState>lender).follow(stream)
    return 0


cdef int record(TenantState tenant, Capture capture, Enqueue enqueue, Work* work) except -1:
    """Captured work does not run, so it waits for nothing. Its graph keeps what it uses."""
    cdef Py_ssize_t steps = work.steps, i
    cdef CUresult status
    cdef Allocation buffer
    if work.flags & VARYING:
        capture.varying.append(<object>work.needs)
    else:
        for i in range(work.buffer_count):
            buffer = <Allocation>work.buffers[i]
            capture.buffers[buffer.key] = buffer.root()
        if work.needs != NULL:
            capture.needs[<uintptr_t>work.needs] = <object>work.needs
    status = enqueue_steps(
        &tenant.context.ref, capture.stream.handle, enqueue, work, &steps, NULL, NULL)
    capture.launches += steps * work.launches_per_step
    return tenant.context.check(status, <str>work.action)


cdef int order_after_origins(StreamState stream, Work* work) except -1:
    """On a buffer's first use on a stream, makes that stream wait for the buffer's origin."""
    cdef Allocation buffer
    cdef list followed = []
    cdef Py_ssize_t i
    for i in range(work.buffer_count):
        buffer = <Allocation>work.buffers[i]
        if buffer.origin is stream or buffer.origin is None:
            continue
        if stream not in (buffer.root().other_streams or ()):
            if buffer.origin not in followed:
                stream.follow(buffer.origin)
                followed.append(buffer.origin)
            buffer.note_user(stream)
        buffer.ordered_stream_id = stream.id
    return 0


cdef dict order_after_lenders(TenantState tenant, StreamState stream, Work* work):
    """Makes `stream` wait for the libraries whose arrays are on loan, at every use.

    Returns their streams by handle, which must wait for `stream` in turn.
    """
    cdef uintptr_t own = <uintptr_t>stream.handle, theirs
    cdef Allocation buffer
    cdef dict lenders = {}
    cdef set followed = {own}
    cdef Py_ssize_t i
    for i in range(work.buffer_count if work.steps else 0):
        buffer = <Allocation>work.buffers[i]
        if buffer.origin is not None:
            continue
        theirs, ordered, keep = tenant.borrowed[buffer.key].hand_over(stream)
        if keep:
            buffer.note_user(stream)
        if theirs != own and theirs not in lenders:
            lenders[theirs] = new_stream_state(stream.events, <CUstream>theirs, 0, False)
        if not ordered and theirs not in followed:
            stream.follow(lenders[theirs])
            followed.add(theirs)
    return lenders


cdef int order_after_users(StreamState stream, Work* work) except -1:
    cdef StreamState user
    cdef Py_ssize_t i
    cdef bint sealed
    for i in range(work.buffer_count):
        for user in (<Allocation>work.buffers[i]).users():
            if work.flags & BLOCKING:
                user.wait(INFINITY)  # Here, where Ctrl-C is answered, and not inside the driver.
                continue
            sealed = user.sealed
            stream.follow(user)
            # It can get no more work, so waiting for `stream` now covers it.
            if sealed and (others := (<Allocation>work.buffers[i]).root().other_streams):
                others.discard(user)
    return 0


cdef int run(TenantState tenant, StreamState stream, Enqueue enqueue, Work* work) except -1:
    cdef bint throttled = work.flags & THROTTLED and tenant.throttle.limit != 0
    cdef bint one_by_one = throttled or work.flags & HOST_MEMORY
    # What another library captures does not run now.
    cdef bint takes_turns = (
        tenant.turns.weighted and not work.flags & HOST_MEMORY and not stream.captured_elsewhere())
    cdef bint admitted, finished = False
    cdef Py_ssize_t left = work.steps, steps
    cdef CUresult status
    cdef uint64_t begun = begin_wait(tenant.fence)
    if work.flags & HOST_MEMORY:
        tenant.turns.mark(&stream.in_turns, False)
    try:
        while left:
            steps = 1 if one_by_one else left
            admitted = throttled and tenant.throttle.admit(stream)
            status = CUDA_SUCCESS
            try:
                if takes_turns:
                    enqueue_in_turns(tenant, stream, enqueue, work[0], steps, begun)
                else:
                    status = enqueue_unless_cancelled(tenant, stream, enqueue, work, &steps, begun)
            finally:
                if admitted:
                    tenant.throttle.follow(stream)
            tenant.context.check(status, <str>work.action)
            left -= steps
            if left:
                PyErr_CheckSignals()
        if work.flags & BLOCKING:
            stream.synchronize(INFINITY)
            finished = True
    finally:
        if work.flags & HOST_MEMORY and not finished:
            tenant.resources.retain(<object>work.needs, (stream,))
    return tenant.resources.sweep() if work.flags & HOST_MEMORY else 0


# Work whose every step waits for a turn, and then goes to the driver without the GIL between.
cdef struct InTurn:
    Enqueue enqueue
    void* details
    gi_taker* taker
    gi_request request
    gi_gate* tenant_gate
    gi_gate* fence_gate
    double patience


cdef CUresult enqueue_in_turn(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef InTurn* work = <InTurn*>details
    cdef gi_request* request = &work.request
    cdef CUresult status
    if not request.asked and gi_turn_enter(work.taker, request.stream, request.launches):
        status = work.enqueue(api, stream, work.details)
        gi_turn_leave(work.taker)
        return status
    status = await_turn(work.taker, request, work.tenant_gate, work.fence_gate, work.patience)
    if status == GI_UNWEIGHTED:
        return work.enqueue(api, stream, work.details)
    if status == GI_ADMITTED:
        status = work.enqueue(api, stream, work.details)
        mark_and_leave(work.taker, request.stream)
    return status


cdef int enqueue_in_turns(
    TenantState tenant, StreamState stream, Enqueue enqueue, Work work, Py_ssize_t steps,
    uint64_t cancels_before,
) except -1:
    """Waits for as many turns as the steps need."""
    cdef InTurn in_turn = InTurn(
        enqueue, work.details, &tenant.turns.taker,
        new_request(&stream.in_turns, work.launches_per_step or 1), &tenant.context.gate,
        work.fence_gate, SECONDS_WITHOUT_THE_GIL if this_thread().latch == NULL else 0)
    cdef Py_ssize_t taken
    cdef CUresult status
    cdef double start = clock_now()
    work.details, work.flags = &in_turn, work.flags & ~HOLD_GIL
    try:
        while True:
            taken = min(steps, STEPS_BETWEEN_SIGNAL_CHECKS)
            status = enqueue_unless_cancelled(
                tenant, stream, enqueue_in_turn, &work, &taken, cancels_before)
            if status == GI_NO_MEMORY:
                raise MemoryError("the host lacks the memory, or the thread, for a turn")
            if status != GI_NOT_YET:
                tenant.context.check(status, <str>work.action)
            steps -= taken
            if steps == 0:
                return 0
            tenant.context.check_open()
            if status == GI_NOT_YET:
                stop_holding()
                in_turn.patience = SECONDS_WITHOUT_THE_GIL
                limit_background_wait(start)
            PyErr_CheckSignals()
    finally:
        tenant.turns.withdraw(&in_turn.request)


cdef CUresult enqueue_unless_cancelled(
    TenantState tenant, StreamState stream, Enqueue enqueue, Work* work, Py_ssize_t* steps,
    uint64_t cancels_before,
) noexcept:
    """What a launch has waited for may have been cancelled meanwhile."""
    cdef CUresult status = <CUresult>BEING_CANCELLED
    if work.fence_gate != NULL and begin_wait(tenant.fence) != cancels_before:
        steps[0] = 0
    else:
        status = enqueue_steps(&tenant.context.ref, stream.handle, enqueue, work, steps, NULL, NULL)
    gi_add(&tenant.context.launch_count, steps[0] * work.launches_per_step)
    return status


gi_forbid_new(Claim, "claims come from claimed()")
