"""A call on a thread of its own, so that its caller can give up while the driver stalls it."""

cimport cython

from .core cimport gi_load, gi_store
from .interpreter cimport gi_forbid_new
from .threads cimport this_thread

from _thread import start_new_thread  # threading.Thread takes locks that a finalizer may not


cdef Errand send_on_errand(job):
    """The thread goes by its caller's clock. None if no thread can be started."""
    cdef Errand errand = Errand.__new__(Errand)
    errand.job, errand.clock, run = job, this_thread().clock, errand._run
    if errand.clock != NULL:
        with nogil:
            errand.place = errand.clock.reserve()
    try:
        start_new_thread(run, ())
    except RuntimeError:
        if errand.clock != NULL:
            raise
        return None
    return errand


@cython.final
cdef class Errand:
    def _run(self):
        this_thread().clock = self.clock
        if self.clock != NULL:
            with nogil:
                self.clock.take(self.place)
        try:
            self.job()
        except BaseException as error:
            self.failure = error
        self.job = None
        gi_store(&self.ended, 1)
        if self.clock != NULL:
            with nogil:
                self.clock.leave()

    cdef bint finished(self) except -1:
        """Raises what the job raised."""
        if not gi_load(&self.ended):
            return False
        if self.failure is not None:
            try:
                raise self.failure
            finally:
                self.failure = None
        return True


gi_forbid_new(Errand, "errands come from send_on_errand()")
