"""Driver streams and events as gpuiso tracks them: what is queued where, and what has finished.

Everything here but Marker.poll and Backlog.add must be called within a visit to the scope.
`wait` only polls. `synchronize`, for the waits that users ask for, also lets out kernels' text.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..device cimport cuda
from ..host.core cimport gi_add, gi_load, gi_now, gi_pause, gi_word
from ..device.cuda cimport CUDA_ERROR_NOT_READY, CUDA_SUCCESS, CUresult, gi_api

from collections import deque
from threading import RLock

from gpuiso.errors import ClosedError, UnsupportedError

cdef double SECONDS_BETWEEN_SIGNAL_CHECKS = 0.02
cdef double SECONDS_FOR_AN_IDLE_MARKER = 0.001
cdef gi_word serial_numbers


@cython.final
@cython.no_gc_clear
cdef class EventPool:
    """A tenant's driver events. They are reused, since destroying one can block."""

    def __init__(self, TenantContext scope not None):
        self.scope = scope
        self.created, self.idle, self.idle_timed = [], deque(), deque()

    cdef CUevent create(self, bint timed) except NULL:
        cdef CUevent event = NULL
        cdef CUresult status
        cdef int flags = cuda.CU_EVENT_DEFAULT if timed else cuda.CU_EVENT_DISABLE_TIMING
        with nogil:
            status = self.scope.context.api.cuEventCreate(&event, flags)
        self.scope.check(status, "cuEventCreate")
        self.created.append(<uintptr_t>event)
        return event

    cdef Marker record(self, CUstream stream, bint timed):
        cdef gi_api* api = self.scope.context.api
        cdef Marker marker = Marker.__new__(Marker)
        cdef CUevent event = NULL
        cdef CUresult status
        try:
            event = <CUevent><uintptr_t>(self.idle_timed if timed else self.idle).pop()
        except IndexError:
            pass
        if event == NULL:
            event = self.create(timed)
        marker.pool, marker.event, marker.timed = self, event, timed
        with nogil:
            status = api.cuEventRecord(event, stream)
        self.scope.check(status, "cuEventRecord")
        marker.stream_key = <uintptr_t>stream
        marker.sequence = gi_add(&serial_numbers, 1)
        return marker

    cdef int close(self) except -1:
        cdef CUevent event
        cdef CUresult status
        while self.created:
            event = <CUevent><uintptr_t>self.created[len(self.created) - 1]
            with nogil:
                status = self.scope.context.api.cuEventDestroy(event)
            self.scope.check_cleanup(status, "cuEventDestroy")
            self.created.pop()
        return 0


@cython.final
@cython.no_gc_clear
cdef class Marker:
    """A point in a stream's work. Markers of one stream are reached in order of `sequence`."""

    def __dealloc__(self):
        if self.pool is not None:
            (self.pool.idle_timed if self.timed else self.pool.idle).append(<uintptr_t>self.event)

    cdef int refuse_if_captured(self) except -1:
        if self.captured:
            raise UnsupportedError(
                f"{self.pool.scope.who} cannot wait for an event that was recorded in another "
                "library's graph capture. Record it again when the capture has ended.")
        return 0

    cdef bint reached(self) except -1:
        cdef CUresult status
        if not self.known_reached:
            self.refuse_if_captured()
            with nogil:
                status = self.pool.scope.context.api.cuEventQuery(self.event)
            if status != CUDA_ERROR_NOT_READY:
                self.pool.scope.check(status, "cuEventQuery")
                self.known_reached = True
        return self.known_reached

    cdef bint done(self) except -1:
        """As `reached`, and if so the kernels' text is out."""
        if not self.reached():
            return False
        self.pool.scope.flush_output(self.event)
        return True

    cdef int wait(self, double deadline) except -1:
        cdef TenantContext scope = self.pool.scope
        cdef double start = gi_now(), now = start, pause_at
        cdef CUresult status
        self.refuse_if_captured()
        while not self.known_reached:
            pause_at = min(deadline, now + SECONDS_BETWEEN_SIGNAL_CHECKS)
            with nogil:
                while True:
                    status = scope.context.api.cuEventQuery(self.event)
                    now = gi_now()
                    if (status != CUDA_ERROR_NOT_READY or now >= pause_at
                            or gi_load(&scope.driver.failure)):
                        break
                    gi_pause(now - start)
            if status != CUDA_ERROR_NOT_READY:
                scope.check(status, "cuEventQuery")
                self.known_reached = True
                break
            scope.check_usable()
            PyErr_CheckSignals()
            if now >= deadline:
                raise TimeoutError(f"{scope.who} has unfinished work at the deadline; it runs on")
        return 0

    cdef int synchronize(self, double deadline) except -1:
        self.wait(deadline)
        return self.pool.scope.flush_output(self.event)

    cdef int hold_back(self, CUstream stream) except -1:
        """Makes later work on `stream` wait for this point."""
        cdef CUresult status
        with nogil:
            status = self.pool.scope.context.api.cuStreamWaitEvent(stream, self.event, 0)
        return self.pool.scope.check(status, "cuStreamWaitEvent")

    def poll(self, bint flush=False):
        """Whether the point has been reached. It may be asked while and after the tenant closes."""
        try:
            with self.pool.scope.guard():
                return self.done() if flush else self.reached()
        except ClosedError:
            self.pool.scope.driver.check_usable()
            return self.pool.work_finished


cdef StreamState new_stream_state(EventPool events, CUstream handle, int priority, bint owned):
    cdef StreamState lane = StreamState.__new__(StreamState)
    lane.scope, lane.events = events.scope, events
    lane.handle, lane.priority, lane.owned = handle, priority, owned
    lane.token = gi_add(&serial_numbers, 1)
    lane.lock = RLock()
    return lane


@cython.final
@cython.no_gc_clear
cdef class StreamState:
    """A driver stream. Whoever enqueues on it holds its gate.

    Sealing gives up the driver's stream and leaves one last marker in its place, so buffers that
    it used can still wait for it.
    """

    cdef int refuse_closed(self) except -1:
        raise ClosedError(f"{self.scope.who} used a stream that is closed")

    cdef bint captured_elsewhere(self) except -1:
        """Whether another library is capturing it, so that a query would break that capture.

        The default stream counts while any blocking stream is captured.
        """
        cdef int state = cuda.CU_STREAM_CAPTURE_STATUS_NONE
        cdef CUresult status
        if self.owned:
            return False
        with self.lock:
            if self.sealed:
                return False
            with nogil:
                status = self.scope.context.api.cuStreamIsCapturing(self.handle, &state)
        if status == cuda.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            return True
        self.scope.check(status, "cuStreamIsCapturing")
        return state != cuda.CU_STREAM_CAPTURE_STATUS_NONE

    cdef int refuse_if_captured(self) except -1:
        if self.captured_elsewhere():
            stream = f"stream {<uintptr_t>self.handle:#x}" if self.handle else "the default stream"
            raise UnsupportedError(
                f"{self.scope.who} cannot wait for {stream} now: that would break another "
                "library's graph capture. Try again when the capture has ended.")
        return 0

    cdef bint idle(self) except -1:
        cdef CUresult status = CUDA_SUCCESS
        with self.lock:
            if self.sealed:
                return self.last is None or self.last.reached()
            self.refuse_if_captured()
            with nogil:
                status = self.scope.context.api.cuStreamQuery(self.handle)
        if status == CUDA_ERROR_NOT_READY:
            return False
        self.scope.check(status, "cuStreamQuery")
        return True

    cdef Marker mark(self):
        """Marks the end of the work queued so far. Returns None if that is all done."""
        with self.lock:
            if self.idle():
                return None
            return self.last if self.sealed else self.events.record(self.handle, False)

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
        with self.lock:
            marker = self.last if self.sealed else self.events.record(self.handle, False)
        if marker is not None:
            try:
                return marker.synchronize(gi_now() + SECONDS_FOR_AN_IDLE_MARKER)
            except TimeoutError:
                pass
        return self.scope.flush_output(NULL)

    cdef bint known_finished(self) noexcept:
        return self.sealed and (self.last is None or self.last.known_reached)

    cdef int seal(self) except -1:
        with self.lock:
            if not self.sealed:
                self.last = self.mark()
                self.destroy()
        return 0

    cdef int destroy(self) except -1:
        cdef CUresult status
        if self.owned:
            with nogil:
                status = self.scope.context.api.cuStreamDestroy(self.handle)
            self.scope.check_cleanup(status, "cuStreamDestroy")
            self.owned = False
        self.sealed = True
        return 0


@cython.final
cdef class Waiting:
    cdef object item
    cdef tuple lanes
    cdef Py_ssize_t markers_left


@cython.final
@cython.no_gc_clear
cdef class Backlog:
    """Items that each wait for the work queued on some lanes.

    add() only queues, so a finalizer may call it. The markers are recorded by the next call that
    may use the driver. Collecting costs one query for each busy lane, however many items wait.
    """

    def __cinit__(self):
        self.unmarked = deque()
        self.groups = {}  # StreamState -> list of Waiting, for which it has no marker yet
        self.queues = {}  # StreamState -> deque of (Marker or None, list of Waiting), oldest first
        self.lock = RLock()

    cdef int add(self, item, lanes) except -1:
        cdef Waiting waiting
        if not self.closed:
            waiting = Waiting.__new__(Waiting)
            waiting.item, waiting.lanes = item, tuple(lanes)
            assert waiting.lanes
            waiting.markers_left = len(waiting.lanes)
            self.unmarked.append(waiting)
        return 0

    cdef bint is_empty(self) except -1:
        return not self.unmarked and not self.groups and not self.queues

    cdef int mark(self, bint skip_captured) except -1:
        """A lane that another library is capturing raises, or is left for the next call."""
        with self.lock:
            batch = [self.unmarked.popleft() for _ in range(len(self.unmarked))]
            for waiting in batch:
                for lane in (<Waiting>waiting).lanes:
                    self.groups.setdefault(lane, []).append(waiting)
            for lane in list(self.groups):
                if not (skip_captured and (<StreamState>lane).captured_elsewhere()):
                    marker = (<StreamState>lane).mark()
                    if group := self.groups.pop(lane, None):
                        self.queues.setdefault(lane, deque()).append((marker, group))
        return 0

    cdef int collect(self, list finished) except -1:
        """Moves the items whose work is done to `finished`, which stands even if this raises."""
        cdef Waiting waiting
        cdef Marker marker
        if self.is_empty():
            return 0
        with self.lock:
            self.mark(True)
            for lane, queue in list(self.queues.items()):
                while queue:
                    marker, group = queue[0]
                    if marker is not None and not marker.reached():
                        break
                    queue.popleft()
                    for waiting in group:
                        waiting.markers_left -= 1
                        if waiting.markers_left == 0:
                            finished.append(waiting.item)
                if not queue:
                    self.queues.pop(lane, None)
        return 0

    cdef int wait(self) except -1:
        """Waits until everything added so far can be collected."""
        with self.lock:
            self.mark(False)
            markers = [queue[-1][0] for queue in self.queues.values() if queue]
        for marker in markers:
            if marker is not None:
                (<Marker>marker).wait(INFINITY)
        return 0

    cdef void close(self) noexcept:
        self.closed = True
        self.unmarked.clear()
        self.groups.clear()
        self.queues.clear()
