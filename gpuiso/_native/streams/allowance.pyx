"""The books of a tenant's module_limit or pinned_limit."""

cimport cython

from ..host.core cimport GI_NO_LIMIT

from gpuiso._base.sizes import format_size


@cython.final
cdef class Allowance:
    """As with buffers, what is dropped is refunded at once, and the limit also bounds what the
    driver holds: a request waits for the release of what is in its way."""

    def __cinit__(self, str option not None, str advice not None):
        self.option, self.advice, self.limit = option, advice, GI_NO_LIMIT

    cdef void set_limit(self, limit) except *:
        cdef uint64_t nbytes = GI_NO_LIMIT if limit is None else limit
        with cython.critical_section(self):
            self.limit = nbytes

    cdef bint take(self, uint64_t nbytes) noexcept:
        with cython.critical_section(self):
            if nbytes > self.limit or self.in_use > self.limit - nbytes:
                return False
            self.in_use += nbytes
            return True

    cdef void add(self, long long in_use, long long dropped) noexcept:
        with cython.critical_section(self):
            self.in_use += in_use
            self.dropped += dropped

    cdef bint awaits_release(self) noexcept:
        with cython.critical_section(self):
            return self.dropped != 0 and self.in_use + self.dropped > self.limit

    cdef str refusal(self, nbytes):
        left = self.limit - min(self.limit, self.in_use)
        return (
            f"{format_size(nbytes)}, with {format_size(left)} left of its "
            f"{format_size(self.limit)} {self.option}. {self.advice}, or raise {self.option} with "
            "runtime.set_limits().")
