"""The slower half of the submit path: stream order, captures, back-pressure and waits."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t, uintptr_t

from ..device.context cimport BEING_CANCELLED
from ..host.interpreter cimport gi_forbid_new
from ..streams.captures cimport Capture
from ..streams.fence cimport begin_wait
from ..streams.stream_state cimport new_stream_state

from gpuiso.errors import UnsupportedError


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
            raise UnsupportedError("a capture was ended in the middle of a call that it records")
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
    status = enqueue_steps(&tenant.context.ref, capture.stream.handle, enqueue, work, &steps)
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
    cdef bint admitted, finished = False
    cdef Py_ssize_t left = work.steps, steps
    cdef CUresult status
    cdef uint64_t begun = begin_wait(tenant.fence)
    try:
        while left:
            steps = 1 if one_by_one else left
            admitted = throttled and tenant.throttle.admit(stream)
            if work.fence_gate != NULL and begin_wait(tenant.fence) != begun:
                status, steps = <CUresult>BEING_CANCELLED, 0  # What it waited for was cancelled.
            else:
                status = enqueue_steps(&tenant.context.ref, stream.handle, enqueue, work, &steps)
            gi_add(&tenant.context.launch_count, steps * work.launches_per_step)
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


gi_forbid_new(Claim, "claims come from claimed()")
