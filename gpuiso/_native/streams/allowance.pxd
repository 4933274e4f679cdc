cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class Allowance:
    cdef str option, advice
    # These change in critical sections.
    cdef uint64_t limit, in_use
    cdef uint64_t dropped  # no longer in use, but not yet released

    cdef void set_limit(self, limit) except *
    cdef bint take(self, uint64_t nbytes) noexcept
    cdef void add(self, long long in_use, long long dropped) noexcept
    cdef bint awaits_release(self) noexcept
    cdef str refusal(self, nbytes)
