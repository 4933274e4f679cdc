cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext, ContextGuard, enter_scope
from ..host.core cimport (
    gi_block, gi_gate_enter, gi_gate_leave, gi_slot, gi_slot_hold, gi_slot_release, unlikely)
from ..device.cuda cimport CUdeviceptr, CUstream
from ..memory.heap cimport Heap
from ..streams.stream_state cimport StreamState
from ..streams.timeline cimport Capture


cdef class Allocation:
    # What a launch reads comes first.
    cdef Heap heap
    cdef gi_slot* slot
    cdef uint64_t key  # the handle
    cdef CUdeviceptr address
    cdef StreamState origin  # the stream on which it came to be
    cdef uint64_t ordered_token  # of the last other lane found to be ordered after `origin`
    cdef uint64_t size
    cdef Allocation base  # of a view; the rest is used only where this is None
    cdef gi_block* block
    cdef set other_lanes
    cdef bint read_only, exported, dropped
    # Buffer's own, kept here because the free list serves only a subclass that adds no field.
    cdef tuple dimensions  # None where there is one axis, which the size gives
    cdef object item_type  # None for raw bytes
    cdef object __weakref__

    cdef int register(self, Heap heap, StreamState origin) except -1
    cdef Allocation root(self)
    cdef int check_live(self) except -1
    cdef list users(self)
    cdef int note_user(self, StreamState lane) except -1
    cdef int kill(self) except -1
    cdef int release_memory(self) except -1


@cython.final
cdef class Claim:
    cdef Heap heap
    cdef StreamState lane
    cdef tuple operands
    cdef ContextGuard visit
    cdef Capture recording
    cdef CUstream stream

    cdef int join_users(self) except -1
    cdef int await_users(self) except -1


cdef Claim access(Heap heap, StreamState lane, tuple operands)
cdef void unregister_dropped(PyObject* operand) noexcept
cdef void retire(Allocation operand) noexcept
cdef int refuse_allocation(Heap heap, Allocation operand) except -1
cdef int order_after_origins(StreamState lane, PyObject** operands, Py_ssize_t count) except -1
cdef int record_operands(Capture recording, PyObject** operands, Py_ssize_t count) except -1


cdef inline void release(Heap heap, StreamState lane, PyObject** operands, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if gi_slot_release((<Allocation>operands[i]).slot):
            retire(<Allocation>operands[i])
    gi_gate_leave(&lane.gate)
    gi_gate_leave(&heap.scope.gate)


cdef inline int claim(Heap heap, StreamState lane, PyObject** operands, Py_ssize_t count) except -1:
    """Checks and pins the tenant, the stream and the operands, until release().

    Returns whether order_after_origins() is needed before work is queued on `lane`.
    """
    cdef bint unordered = False
    cdef PyObject* operand
    cdef Py_ssize_t i
    cdef PyObject* scope = <PyObject*>heap.scope
    enter_scope(<TenantContext>scope)
    if unlikely(not gi_gate_enter(&lane.gate)):
        gi_gate_leave(&heap.scope.gate)
        return lane.refuse_closed()
    for i in range(count):
        operand = operands[i]
        if unlikely((<Allocation>operand).heap is not heap
                    or not gi_slot_hold((<Allocation>operand).slot, (<Allocation>operand).key)):
            release(heap, lane, operands, i)
            return refuse_allocation(heap, <Allocation>operand)
        if (<Allocation>operand).origin is not lane and (<Allocation>operand).ordered_token != lane.token:
            unordered = True
    return unordered
