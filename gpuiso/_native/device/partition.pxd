cimport cython
from cpython.pythread cimport PyThread_type_lock

from .cuda cimport CUdevResource, CUgreenCtx, CUresult, CUstream
from .driver cimport Device


@cython.final
cdef class SmPool:
    cdef Device device
    cdef CUdevResource* groups
    cdef unsigned int group_count
    # These two change in critical sections, where no Python runs.
    cdef list vacant
    cdef list spared  # for each runtime with spare SMs, how many of the first groups those are
    cdef PyThread_type_lock mutex  # held without the GIL, around one driver call

    cdef int split(self, const CUdevResource* whole) except -1
    cdef list take(self, sm_count, str who)
    cdef void give_back(self, list groups) noexcept
    cdef int sm_count(self, list groups) noexcept
    cdef CUgreenCtx create_context(self, list groups, str who) except NULL
    cdef CUresult create_stream(
        self, CUgreenCtx context, unsigned int flags, int priority, CUstream* stream) noexcept


@cython.final
cdef class SpareSms:
    cdef SmPool pool
    cdef int group_count
    cdef bint held

    cdef list other_groups(self)
    cpdef void release(self) noexcept


cdef SmPool sm_pool_of(Device device)
