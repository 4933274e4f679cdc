cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport ContextGuard, TenantContext
from ..device.registry cimport KernelTable
from ..host.core cimport gi_load, gi_word
from ..host.errand cimport Errand
from ..host.locks cimport Lock
from ..memory.addresses cimport ExportIndex
from ..memory.heap cimport Heap
from ..memory.orphans cimport Orphans
from ..streams.captures cimport Captures
from ..streams.fence cimport Fence
from ..streams.resources cimport Lease, Resource, Resources
from ..streams.stream_set cimport StreamSet
from ..streams.stream_state cimport StreamState
from ..streams.throttle cimport Throttle
from ..streams.turns cimport Turns

# What a weight adds to hook_count. It is above all that throttles, captures and flags can add.
cdef enum:
    WEIGHTED = 1 << 30

# The steps of closing, in their order.
cdef enum Stage:
    AWAITING_WORK
    RELEASING_MEMORY
    RELEASING_STREAMS
    RELEASING_CONTEXT
    CLOSED

cdef enum Progress:
    FINISHED
    BEHIND_WORK  # on the device
    BEHIND_CALLS  # on the host
    FAILED


@cython.final
cdef class TenantState:
    cdef readonly TenantContext context
    # Nonzero while work needs more than the plain path: for a throttle, each capture, and a weight.
    cdef gi_word hook_count
    cdef StreamState home  # streams.home, within the launch's reach
    cdef Heap heap  # None until it is open
    cdef gi_word buffer_count
    cdef dict kept  # handle -> Buffer, after to_handle()
    cdef dict borrowed  # handle -> whatever owns the memory of a buffer that has no block
    cdef ExportIndex exported
    cdef Orphans orphans
    cdef StreamSet streams
    cdef Resources resources
    cdef Captures captures
    cdef object chains  # a deque of the graphs that repeat() has cached
    # For flushing the L2 cache: memory that waits for its next use, and the last to be let go.
    cdef Lease spare_flush
    cdef Resource dropped_flush
    cdef Throttle throttle
    cdef Turns turns
    cdef gi_word booked_launch  # the number of the one that ready() last let through
    cdef Fence fence  # None unless it is fenced
    cdef readonly KernelTable kernels
    cdef readonly object options
    cdef Lock limits_lock  # keeps one change of limits from mixing with another
    cdef object roster  # a weak reference, so that no tenant can reach another
    cdef Lock closing_lock  # guards `stage`; nobody waits for it
    cdef Stage stage

    cdef ContextGuard guard(self, str action)
    cdef int apply_limits(self, dict limits) except -1
    cdef int set_weight(self, weight) except -1
    cdef int open_fence(self) except -1
    cdef uint64_t fault_count(self) noexcept
    cdef int close_here(self, double deadline) except -1
    cdef int await_closing(self, Errand closing, double deadline) except -1
    cdef int close_later(self, double deadline) except -1
    cdef int meet_deadline(self, double overdue) except -1
    cdef int give_up_closing(self) except -1
    cdef bint shut(self) except -1
    cdef Progress advance_closing(self) except FAILED
    cdef Progress close_parts(self) except FAILED
    cdef bint release_parts(self) except -1
    cdef int move_off_the_default_stream(self) except -1
    cdef int end_export(self, key) except -1


cdef inline bint may_be_capturing(TenantState tenant) noexcept:
    return gi_load(&tenant.hook_count) & (WEIGHTED - 1) != 0
