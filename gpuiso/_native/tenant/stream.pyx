"""Streams and events, as users hold them."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..device.context cimport TenantContext, deadline_after
from ..host.core cimport gi_gate_enter, gi_gate_is_shut, gi_gate_leave, gi_gate_shut
from ..device.cuda cimport CUcontext, CUresult, CUstream

from gpuiso.errors import ClosedError, DeviceFaultError, UnsupportedError


cdef StreamState state_of_stream(Timeline timeline, stream):
    """The lane behind a `stream=` argument, once it is known to be this tenant's."""
    if stream is None:
        return timeline.home
    if not isinstance(stream, Stream):
        raise TypeError(
            f"stream must be a gpuiso Stream or None, not {type(stream).__name__}; "
            "tenant.adopt_stream() borrows another library's")
    if (<Stream>stream).timeline is not timeline:
        raise timeline.scope.foreign("this stream", stream.owner)
    return (<Stream>stream).lane


cdef Event own_event(Timeline timeline, event):
    if not isinstance(event, Event):
        raise TypeError(f"expected a gpuiso Event, not {type(event).__name__}")
    if (<Event>event).timeline is not timeline:
        raise timeline.scope.foreign("this event", event.owner)
    return event


cdef Stream wrap(Timeline timeline, StreamState lane):
    cdef Stream stream = Stream.__new__(Stream)
    stream.timeline, stream.lane = timeline, lane
    if lane.owned:
        timeline.scope.device.streams[<uintptr_t>lane.handle] = stream
    return stream


cdef object until_reached(Marker marker):
    # Imported here, so that only those who await pay for importing asyncio.
    from gpuiso._native.streams.awaiting import reached
    return reached(marker)


cpdef Stream home_stream(Timeline timeline):
    cdef Stream known = timeline.scope.device.streams.get(<uintptr_t>timeline.home.handle)
    if known is not None and known.lane is timeline.home:
        return known
    return wrap(timeline, timeline.home)


def own_stream(Timeline timeline not None, stream):
    """Checks a `stream=` argument, and returns the driver's handle."""
    lane = state_of_stream(timeline, stream)
    if stream is not None:
        (<Stream>stream)._check_open()
    return <uintptr_t>lane.handle


def create_stream(Timeline timeline not None, int priority):
    with timeline.scope.guard():
        timeline.sweep()
        return wrap(timeline, timeline.create_lane(priority))


def borrow_stream(Timeline timeline not None, uintptr_t handle, provider):
    """Wraps a stream that another library owns, and keeps `provider` while it is needed."""
    cdef TenantContext scope = timeline.scope
    cdef CUcontext context = NULL
    cdef int priority = 0
    cdef CUresult status
    cdef Stream ours = scope.device.streams.get(handle)
    if ours is not None and not ours.lane.sealed:
        state_of_stream(timeline, ours)
        return ours
    with scope.guard():
        timeline.sweep()
        with nogil:
            status = scope.context.api.cuStreamGetCtx(<CUstream>handle, &context)
        scope.check(status, "cuStreamGetCtx")
        if context != scope.context.handle:
            raise UnsupportedError(
                f"{scope.who} cannot adopt stream {handle:#x}: it is not in the primary context "
                f"of device {scope.device.ordinal}")
        with nogil:
            status = scope.context.api.cuStreamGetPriority(<CUstream>handle, &priority)
        scope.check(status, "cuStreamGetPriority")
        lane = timeline.add_lane(<CUstream>handle, priority, False)
        lane.provider = provider
        return wrap(timeline, lane)


def create_event(Timeline timeline not None):
    cdef Event event = Event.__new__(Event)
    timeline.scope.check_open()
    event.timeline = timeline
    return event


@cython.final
@cython.no_gc_clear
cdef class Stream:
    """A queue of a tenant's GPU work, which runs in order. Dropping it closes it."""

    def __init__(self):
        raise TypeError("streams come from tenant.create_stream() and tenant.adopt_stream()")

    def __dealloc__(self):
        if (self.lane is not None and self.lane is not self.timeline.home
                and gi_gate_shut(&self.lane.gate)):
            self.timeline.closing_lanes.append(self.lane)

    @property
    def handle(self):
        """The driver's CUstream, as an integer. 0 is the default stream."""
        return <uintptr_t>self.lane.handle

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.timeline.scope.owner

    @property
    def priority(self):
        """The priority granted, as the driver's integer: lower is more urgent."""
        return self.lane.priority

    @property
    def closed(self):
        """Whether it, or its tenant, has been closed."""
        return gi_gate_is_shut(&self.lane.gate) or gi_gate_is_shut(&self.timeline.scope.gate)

    def _mark(self):
        """Returns a Marker at the end of the work queued so far, or None if that is done."""
        with self.timeline.scope.guard():
            return self.lane.mark()

    cpdef int _check_open(self) except -1:
        self.timeline.scope.check_open()
        return self.lane.refuse_closed() if gi_gate_is_shut(&self.lane.gate) else 0

    cdef Marker record_marker(self, bint timed):
        cdef Marker marker
        if not gi_gate_enter(&self.lane.gate):
            self.lane.refuse_closed()
        try:
            marker = self.lane.events.record(self.lane.handle, timed)
            marker.captured = self.lane.captured_elsewhere()
            return marker
        finally:
            gi_gate_leave(&self.lane.gate)

    def done(self):
        """Whether all the work queued so far has finished."""
        with self.timeline.guard("query a stream"):
            self._check_open()
            if not self.lane.idle():
                return False
            self.lane.flush_idle()
            self.timeline.sweep()
            return True

    def synchronize(self, timeout=None):
        """Waits for the work queued so far. Raises TimeoutError after `timeout` seconds."""
        cdef double deadline = deadline_after(timeout)
        with self.timeline.guard("wait for a stream"):
            self._check_open()
            self.lane.synchronize(deadline)
            self.timeline.sweep()

    def synchronize_async(self):
        """Returns a coroutine that ends when the work queued before this call has finished."""
        with self.timeline.guard("wait for a stream"):
            self.timeline.sweep()
            self.lane.refuse_if_captured()
            return until_reached(self.record_marker(False))

    def record(self, event=None):
        """Marks the end of the work queued so far in `event`, or a new one, and returns it."""
        cdef Event target = (
            create_event(self.timeline) if event is None else own_event(self.timeline, event))
        with self.timeline.guard("record an event"):
            marker = self.record_marker(True)
        with cython.critical_section(target):
            target.marker, marker = marker, target.marker
        return target

    def wait(self, event):
        """Makes later work on this stream wait for `event`.

        The host does not wait, unless another library is capturing this stream.
        """
        cdef Marker marker = recorded_in(own_event(self.timeline, event))
        with self.timeline.guard("wait for an event"):
            if not gi_gate_enter(&self.lane.gate):
                self.lane.refuse_closed()
            try:
                self.lane.follow_marker(marker)
            finally:
                gi_gate_leave(&self.lane.gate)

    def close(self):
        """Gives up the stream without waiting. Its queued work still runs."""
        cdef TenantContext scope = self.timeline.scope
        if scope.closed or scope.driver.forked:
            return
        if self.lane is self.timeline.home:
            raise ValueError(f"this is the own stream of {scope.who}, and closes with it")
        if gi_gate_shut(&self.lane.gate):
            self.timeline.closing_lanes.append(self.lane)
        try:
            with scope.guard():
                self.timeline.sweep()
        except (ClosedError, DeviceFaultError):
            pass  # what is left goes with the tenant

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.close()

    def __cuda_stream__(self):
        """The CUDA stream protocol: (0, handle)."""
        self._check_open()
        if self.timeline.scope.owns_context:
            raise UnsupportedError(
                f"{self.timeline.scope.who} is CONTEXT_ISOLATED: its streams are not in the "
                "primary context, where other libraries work. Use a STREAM_ISOLATED tenant.")
        return 0, self.handle

    def __repr__(self):
        closed = ", closed" if self.closed else ""
        return (
            f"<Stream {self.handle:#x} of {self.timeline.scope.who}, "
            f"priority {self.priority}{closed}>")


cdef Marker recorded_in(Event event):
    with cython.critical_section(event):
        return event.marker


@cython.final
@cython.no_gc_clear
cdef class Event:
    """A point in a stream's work. One that was never recorded counts as done."""

    def __init__(self):
        raise TypeError("events come from stream.record() and tenant.create_event()")

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.timeline.scope.owner

    def done(self):
        """Whether the work before the event has finished."""
        cdef Marker marker = recorded_in(self)
        with self.timeline.guard("query an event"):
            return marker is None or marker.done()

    def synchronize(self, timeout=None):
        """Waits for the work before the event. Raises TimeoutError after `timeout` seconds."""
        cdef double deadline = deadline_after(timeout)
        cdef Marker marker = recorded_in(self)
        with self.timeline.guard("wait for an event"):
            if marker is not None:
                marker.synchronize(deadline)
            self.timeline.sweep()

    def synchronize_async(self):
        """Returns a coroutine that ends when the work before the event has finished."""
        with self.timeline.guard("wait for an event"):
            return until_reached(recorded_in(self))

    def elapsed_ms(self, end):
        """Waits for both events, and returns the GPU's milliseconds from this one to `end`."""
        cdef TenantContext scope = self.timeline.scope
        cdef Marker first = recorded_in(self), second = recorded_in(own_event(self.timeline, end))
        cdef float milliseconds = 0
        cdef CUresult status
        with self.timeline.guard("time events"):
            if first is None or second is None:
                raise ValueError("both events must be recorded before they can be timed")
            first.wait(INFINITY)
            second.synchronize(INFINITY)
            with nogil:
                status = scope.context.api.cuEventElapsedTime(
                    &milliseconds, first.event, second.event)
            scope.check(status, "cuEventElapsedTime")
        return milliseconds

    def __repr__(self):
        state = "never recorded" if self.marker is None else "recorded"
        return f"<Event of {self.timeline.scope.who}, {state}>"
