cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from .resources cimport Lease, Resources
from .stream_state cimport StreamState


@cython.final
cdef class Capture:
    cdef StreamState stream
    cdef uint64_t thread_id
    cdef bint capturing  # whether the driver is
    cdef bint abandoned
    # What the captured work uses, which its graph must keep.
    cdef dict buffers  # handle -> Buffer
    cdef dict needs  # modules and host arrays, by identity
    cdef Py_ssize_t launches
    # Launches with Variables are in none of those.
    cdef list varying
    cdef dict values  # Variable -> what they were given

    cdef int forget_arguments(self) except -1


@cython.final
cdef class Captures:
    cdef TenantContext context
    cdef Resources resources
    cdef dict by_thread  # thread id -> the Capture that takes its work
    cdef dict unfinished  # an ordered set of the captures that have a stream

    cdef Capture current(self)
    cdef int refuse(self, str action) except -1
    cdef object suspended(self)
    cdef Capture begin(self)
    cdef bint detach(self, Capture capture) except -1
    cdef Lease end(self, Capture capture, bint instantiate)
    cdef int abandon(self, Capture capture) except -1
    cdef int close(self) except -1


cdef object ended_mid_call()
