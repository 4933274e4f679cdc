cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.context cimport Scope, Visit, enter_scope
from ..host.core cimport (
    gi_block, gi_gate_enter, gi_gate_leave, gi_slot, gi_slot_pin, gi_slot_unpin, unlikely)
from ..device.cuda cimport CUdeviceptr, CUstream
from ..memory.heap cimport Heap
from ..streams.lane cimport Lane
from ..streams.timeline cimport Recording


cdef class Operand:
    # What a launch reads comes first.
    cdef Heap heap
    cdef gi_slot* slot
    cdef uint64_t key  # the handle
    cdef CUdeviceptr address
    cdef Lane origin  # the stream on which it came to be
    cdef uint64_t ordered_token  # of the last other lane found to be ordered after `origin`
    cdef uint64_t size
    cdef Operand base  # of a view; the rest is used only where this is None
    cdef gi_block* block
    cdef set other_lanes
    cdef bint read_only, exported, dropped
    # Buffer's own, kept here because the free list serves only a subclass that adds no field.
    cdef tuple dimensions  # None where there is one axis, which the size gives
    cdef object item_type  # None for raw bytes
    cdef object __weakref__

    cdef int register(self, Heap heap, Lane origin) except -1
    cdef Operand root(self)
    cdef int check_live(self) except -1
    cdef list users(self)
    cdef int note_user(self, Lane lane) except -1
    cdef int kill(self) except -1
    cdef int release_memory(self) except -1


@cython.final
cdef class Access:
    cdef Heap heap
    cdef Lane lane
    cdef tuple operands
    cdef Visit visit
    cdef Recording recording
    cdef CUstream stream

    cdef int join_users(self) except -1
    cdef int await_users(self) except -1


cdef Access access(Heap heap, Lane lane, tuple operands)
cdef void unregister_dropped(PyObject* operand) noexcept
cdef void retire(Operand operand) noexcept
cdef int refuse_operand(Heap heap, Operand operand) except -1
cdef int order_after_origins(Lane lane, PyObject** operands, Py_ssize_t count) except -1
cdef int record_operands(Recording recording, PyObject** operands, Py_ssize_t count) except -1


cdef inline void release(Heap heap, Lane lane, PyObject** operands, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        if gi_slot_unpin((<Operand>operands[i]).slot):
            retire(<Operand>operands[i])
    gi_gate_leave(&lane.gate)
    gi_gate_leave(&heap.scope.gate)


cdef inline int claim(Heap heap, Lane lane, PyObject** operands, Py_ssize_t count) except -1:
    """Checks and pins the tenant, the stream and the operands, until release().

    Returns whether order_after_origins() is needed before work is queued on `lane`.
    """
    cdef bint unordered = False
    cdef PyObject* operand
    cdef Py_ssize_t i
    cdef PyObject* scope = <PyObject*>heap.scope
    enter_scope(<Scope>scope)
    if unlikely(not gi_gate_enter(&lane.gate)):
        gi_gate_leave(&heap.scope.gate)
        return lane.refuse_closed()
    for i in range(count):
        operand = operands[i]
        if unlikely((<Operand>operand).heap is not heap
                    or not gi_slot_pin((<Operand>operand).slot, (<Operand>operand).key)):
            release(heap, lane, operands, i)
            return refuse_operand(heap, <Operand>operand)
        if (<Operand>operand).origin is not lane and (<Operand>operand).ordered_token != lane.token:
            unordered = True
    return unordered
