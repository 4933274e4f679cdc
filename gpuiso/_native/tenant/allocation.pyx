"""Device memory as an operand: who owns it, whether it lives, and which streams have used it.

Whoever pins an operand also holds a reference to it, so a pinned one is never deallocated.
"""

cimport cython
from libc.math cimport INFINITY

from ..host cimport core
from ..host.interpreter cimport tuple_items

from gpuiso.errors import InvalidHandleError


@cython.no_gc
@cython.freelist(16)
cdef class Allocation:
    """The part of a Buffer that launches, copies and graphs check."""

    def __dealloc__(self):
        if self.dropped:
            self.release_memory()

    cdef int register(self, Heap heap, StreamState origin) except -1:
        self.heap, self.origin = heap, origin
        core.gi_add(&heap.buffer_count, 1)
        self.dropped = True  # so that the memory goes back if this fails
        self.slot = heap.registry.insert(
            heap.scope.owner_id, core.GI_BUFFER, <PyObject*>self, &self.key)
        self.dropped = False
        return 0

    cdef Allocation root(self):
        return self if self.base is None else self.base

    cdef int check_live(self) except -1:
        self.heap.scope.check_open()
        return 0 if core.gi_slot_is_live(self.slot, self.key) else refuse_allocation(self.heap, self)

    cdef list users(self):
        """Every lane that may have work on this memory."""
        cdef set others = self.root().other_lanes
        return [self.origin] if others is None else [self.origin, *list(others)]

    cdef int note_user(self, StreamState lane) except -1:
        """Notes a lane that has been ordered after the origin."""
        cdef Allocation root = self.root()
        cdef set lanes = {lane}
        with cython.critical_section(root):
            if root.other_lanes is None:
                root.other_lanes = lanes
            lanes = root.other_lanes
        lanes.add(lane)
        # A long-lived buffer must not collect every short-lived stream.
        if len(lanes) % 16 == 0:
            lanes.difference_update([old for old in list(lanes) if (<StreamState>old).known_finished()])
        return 0

    cdef int kill(self) except -1:
        """Frees a root. Of several racing calls, one succeeds."""
        cdef Heap heap = self.heap
        cdef core.gi_kill_result result = core.gi_slot_kill(self.slot, self.key)
        if result == core.GI_ALREADY_DEAD:
            return refuse_allocation(heap, self)
        if unlikely(len(heap.kept) != 0):
            heap.kept.pop(self.key, None)
        if result == core.GI_STILL_HELD:
            # An export may last for ever, so an allocation must not wait for it.
            if not self.exported:
                heap.lingering.add(self.key)
            if gi_slot_release(self.slot):
                retire(self)
            return 0
        heap.registry.recycle(self.slot)
        return self.release_memory()

    cdef int release_memory(self) except -1:
        """Only marks and queues: it runs in finalizers, and within captures."""
        cdef Heap heap = self.heap
        core.gi_add(&heap.buffer_count, -1)
        if self.block != NULL:
            return heap.free(self.block, self.other_lanes)
        owner = heap.borrowed.pop(self.key, None)
        return 0 if owner is None else heap.timeline.retained.add(owner, self.users())


cdef void unregister_dropped(PyObject* operand) noexcept:
    """The first step of deallocation, taken while the reference count still shows zero."""
    if ((<Allocation>operand).slot != NULL and (<Allocation>operand).base is None
            and core.gi_slot_kill((<Allocation>operand).slot, (<Allocation>operand).key)
            != core.GI_ALREADY_DEAD):
        (<Allocation>operand).heap.registry.recycle((<Allocation>operand).slot)
        (<Allocation>operand).dropped = True


cdef void retire(Allocation operand) noexcept:
    """Finishes a free, once the last pin is gone."""
    cdef Allocation root = operand.root()
    root.heap.registry.recycle(root.slot)
    try:
        root.release_memory()
    finally:
        root.heap.lingering.discard(root.key)


cdef int refuse_allocation(Heap heap, Allocation operand) except -1:
    if operand.heap is not heap:
        raise heap.scope.foreign(f"buffer {operand.key}", operand.heap.scope.owner)
    raise heap.scope.rejected(InvalidHandleError(
        f"{heap.scope.who} used buffer {operand.key}, which has been freed"))


cdef int order_after_origins(StreamState lane, PyObject** operands, Py_ssize_t count) except -1:
    """On a buffer's first use on a stream, makes that stream wait for the buffer's origin."""
    cdef Allocation operand
    cdef list followed = []
    cdef Py_ssize_t i
    for i in range(count):
        operand = <Allocation>operands[i]
        if operand.origin is lane:
            continue
        if lane not in (operand.root().other_lanes or ()):
            if operand.origin not in followed:
                with lane.scope.guard():
                    lane.follow(operand.origin)
                followed.append(operand.origin)
            operand.note_user(lane)
        operand.ordered_token = lane.token
    return 0


cdef int record_operands(Capture recording, PyObject** operands, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    for i in range(count):
        recording.operands[(<Allocation>operands[i]).key] = (<Allocation>operands[i]).root()
    return 0


cdef Claim access(Heap heap, StreamState lane, tuple operands):
    cdef Claim result = Claim.__new__(Claim)
    result.heap, result.lane, result.operands = heap, lane, operands
    return result


@cython.final
cdef class Claim:
    """A `with` block for a copy or a fill: the operands are claimed, and the context is current.

    Work goes on `stream`, which is the capture's if the thread is in one.
    """

    def __enter__(self):
        cdef PyObject** operands = tuple_items(self.operands)
        cdef Py_ssize_t count = len(self.operands)
        cdef bint unordered = claim(self.heap, self.lane, operands, count)
        try:
            self.recording = self.heap.timeline.recording()
            if self.recording is not None:
                self.stream = self.recording.lane.handle
                record_operands(self.recording, operands, count)
            else:
                self.stream = self.lane.handle
                if unordered:
                    order_after_origins(self.lane, operands, count)
            self.visit = self.heap.scope.guard()
            self.visit.begin()
        except BaseException:
            release(self.heap, self.lane, operands, count)
            raise
        return self

    def __exit__(self, kind, error, traceback):
        release(self.heap, self.lane, tuple_items(self.operands), len(self.operands))
        self.visit.end()

    cdef int join_users(self) except -1:
        """Makes the stream wait for every stream that used an operand."""
        if self.recording is None:
            for operand in self.operands:
                for lane in (<Allocation>operand).users():
                    self.lane.follow(lane)
        return 0

    cdef int await_users(self) except -1:
        """Makes the host wait for every stream that used an operand, this one included."""
        if self.recording is None:
            for operand in self.operands:
                for lane in (<Allocation>operand).users():
                    (<StreamState>lane).wait(INFINITY)
        return 0
