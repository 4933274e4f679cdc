from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.cuda cimport CUdeviceptr
from ..host.core cimport gi_block, gi_slot
from ..streams.stream_state cimport StreamState
from .state cimport TenantState


cdef class Allocation:
    # What a launch reads comes first.
    cdef TenantState tenant
    cdef gi_slot* slot
    cdef uint64_t key  # the handle
    cdef CUdeviceptr address
    cdef uint64_t reach  # in bytes, with a strided loan's gaps. bounds.pxd needs it just here.
    cdef unsigned int unfit  # the parameters that it does not suit: see _base/elements.py
    cdef unsigned int item_code  # its dtype as DLPack has it; 0 for raw bytes
    cdef StreamState origin  # the stream on which it came to be; None for a loan
    cdef uint64_t ordered_stream_id  # the last other stream found to be ordered after `origin`
    cdef uint64_t byte_count
    cdef Allocation base  # of a view; the rest is used only where this is None
    cdef gi_block* block
    cdef set other_streams
    cdef bint read_only, exported, dropped
    cdef bint indexed  # in its tenant's ExportIndex
    cdef bint settled  # no kernel that used its memory before it can still be running
    # Buffer's own, kept here because the free list serves only a subclass that adds no field.
    cdef tuple dimensions  # None where there is one axis, which the size gives
    cdef object item_type  # None for raw bytes
    cdef object __weakref__

    cdef int register(self, TenantState tenant, StreamState origin) except -1
    cdef Allocation root(self)
    cdef int check_live(self) except -1
    cdef list users(self)
    cdef int note_user(self, StreamState stream) except -1
    cdef int kill(self) except -1
    cdef int release_memory(self) except -1


cdef void unregister_dropped(PyObject* allocation) noexcept
cdef void retire(Allocation allocation) noexcept
cdef int refuse_allocation(TenantState tenant, Allocation allocation) except -1
