"""Driver events, as points in a stream's work.

Everything here but Marker.poll needs a context guard. `wait` only polls. `synchronize`, for the
waits that users ask for, also lets out kernels' text.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..device cimport cuda
from ..device.cuda cimport CUDA_ERROR_NOT_READY, CUresult
from ..host.core cimport gi_clock, gi_clock_now, gi_clock_pause, gi_load
from ..host.interpreter cimport gi_forbid_new
from ..host.threads cimport limit_background_wait, stop_holding, this_thread

from gpuiso.errors import ClosedError, UnsupportedError

cdef double SECONDS_BETWEEN_SIGNAL_CHECKS = 0.02


@cython.final
@cython.no_gc_clear
cdef class EventPool:
    """A tenant's driver events. They are reused, since destroying one can block."""

    def __cinit__(self, TenantContext context not None):
        self.context, self.turns = context, Turns(context)
        self.created, self.idle, self.idle_timed = [], [], []

    cdef CUevent create(self, bint timed) except NULL:
        cdef CUevent event = NULL
        cdef CUresult status
        cdef int flags = cuda.CU_EVENT_DEFAULT if timed else cuda.CU_EVENT_DISABLE_TIMING
        with nogil:
            status = self.context.api.cuEventCreate(&event, flags)
        self.context.check(status, "cuEventCreate")
        self.created.append(<uintptr_t>event)
        return event

    cdef Marker record(self, CUstream stream, bint timed):
        cdef list idle = self.idle_timed if timed else self.idle
        cdef Marker marker = Marker.__new__(Marker)
        cdef CUevent event = NULL
        cdef CUresult status
        with cython.critical_section(self):
            if idle:
                event = <CUevent><uintptr_t>idle.pop()
        if event == NULL:
            event = self.create(timed)
        marker.pool, marker.event, marker.timed = self, event, timed
        with nogil:
            status = self.context.api.cuEventRecord(event, stream)
        self.context.check(status, "cuEventRecord")
        return marker

    cdef int close(self) except -1:
        cdef CUevent event
        cdef CUresult status
        while self.created:
            event = <CUevent><uintptr_t>self.created[len(self.created) - 1]
            with nogil:
                status = self.context.api.cuEventDestroy(event)
            self.context.check_cleanup(status, "cuEventDestroy")
            self.created.pop()
        return 0


@cython.final
@cython.no_gc  # so that making one, under a stream's lock, runs no finalizer
cdef class Marker:
    """A point in a stream's work. Those of one `stream_id` are reached in order of `sequence`."""

    def __dealloc__(self):
        if self.pool is not None:
            with cython.critical_section(self.pool):
                (self.pool.idle_timed if self.timed else self.pool.idle).append(
                    <uintptr_t>self.event)

    cdef int refuse_if_captured(self) except -1:
        if self.captured:
            raise UnsupportedError(
                f"{self.pool.context.who} cannot wait for an event that was recorded in another "
                "library's graph capture. Record it again when the capture has ended.")
        return 0

    cdef bint reached(self) except -1:
        cdef CUresult status
        if not self.known_reached:
            self.refuse_if_captured()
            with nogil:
                status = self.pool.context.api.cuEventQuery(self.event)
            if status != CUDA_ERROR_NOT_READY:
                self.pool.context.check(status, "cuEventQuery")
                self.known_reached = True
        return self.known_reached

    cdef bint done(self) except -1:
        """As `reached`, and if so the kernels' text is out."""
        if not self.reached():
            return False
        self.pool.context.flush_output(self.event)
        return True

    cdef bint reached_by(self, double deadline) except -1:
        cdef TenantContext context = self.pool.context
        cdef const gi_clock* clock = this_thread().clock
        cdef double start = gi_clock_now(clock), now = start, pause_at
        cdef CUresult status
        self.refuse_if_captured()
        if this_thread().latch != NULL and not self.reached():
            stop_holding()
        while not self.known_reached:
            pause_at = min(deadline, now + SECONDS_BETWEEN_SIGNAL_CHECKS)
            with nogil:
                while True:
                    status = context.api.cuEventQuery(self.event)
                    now = gi_clock_now(clock)
                    if (status != CUDA_ERROR_NOT_READY or now >= pause_at
                            or gi_load(&context.driver.failure)):
                        break
                    gi_clock_pause(clock, now - start)
            if status != CUDA_ERROR_NOT_READY:
                context.check(status, "cuEventQuery")
                self.known_reached = True
                break
            context.check_usable()
            limit_background_wait(start)
            PyErr_CheckSignals()
            if now >= deadline:
                return False
        return True

    cdef int wait(self, double deadline) except -1:
        if not self.reached_by(deadline):
            raise TimeoutError(
                f"{self.pool.context.who} has unfinished work at the deadline; it runs on")
        return 0

    cdef int synchronize(self, double deadline) except -1:
        self.wait(deadline)
        return self.pool.context.flush_output(self.event)

    cdef object milliseconds_until(self, Marker end):
        cdef float milliseconds = 0
        cdef CUresult status
        self.wait(INFINITY)
        end.synchronize(INFINITY)
        with nogil:
            status = self.pool.context.api.cuEventElapsedTime(&milliseconds, self.event, end.event)
        self.pool.context.check(status, "cuEventElapsedTime")
        return milliseconds

    cdef int hold_back(self, CUstream stream) except -1:
        """Makes later work on `stream` wait for this point."""
        cdef CUresult status
        with nogil:
            status = self.pool.context.api.cuStreamWaitEvent(stream, self.event, 0)
        return self.pool.context.check(status, "cuStreamWaitEvent")

    def poll(self, bint flush=False):
        """Whether the point has been reached. It may be asked while and after the tenant closes."""
        try:
            with self.pool.context.guard():
                return self.done() if flush else self.reached()
        except ClosedError:
            self.pool.context.driver.check_usable()
            return self.pool.work_finished


gi_forbid_new(Marker, "markers come from a stream")
