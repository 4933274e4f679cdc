cimport cython

from ..streams.events cimport Marker
from ..streams.stream_state cimport StreamState
from .heap cimport Heap


@cython.final
cdef class Orphans:
    cdef Heap heap
    cdef StreamState default  # None, as are the rest, while there is nothing to release
    cdef list batch
    cdef Marker consumers_done

    cdef int release_later(self) except -1
    cdef bint advance(self) except -1
