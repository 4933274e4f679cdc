"""A launch whose arguments are converted ahead, and its loop."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from ..buffers.loans cimport is_capturing, need_no_loans
from ..host.core cimport gi_add, gi_load, unlikely
from ..host.interpreter cimport PyVectorcall_NARGS, gi_enable_vectorcall, gi_forbid_new
from ..streams.events cimport Marker
from ..streams.fence cimport Fence, begin_wait
from ..tenant.state cimport TenantState
from ..tenant.stream cimport home_stream
from ..tenant.submit cimport claim, release
from .arguments cimport Packed
from .chains cimport CHAIN_LENGTH, chain_for
from .enqueue cimport Launch, enqueue_launch, submit_as, submit_with_kinds
from .executable cimport Executable, Replay, submit_replay
from .function cimport CLUSTERED, COOPERATIVE, DEPENDENT, FENCED
from .prepared cimport Destination, Prepared
from .varying cimport Follower, Snapshot, Use, follow_recipe, record_varying

# repeat() works in batches, and answers Ctrl-C between them. It stays within the driver's queue of
# about 1,024 launches, since a launch that blocks on a full queue cannot be interrupted. Chains
# keep to the same count, though that queue would take 50 times as many.
cdef enum:
    BATCH = 5 * CHAIN_LENGTH
    MOST_AHEAD = 4 * BATCH
    FEWEST_LAUNCHES_A_CALL = 20


cdef object bind(Recipe recipe, stream, StreamState state, bint hold_gil):
    cdef BoundLaunch bound = BoundLaunch.__new__(BoundLaunch)
    bound.tenant, bound.stream, bound.stream_state = recipe.tenant, stream, state
    bound.hold_gil, bound.vectorcall = hold_gil, <void*>call_bound
    bound.destination = Destination(<PyObject*>stream, <PyObject*>state, False)
    bound.follower = follow_recipe(recipe, &bound.destination)
    cdef Prepared launch = <Prepared>bound.follower.last.launches[0]
    try:
        claim(recipe.tenant, state, launch.packed.buffers, launch.packed.buffer_count)
    except BaseException:
        bound.follower.name_refused(bound.follower.last)
        raise
    release(recipe.tenant, state, launch.packed.buffers, launch.packed.buffer_count)
    if not recipe.place_count:
        bound.constant = launch
    return bound


cdef str describe_launch(Function function, Shape* shape):
    options = f", shared_bytes={shape.shared_bytes}" if shape.shared_bytes else ""
    if shape.kinds & CLUSTERED:
        options += f", cluster={tuple(shape.cluster)}"
    if shape.kinds & (COOPERATIVE | DEPENDENT):
        options += ", cooperative" if shape.kinds & COOPERATIVE else ", dependent"
    return (
        f"{function.signature.name!r} for {function.tenant.context.who}: "
        f"grid={tuple(shape.grid)}, block={tuple(shape.block)}{options}")


@cython.final
@cython.no_gc_clear
cdef class BoundLaunch:
    """A launch with its arguments converted. Each call still checks that its buffers live."""

    cdef void* vectorcall
    cdef Prepared constant  # None if it has Variables
    cdef StreamState stream_state
    cdef bint hold_gil
    cdef TenantState tenant
    cdef Follower follower
    cdef Destination destination
    cdef object stream  # held, since dropping it would close it
    cdef object __weakref__

    cdef inline int launch_once(self) except -1:
        cdef PyObject* constant = <PyObject*>self.constant
        if unlikely(constant == <PyObject*>None):
            return self.launch_varying()
        return self.launch(<Prepared>constant, 1, None, 0)

    cdef int launch_varying(self) except -1:
        if is_capturing(self.tenant):
            recipe = (<Use>self.follower.uses[0]).recipe
            return record_varying(recipe, <PyObject*>self.stream, self.stream_state)
        return self.launch(self.prepared(), 1, None, 0)

    cdef Prepared prepared(self):
        cdef Snapshot snapshot = self.follower.current(&self.destination)
        return <Prepared>snapshot.launches[0]

    cdef inline int launch(
        self, Prepared prepared, Py_ssize_t times, Executable chain, Py_ssize_t length
    ) except -1:
        """With a chain of `length` launches, `times` counts its replays."""
        cdef PyObject* function = <PyObject*>prepared.function
        cdef PyObject* stream = <PyObject*>self.stream_state
        cdef Packed packed = prepared.packed
        cdef Launch launch
        cdef Replay replay
        cdef bint failed = True
        if unlikely(prepared.lenders is not None) and need_no_loans(
                prepared.lenders, <StreamState>stream):
            packed.buffer_count -= len(prepared.lenders)
        try:  # Unlike `except`, this costs nothing while nothing is raised.
            if prepared.fence_gate != NULL and unlikely(gi_load(&self.tenant.fence.cancels) & 1):
                self.tenant.fence.await_cancel()
            if chain is not None:
                replay = Replay(
                    <PyObject*>chain, NULL, packed.buffers, packed.buffer_count, length, times,
                    self.hold_gil)
                submit_replay(self.tenant, <StreamState>stream, &replay)
            elif unlikely(prepared.shape.kinds & ~FENCED):
                submit_with_kinds(
                    <Function>function, &prepared.shape, <StreamState>stream, self.hold_gil, packed,
                    times)
            else:
                launch.function, launch.params = (<Function>function).handle, packed.params
                launch.shape = &prepared.shape
                submit_as(
                    enqueue_launch, &launch, <Function>function, <StreamState>stream,
                    self.hold_gil, &packed, times, prepared.fence_gate)
            failed = False
        finally:
            if failed:
                self.follower.name_refused(self.follower.latest())
        return 0

    def __call__(self):
        self.launch_once()

    def repeat(self, n):
        """Launches `n` times, from a loop in C. It runs at most 1,000 launches ahead of the GPU.

        Once it has launched enough to pay for one, it replays a graph of many launches instead.
        """
        cdef Py_ssize_t remaining = PyNumber_Index(n)
        if remaining < 0:
            raise ValueError(f"n cannot be negative, but is {n}")
        tenant = self.tenant
        if self.constant is None and remaining and is_capturing(tenant):
            for _ in range(remaining):
                self.launch_varying()
                PyErr_CheckSignals()
            return
        cdef uint64_t begun = begin_wait(tenant.fence)
        cdef Prepared prepared = self.prepared()
        # A chain for the odd launches at the end is worth its keep only if they are many.
        cdef bint has_long_tail = (
            remaining // CHAIN_LENGTH + remaining % CHAIN_LENGTH
            > remaining // FEWEST_LAUNCHES_A_CALL)
        cdef bint is_long = remaining > MOST_AHEAD and not is_capturing(tenant)
        if is_long:
            self.launch(prepared, 0, None, 0)  # a refusal need not wait
            with tenant.context.guard():
                self.stream_state.wait(INFINITY)  # How full the queue is already, nobody can tell.
        while remaining > BATCH:
            self.launch_batch(prepared, BATCH, False, is_long, begun)
            remaining -= BATCH
            PyErr_CheckSignals()
        self.launch_batch(prepared, remaining, has_long_tail, is_long, begun)
        refuse_if_cancelled_since(tenant.fence, begun)

    cdef int launch_batch(
        self, Prepared prepared, Py_ssize_t count, bint chains_tail, bint paced, uint64_t begun
    ) except -1:
        cdef Py_ssize_t left = count
        cdef Executable whole = None, tail = None
        if left >= CHAIN_LENGTH:
            whole = chain_for(prepared, CHAIN_LENGTH, self.stream_state)
        if whole is not None:
            left %= CHAIN_LENGTH
        if chains_tail and 1 < left < CHAIN_LENGTH:
            tail = chain_for(prepared, left, self.stream_state)
        if paced or whole is not None or tail is not None:
            make_room(self.stream_state, count)
        refuse_if_cancelled_since(self.tenant.fence, begun)
        if whole is not None:
            self.launch(prepared, count // CHAIN_LENGTH, whole, CHAIN_LENGTH)
        if tail is not None:
            self.launch(prepared, 1, tail, left)
        elif left or not count:
            self.launch(prepared, left, None, 0)
        gi_add(&prepared.credit, count)
        gi_add(&prepared.tail_credit, count)
        return 0

    def __repr__(self):
        cdef Snapshot snapshot = self.follower.latest()
        cdef Prepared launch = <Prepared>snapshot.launches[0]
        return f"<BoundLaunch of {describe_launch(launch.function, &launch.shape)}>"


cdef int make_room(StreamState stream, Py_ssize_t count) except -1:
    """Waits until `count` more launches of repeats would leave at most MOST_AHEAD unfinished."""
    cdef Py_ssize_t ahead = BATCH, since
    cdef Marker marker
    with cython.critical_section(stream):
        since, marked = stream.unmarked_repeats, stream.marked_repeats
        if since + count <= BATCH:
            stream.unmarked_repeats += count
            return 0
    with stream.context.guard():
        marker = stream.mark()
        marked = [] if marker is None else [(marker, since), *(marked or ())]  # the newest first
        for index, (marker, since) in enumerate(marked):
            ahead += since
            if ahead > MOST_AHEAD:
                marker.wait(INFINITY)
                del marked[index:]
                break
    with cython.critical_section(stream):
        stream.unmarked_repeats = count
        stream.marked_repeats, marked = marked, stream.marked_repeats
    return 0


cdef inline int refuse_if_cancelled_since(Fence fence, uint64_t begun) except -1:
    """A cancel that was under way then does not count: a launch waits for that."""
    if fence is not None and gi_load(&fence.cancels) > begun + (begun & 1):
        fence.refuse_if_cancelled(begun)
    return 0


def placement_of(BoundLaunch bound not None):
    """Returns its tenant's state, and the Stream that it launches on."""
    return bound.tenant, bound.stream or home_stream(bound.tenant)


cdef object call_bound(BoundLaunch self, PyObject** args, size_t count, PyObject* keywords):
    if unlikely(PyVectorcall_NARGS(count) != 0 or (keywords != NULL and len(<tuple>keywords) != 0)):
        raise TypeError("a bound launch takes no arguments")
    self.launch_once()


cdef int enable_vectorcall() except -1:
    cdef BoundLaunch bound = BoundLaunch.__new__(BoundLaunch)
    gi_enable_vectorcall(bound, &bound.vectorcall)
    return 0


enable_vectorcall()
gi_forbid_new(BoundLaunch, "bound launches come from launcher.bind()")
