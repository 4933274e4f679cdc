"""Streams and events, as users hold them."""

cimport cython
from libc.stdint cimport uint64_t, uintptr_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUcontext, CUresult, CUstream
from ..host.core cimport gi_gate_enter, gi_gate_is_shut, gi_gate_leave
from ..host.interpreter cimport gi_forbid_new
from ..host.threads cimport deadline_after, stop_holding
from ..streams.fence cimport begin_wait, end_wait

from weakref import ref

from gpuiso.errors import ClosedError, DeviceFaultError, UnsupportedError

# (Device, handle) -> weak reference to the Stream that gpuiso last created with that handle
cdef dict created = {}
cdef object created_guard = object()  # for critical sections


cdef StreamState state_of_stream(TenantState tenant, stream):
    """What is behind a `stream=` argument, once it is known to be this tenant's."""
    if stream is None:
        return tenant.home
    if not isinstance(stream, Stream):
        raise TypeError(
            f"stream must be a gpuiso Stream or None, not {type(stream).__name__}; "
            "tenant.adopt_stream() borrows another library's")
    if (<Stream>stream).tenant is not tenant:
        raise tenant.context.foreign("this stream", stream.owner)
    return (<Stream>stream).state


cdef Event own_event(TenantState tenant, event):
    if not isinstance(event, Event):
        raise TypeError(f"expected a gpuiso Event, not {type(event).__name__}")
    if (<Event>event).tenant is not tenant:
        raise tenant.context.foreign("this event", event.owner)
    return event


cdef Stream wrap(TenantState tenant, StreamState state):
    cdef Stream stream = Stream.__new__(Stream)
    stream.tenant, stream.state = tenant, state
    if state.owned:
        stream.listed_as, reference = (tenant.context.device, <uintptr_t>state.handle), ref(stream)
        with cython.critical_section(created_guard):
            created[stream.listed_as] = reference
    return stream


cdef Stream created_stream(TenantState tenant, uintptr_t handle):
    """The Stream of any tenant's that has this handle now, or None."""
    reference = created.get((tenant.context.device, handle))
    cdef Stream stream = None if reference is None else reference()
    return None if stream is None or stream.state.sealed else stream


cdef object until_reached(TenantState tenant, Marker marker):
    # Imported here, so that only those who await pay for importing asyncio.
    from gpuiso._native.streams.awaiting import reached
    stop_holding()
    return reached(marker, tenant.fence, begin_wait(tenant.fence))


cpdef Stream home_stream(TenantState tenant):
    cdef Stream known = created_stream(tenant, <uintptr_t>tenant.home.handle)
    return known if known is not None and known.state is tenant.home else wrap(tenant, tenant.home)


cpdef int check_stream_open(Stream stream) except -1:
    stream.tenant.context.check_open()
    return stream.state.refuse_closed() if gi_gate_is_shut(&stream.state.gate) else 0


cdef StreamState open_stream_state(TenantState tenant, stream):
    """As state_of_stream, for a caller that submits nothing yet."""
    state = state_of_stream(tenant, stream)
    tenant.context.check_open()
    if stream is not None:
        check_stream_open(stream)
    return state


def own_stream(TenantState tenant not None, stream):
    """Checks a `stream=` argument, and returns the driver's handle."""
    return <uintptr_t>open_stream_state(tenant, stream).handle


cpdef bint captured_elsewhere(Stream stream) except -1:
    """Whether another library is capturing it."""
    if stream.state.owned:
        return False
    with stream.tenant.context.guard():
        return stream.state.captured_elsewhere()


def mark_end(Stream stream not None):
    """Returns a Marker at the end of the work queued so far, or None if that is done."""
    with stream.tenant.context.guard():
        return stream.state.mark()


def retain_until_done(Stream stream not None, item):
    """Keeps `item` until the work queued so far is done, even if the stream is closed."""
    stream.tenant.resources.retain(item, (stream.state,))


def create_stream(TenantState tenant not None, int priority):
    with tenant.context.guard():
        tenant.resources.sweep()
        return wrap(tenant, tenant.streams.create(priority))


def borrow_stream(TenantState tenant not None, uintptr_t handle, provider):
    """Wraps a stream that another library owns, and keeps `provider` while it is needed."""
    cdef TenantContext context = tenant.context
    cdef CUcontext its_context = NULL
    cdef int priority = 0
    cdef CUresult status
    cdef Stream ours = created_stream(tenant, handle)
    if ours is not None:
        state_of_stream(tenant, ours)
        return ours
    with context.guard():
        tenant.resources.sweep()
        with nogil:
            status = context.api.cuStreamGetCtx(<CUstream>handle, &its_context)
        context.check(status, "cuStreamGetCtx")
        if its_context != context.ref.handle:
            raise UnsupportedError(
                f"{context.who} cannot adopt stream {handle:#x}: it is not in the primary context "
                f"of device {context.device.ordinal}")
        with nogil:
            status = context.api.cuStreamGetPriority(<CUstream>handle, &priority)
        context.check(status, "cuStreamGetPriority")
        if priority < context.priority_ceiling:
            raise UnsupportedError(
                f"{context.who} cannot adopt stream {handle:#x}: that has priority {priority}, "
                f"which is above its max_priority, {context.max_priority}")
        state = tenant.streams.add(<CUstream>handle, priority, False)
        state.provider = provider
        return wrap(tenant, state)


def create_event(TenantState tenant not None):
    cdef Event event = Event.__new__(Event)
    tenant.context.check_open()
    event.tenant = tenant
    return event


@cython.final
@cython.no_gc_clear
cdef class Stream:
    """A queue of a tenant's GPU work, which runs in order. Dropping it closes it."""

    def __dealloc__(self):
        if self.listed_as is not None:
            with cython.critical_section(created_guard):
                reference = created.get(self.listed_as)
                holder = None if reference is None else reference()
                if holder is None:  # Else the driver has reused the handle.
                    created.pop(self.listed_as, None)
        if self.state is not None and self.state is not self.tenant.home:
            if self.tenant.streams.give_up(self.state):
                self.tenant.resources.clean_up_later()

    @property
    def handle(self):
        """The driver's CUstream, as an integer. 0 is the default stream."""
        return <uintptr_t>self.state.handle

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.tenant.context.owner

    @property
    def priority(self):
        """The priority granted, as the driver's integer: lower is more urgent."""
        return self.state.priority

    @property
    def closed(self):
        """Whether it, or its tenant, has been closed."""
        return gi_gate_is_shut(&self.state.gate) or gi_gate_is_shut(&self.tenant.context.gate)

    def done(self):
        """Whether all the work queued so far has finished."""
        with self.tenant.guard("query a stream"):
            check_stream_open(self)
            if not self.state.idle():
                return False
            self.state.flush_idle()
            self.tenant.resources.sweep()
            return True

    def synchronize(self, timeout=None):
        """Waits for the work queued so far. Raises TimeoutError after `timeout` seconds."""
        cdef double deadline = deadline_after(timeout)
        cdef uint64_t begun = begin_wait(self.tenant.fence)
        with self.tenant.guard("wait for a stream"):
            check_stream_open(self)
            self.state.synchronize(deadline)
            self.tenant.resources.sweep()
        end_wait(self.tenant.fence, begun)

    def synchronize_async(self):
        """Returns a coroutine that ends when the work queued before this call has finished."""
        with self.tenant.guard("wait for a stream"):
            self.tenant.resources.sweep()
            self.state.refuse_if_captured()
            marker = self.state.record(False)
        return until_reached(self.tenant, marker)

    def record(self, event=None):
        """Marks the end of the work queued so far in `event`, or a new one, and returns it."""
        cdef Event target = (
            create_event(self.tenant) if event is None else own_event(self.tenant, event))
        with self.tenant.guard("record an event"):
            marker = self.state.record(True)
        with cython.critical_section(target):
            target.marker, marker = marker, target.marker
        return target

    def wait(self, event):
        """Makes later work on this stream wait for `event`.

        The host does not wait, unless another library is capturing this stream.
        """
        cdef Marker marker = recorded_in(own_event(self.tenant, event))
        with self.tenant.guard("wait for an event"):
            if not gi_gate_enter(&self.state.gate):
                self.state.refuse_closed()
            try:
                self.state.follow_marker(marker)
            finally:
                gi_gate_leave(&self.state.gate)

    def close(self):
        """Gives up the stream without waiting. Its queued work still runs."""
        cdef TenantContext context = self.tenant.context
        if context.closed or context.driver.forked:
            return
        if self.state is self.tenant.home:
            raise ValueError(f"this is the own stream of {context.who}, and closes with it")
        self.tenant.streams.give_up(self.state)
        try:
            with context.guard():
                self.tenant.resources.sweep()
        except (ClosedError, DeviceFaultError):
            pass  # what is left goes with the tenant

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.close()

    def __cuda_stream__(self):
        """The CUDA stream protocol: (0, handle)."""
        check_stream_open(self)
        if self.tenant.context.owns_context:
            raise UnsupportedError(
                f"{self.tenant.context.who} is CONTEXT_ISOLATED: its streams are not in the "
                "primary context, where other libraries work. Use a STREAM_ISOLATED tenant.")
        return 0, self.handle

    def __repr__(self):
        closed = ", closed" if self.closed else ""
        return (
            f"<Stream {self.handle:#x} of {self.tenant.context.who}, "
            f"priority {self.priority}{closed}>")


cdef Marker recorded_in(Event event):
    with cython.critical_section(event):
        return event.marker


@cython.final
@cython.no_gc_clear
cdef class Event:
    """A point in a stream's work. One that was never recorded counts as done."""

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.tenant.context.owner

    def done(self):
        """Whether the work before the event has finished."""
        cdef Marker marker = recorded_in(self)
        with self.tenant.guard("query an event"):
            return marker is None or marker.done()

    def synchronize(self, timeout=None):
        """Waits for the work before the event. Raises TimeoutError after `timeout` seconds."""
        cdef double deadline = deadline_after(timeout)
        cdef Marker marker = recorded_in(self)
        cdef uint64_t begun = begin_wait(self.tenant.fence)
        with self.tenant.guard("wait for an event"):
            if marker is not None:
                marker.synchronize(deadline)
            self.tenant.resources.sweep()
        end_wait(self.tenant.fence, begun)

    def synchronize_async(self):
        """Returns a coroutine that ends when the work before the event has finished."""
        self.tenant.captures.refuse("wait for an event")
        self.tenant.context.check_open()
        return until_reached(self.tenant, recorded_in(self))

    def elapsed_ms(self, end):
        """Waits for both events, and returns the GPU's milliseconds from this one to `end`."""
        cdef Marker first = recorded_in(self), second = recorded_in(own_event(self.tenant, end))
        cdef uint64_t begun = begin_wait(self.tenant.fence)
        with self.tenant.guard("time events"):
            if first is None or second is None:
                raise ValueError("both events must be recorded before they can be timed")
            milliseconds = first.milliseconds_until(second)
        end_wait(self.tenant.fence, begun)
        return milliseconds

    def __repr__(self):
        state = "never recorded" if self.marker is None else "recorded"
        return f"<Event of {self.tenant.context.who}, {state}>"


gi_forbid_new(Stream, "streams come from tenant.create_stream() and tenant.adopt_stream()")
gi_forbid_new(Event, "events come from stream.record() and tenant.create_event()")
