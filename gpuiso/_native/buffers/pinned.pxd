from ..streams.timeline cimport Timeline


cdef int check_pinned(Timeline timeline, array) except -1
