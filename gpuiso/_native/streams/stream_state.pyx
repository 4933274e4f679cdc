"""A driver stream as gpuiso tracks it. Everything that asks the driver needs a context guard."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..device cimport cuda
from ..device.cuda cimport CUDA_ERROR_NOT_READY, CUresult
from ..host.core cimport gi_add, gi_gate_enter, gi_gate_leave, gi_word
from ..host.threads cimport clock_now, this_thread

from gpuiso.errors import ClosedError, UnsupportedError

cdef double SECONDS_FOR_AN_IDLE_MARKER = 0.001
cdef gi_word stream_ids


cdef StreamState new_stream_state(EventPool events, CUstream handle, int priority, bint owned):
    cdef StreamState stream = StreamState.__new__(StreamState)
    stream.context, stream.events = events.context, events
    stream.handle, stream.priority, stream.owned = handle, priority, owned
    stream.id = gi_add(&stream_ids, 1)
    stream.in_turns.handle, stream.in_turns.id, stream.in_turns.ours = handle, stream.id, owned
    stream.lock = Lock("stream")
    return stream


@cython.final
@cython.no_gc_clear
cdef class StreamState:
    """A driver stream. Whoever enqueues on it holds its gate.

    Sealing gives up the driver's stream and leaves one last marker in its place, so buffers that
    it used can still wait for it.
    """

    cdef int refuse_closed(self) except -1:
        raise ClosedError(f"{self.context.who} used a stream that is closed")

    cdef bint off_limits(self) noexcept:
        """Whether clean-up on this thread should leave it to the tenant's own calls.

        Its owner may begin to capture an adopted stream at any moment, and a query from the
        background could break that capture.
        """
        return this_thread().in_background and self.handle != NULL and not (
            self.owned or self.sealed)

    cdef bint may_mark(self) except -1:
        """The worker records no event behind work, since a full queue would block it."""
        if self.sealed or not this_thread().in_background:
            return True
        return not self.off_limits() and self.idle()

    cdef bint captured_locked(self) except -1:
        cdef int state = cuda.CU_STREAM_CAPTURE_STATUS_NONE
        cdef CUresult status
        if self.owned or self.sealed:
            return False
        with nogil:
            status = self.context.api.cuStreamIsCapturing(self.handle, &state)
        if status == cuda.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            return True
        self.context.check(status, "cuStreamIsCapturing")
        return state != cuda.CU_STREAM_CAPTURE_STATUS_NONE

    cdef bint captured_elsewhere(self) except -1:
        """Whether another library is capturing it, so that a query would break that capture.

        The default stream counts while any blocking stream is captured.
        """
        if self.owned:
            return False
        with self.lock:
            return self.captured_locked()

    cdef int refuse_if_captured(self) except -1:
        return self.refuse_to_wait() if self.captured_elsewhere() else 0

    cdef int refuse_to_wait(self) except -1:
        stream = f"stream {<uintptr_t>self.handle:#x}" if self.handle else "the default stream"
        raise UnsupportedError(
            f"{self.context.who} cannot wait for {stream} now: that would break another "
            "library's graph capture. Try again when the capture has ended.")

    cdef bint idle_locked(self) except -1:
        cdef CUresult status
        if self.sealed:
            return self.last is None or self.last.reached()
        if self.captured_locked():
            self.refuse_to_wait()
        with nogil:
            status = self.context.api.cuStreamQuery(self.handle)
        if status == CUDA_ERROR_NOT_READY:
            return False
        self.context.check(status, "cuStreamQuery")
        return True

    cdef bint idle(self) except -1:
        with self.lock:
            return self.idle_locked()

    cdef Marker record_locked(self, bint timed):
        self.events.turns.mark(&self.in_turns, False)
        cdef Marker marker = self.events.record(self.handle, timed)
        self.markers_recorded += 1
        marker.stream_id, marker.sequence = self.id, self.markers_recorded
        return marker

    cdef Marker record(self, bint timed):
        """Queues a marker as a user's work, even into another library's capture."""
        cdef Marker marker
        if not gi_gate_enter(&self.gate):
            self.refuse_closed()
        try:
            with self.lock:
                marker = self.record_locked(timed)
                marker.captured = self.captured_locked()
                return marker
        finally:
            gi_gate_leave(&self.gate)

    cdef Marker mark_locked(self):
        if self.idle_locked():
            return None
        return self.last if self.sealed else self.record_locked(False)

    cdef Marker mark(self):
        """Marks the end of the work queued so far. Returns None if that is all done."""
        with self.lock:
            return self.mark_locked()

    cdef int follow(self, StreamState other) except -1:
        """Makes later work here wait for what `other` has queued."""
        if other.handle == self.handle and not other.sealed:
            return 0
        return self.follow_marker(other.mark())

    cdef int follow_marker(self, Marker marker) except -1:
        if marker is None:
            return 0
        # A capture cannot depend on work outside it, so the host waits in the stream's place.
        if not marker.captured and self.captured_elsewhere():
            return marker.wait(INFINITY)
        self.events.turns.mark(&self.in_turns, False)
        return marker.hold_back(self.handle)

    cdef int wait(self, double deadline) except -1:
        # On a marker, not the stream, which other threads may never let fall idle.
        cdef Marker marker = self.mark()
        return 0 if marker is None else marker.wait(deadline)

    cdef int synchronize(self, double deadline) except -1:
        cdef Marker marker = self.mark()
        return self.flush_idle() if marker is None else marker.synchronize(deadline)

    cdef int flush_idle(self) except -1:
        """Lets out the text of work that was found finished."""
        # cuStreamSynchronize would block if another thread has queued more since. An event behind
        # the work is the nearest thing; one never recorded might give the driver nothing to do.
        cdef Marker marker
        cdef double start = clock_now()
        with self.lock:
            marker = self.last if self.sealed else self.record_locked(False)
        if marker is not None and marker.reached_by(start + SECONDS_FOR_AN_IDLE_MARKER):
            return self.context.flush_output(marker.event)
        return self.context.flush_output(NULL)

    cdef bint known_finished(self) noexcept:
        return self.sealed and (self.last is None or self.last.known_reached)

    cdef int seal(self) except -1:
        with self.lock:
            if not self.sealed:
                self.last = self.mark_locked()
                self.destroy()
        return 0

    cdef int destroy(self) except -1:
        cdef CUresult status
        if self.owned:
            self.events.turns.mark(&self.in_turns, True)
            with nogil:
                status = self.context.api.cuStreamDestroy(self.handle)
            self.context.check_cleanup(status, "cuStreamDestroy")
        self.sealed = True
        self.owned = False
        return 0
