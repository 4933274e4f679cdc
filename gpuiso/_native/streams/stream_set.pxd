cimport cython
from libc.stdint cimport uintptr_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUstream
from .backlog cimport Backlog
from .events cimport EventPool
from .stream_state cimport StreamState


@cython.final
cdef class StreamSet:
    cdef TenantContext context
    cdef EventPool events
    cdef StreamState home  # the tenant's own stream
    cdef dict members  # an ordered set of the streams that may have work of the tenant's
    cdef set timings  # the start of each that is under way, which a new member waits for
    cdef object unsealed  # a deque of closed streams, which finalizers may fill
    cdef Backlog draining  # sealed streams, until their work is done
    # The default stream, once a buffer is exported to it: by DLPack, and by the array interface.
    # They are no members, or the tenant's synchronize() would wait for others' work.
    cdef StreamState dlpack_default, interface_default
    cdef list last_markers, export_markers  # what closing still waits for

    cdef int open(self, priority) except -1
    cdef StreamState add(self, CUstream handle, int priority, bint owned)
    cdef StreamState create(self, int priority)
    cdef StreamState default_for_exports(self)
    cdef StreamState find(self, uintptr_t handle)
    cdef bint give_up(self, StreamState stream) except -1
    cdef int sweep(self) except -1
    cdef int forget(self, StreamState stream) except -1
    cdef bint is_draining(self) except -1
    cdef list mark_all(self)
    cdef int synchronize(self, double deadline) except -1
    cdef bint finish(self) except -1
    cdef int close(self) except -1
