"""Back-pressure: bounds a tenant's unfinished launches. It needs a context guard."""

cimport cython

from ..host.core cimport gi_now
from ..host.threads cimport pause, refuse_reentry, this_thread


@cython.final
@cython.no_gc_clear
cdef class Throttle:
    def __cinit__(self, TenantContext context not None, Py_ssize_t limit):
        self.context, self.vacancies = context, limit
        self.unfinished = Backlog()

    cdef bint take_vacancy(self) except -1:
        cdef list finished = []
        try:
            if self.vacancies == 0:
                self.unfinished.collect(finished)
        finally:
            with cython.critical_section(self):
                self.vacancies += len(finished)
        with cython.critical_section(self):
            if self.vacancies == 0:
                return False
            self.vacancies -= 1
            return True

    cdef bint admit(self, StreamState stream) except -1:
        """Waits for room for one launch. If it returns true, follow() must come after it."""
        cdef double start = gi_now()
        if stream.captured_elsewhere():
            return False  # A captured launch does not run.
        self.context.check_open()
        while not self.take_vacancy():
            self.unfinished.mark_all()  # The capture that held one up might be this thread's.
            if this_thread().calls > 1 and self.unfinished.is_empty() and self.vacancies == 0:
                raise refuse_reentry("another launch to be queued")
            pause(start)
            self.context.check_open()
        return True

    cdef int follow(self, StreamState stream) except -1:
        """Gives the vacancy back when the work on `stream` so far is done."""
        self.unfinished.add(None, (stream,))
        return self.unfinished.mark()
