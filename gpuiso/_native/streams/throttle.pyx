"""Back-pressure: bounds a tenant's unfinished launches. It needs a context guard."""

cimport cython

from ..host.threads cimport clock_now, pause, refuse_reentry, this_thread


@cython.final
@cython.no_gc_clear
cdef class Throttle:
    def __cinit__(self, TenantContext context not None):
        self.context, self.unfinished = context, Backlog()

    cdef bint is_full(self) noexcept:
        return 0 < self.limit <= self.in_flight

    cdef int count_finished(self) except -1:
        cdef list finished = []
        try:
            self.unfinished.collect(finished)
        finally:
            with cython.critical_section(self):
                self.in_flight -= len(finished)
        return 0

    cdef bint has_room(self) except -1:
        if self.is_full():
            self.count_finished()
        return not self.is_full()

    cdef bint take_vacancy(self) except -1:
        # Also now and then, or under a huge limit the finished would pile up.
        if self.is_full() or self.in_flight % 1024 == 1023:
            self.count_finished()
        with cython.critical_section(self):
            if self.is_full():
                return False
            self.in_flight += 1
            return True

    cdef bint admit(self, StreamState stream) except -1:
        """Waits for room for one launch. If it returns true, follow() must come after it."""
        cdef double start = clock_now()
        if stream.captured_elsewhere():
            return False  # A captured launch does not run.
        self.context.check_open()
        while not self.take_vacancy():
            self.unfinished.mark_all()  # The capture that held one up might be this thread's.
            if this_thread().calls > 1 and self.unfinished.is_empty() and self.is_full():
                raise refuse_reentry("another launch to be queued")
            pause(start)
            self.context.check_open()
        return True

    cdef int follow(self, StreamState stream) except -1:
        """Gives the vacancy back when the work on `stream` so far is done."""
        self.unfinished.add(None, (stream,))
        return self.unfinished.mark()
