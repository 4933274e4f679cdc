cimport cython
from libc.stdint cimport uint32_t, uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUdeviceptr
from ..host.core cimport gi_gate, gi_load, gi_word
from ..host.locks cimport Lock
from .events cimport Marker
from .resources cimport Lease, Resources
from .stream_state cimport StreamState

# As gpuiso/_base/fencing.py has them. Kernels write to the mailbox while the host reads.
cdef enum:
    GRID_ENTRIES = 256

cdef struct GridEntry:
    uint32_t faulty_grid, cancelling

cdef struct Mailbox:
    uint64_t report_to
    uint64_t fault  # a code, with its kernel's tag above it; or 0
    GridEntry grids[GRID_ENTRIES]

# What a cancel has yet to do, in order.
cdef enum Step:
    NOTHING
    RAISE_THE_WORD
    MARK_THE_WORK
    AWAIT_THE_WORK
    AWAIT_THE_WORD


@cython.final
cdef class Fence:
    cdef CUdeviceptr mailbox_on_device, cancel_word
    cdef uint64_t reserved_start, reserved_bytes
    cdef gi_gate launches  # held around the driver's call, and shut for the length of a cancel
    cdef gi_word cancels  # counts their beginnings and their ends, so it is odd during one
    cdef volatile Mailbox* mailbox
    cdef TenantContext context
    cdef Resources resources
    cdef object mapping
    cdef list leases
    cdef StreamState stream  # for the copies to cancel_word alone
    cdef dict suspects  # tag -> its Suspect, and its module's Resource
    cdef gi_word last_tag, reported, cancellers
    cdef bint has_faulty_grids
    cdef Py_ssize_t prune_at
    cdef Lock lock  # guards the rest; nobody waits for it
    cdef Step step
    cdef list markers
    cdef Marker copied
    cdef object __weakref__

    cdef int open(self) except -1
    cdef uint32_t register(self, suspect, Lease module) except 0
    cdef uint64_t fault_count(self) noexcept
    cdef object take_fault(self)
    cdef void forget_faulty_grids(self) noexcept
    cdef int forget_grids_if_idle(self) except -1
    cpdef int report(self, uint64_t cancels_before) except -1
    cdef int refuse_if_cancelled(self, uint64_t cancels_before) except -1
    cdef uint64_t begin_cancel(self) noexcept
    cdef int cancel_at(self, double deadline) except -1
    cdef int cancel(self, double deadline) except -1
    cdef int copy_word(self) except -1
    cdef int lower_word(self) except -1
    cdef int raise_word(self) except -1
    cdef bint advance(self) except -1
    cdef int await_cancel(self) except -1
    cdef bint close(self) except -1


# Every wait that a user asks for lies between these two, outside its context guard.

cdef inline uint64_t begin_wait(Fence fence) noexcept:
    return 0 if fence is None else gi_load(&fence.cancels)


cdef inline int end_wait(Fence fence, uint64_t begun) except -1:
    return 0 if fence is None else fence.report(begun)
