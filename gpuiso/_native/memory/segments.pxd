cimport cython
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUdeviceptr
from ..host.locks cimport Lock
from ..streams.events cimport Marker
from ..streams.stream_set cimport StreamSet
from ..streams.stream_state cimport StreamState
from .addresses cimport AddressMap


@cython.final
cdef class Segment:
    cdef CUdeviceptr address
    cdef uint64_t size
    cdef bint evicted  # by the books, which count it as leaving
    cdef bint lent  # a share kept it beyond its tenant's closing
    cdef bint zeroing
    cdef double freeing_since  # 0 until a thread takes it to the driver
    cdef bint off_the_books
    cdef Marker zeroed


@cython.final
cdef class Segments:
    cdef TenantContext context
    cdef StreamSet streams
    cdef StreamState stream  # where they are zeroed
    cdef StreamState side  # or here, behind that one; None until it is needed
    cdef AddressMap addresses  # of the whole device
    # Held to add a segment or send one away. It is never held while work is awaited, or in a free.
    cdef Lock lock
    cdef dict held  # address -> Segment
    cdef dict leaving  # an ordered set

    cdef bint obtain_locked(self, Segment segment) except -1
    cdef int zero(self, Segment segment, StreamState stream) except -1
    cdef int dismiss_locked(self, Segment segment) except -1
    cdef int zero_leaving_locked(self, bint aside) except -1
    cdef bint is_zeroed(self, Segment segment) except -1
    cdef bint free_if_zeroed(self, Segment segment, bint faulted) except -1
    cdef list clear_of(self, addresses)
    cdef uint64_t bytes_in_hand(self) except? 0
    cdef uint64_t free_on_device(self) except? 0
    cdef uint64_t lack_on_device(self, uint64_t refused) except 0
