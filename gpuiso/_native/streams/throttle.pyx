"""Back-pressure: bounds a tenant's unfinished launches."""

cimport cython

from ..device.context cimport wait_until

from threading import RLock


@cython.final
@cython.no_gc_clear
cdef class Throttle:
    def __init__(self, TenantContext scope not None, Py_ssize_t limit):
        self.scope, self.vacancies = scope, limit
        self.unfinished = Backlog()
        self.lock = RLock()

    cdef Turn turn(self, StreamState lane):
        """A `with` block, within a visit to the scope, that waits for room for one launch."""
        cdef Turn turn = Turn.__new__(Turn)
        turn.throttle, turn.lane = self, lane
        return turn

    def _try_admit(self):
        cdef list finished = []
        self.scope.check_open()
        with self.lock:
            if self.vacancies == 0:
                try:
                    self.unfinished.collect(finished)
                finally:
                    self.vacancies += len(finished)
            if self.vacancies == 0:
                self.unfinished.mark(False)  # the capture that held one up might be this thread's
                return False
            self.vacancies -= 1
            return True


@cython.final
cdef class Turn:
    def __enter__(self):
        self.counted = not self.lane.captured_elsewhere()  # A captured launch does not run.
        if self.counted:
            wait_until(self.throttle._try_admit)

    def __exit__(self, kind, error, traceback):
        if not self.counted:
            return
        # Even after an error, which may have come after the launch was queued.
        self.throttle.unfinished.add(None, (self.lane,))
        if kind is None:
            self.throttle.unfinished.mark(True)
