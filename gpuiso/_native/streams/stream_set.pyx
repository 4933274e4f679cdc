"""All of a tenant's streams. Everything here but give_up() needs a context guard."""

cimport cython

from ..host.core cimport gi_gate_is_drained, gi_gate_shut
from .backlog cimport drain
from .events cimport Marker
from .stream_state cimport new_stream_state

from collections import deque

from gpuiso.errors import DeviceFaultError, UnsupportedError


cdef bint all_done(list markers) except -1:
    """Removes the markers that have been reached, up to the first that has not."""
    while markers:
        if markers[-1] is not None and not (<Marker>markers[-1]).done():
            return False
        markers.pop()
    return True


@cython.final
@cython.no_gc_clear
cdef class StreamSet:
    def __cinit__(self, TenantContext context not None):
        self.context, self.events = context, EventPool(context)
        self.members, self.unsealed, self.draining = {}, deque(), Backlog()
        self.timings = set()

    cdef int open(self, priority) except -1:
        """Makes the tenant's own stream; with no priority, that is the default stream."""
        self.context.unrecorded_event = self.events.create(False)
        self.home = self.add(NULL, 0, False) if priority is None else self.create(priority)
        return 0

    cdef StreamState add(self, CUstream handle, int priority, bint owned):
        stream = new_stream_state(self.events, handle, priority, owned)
        self.members[stream] = None
        for start in list(self.timings):
            (<Marker>start).hold_back(handle)
        return stream

    cdef StreamState create(self, int priority):
        return self.add(self.context.create_stream(priority), priority, True)

    cdef StreamState default_for_exports(self):
        if self.home.handle == NULL:
            return self.home
        with cython.critical_section(self):
            if self.dlpack_default is not None:
                return self.dlpack_default
        stream = new_stream_state(self.events, NULL, 0, False)
        twin = new_stream_state(self.events, NULL, 0, False)
        with cython.critical_section(self):
            if self.dlpack_default is None:
                self.dlpack_default, self.interface_default = stream, twin
            return self.dlpack_default

    cdef StreamState find(self, uintptr_t handle):
        """The member that has this handle now, or None."""
        cdef StreamState stream
        for stream in list(self.members):
            if <uintptr_t>stream.handle == handle and not stream.sealed:
                return stream
        return None

    cdef bint give_up(self, StreamState stream) except -1:
        """Closes a stream, if it was open. A later sweep gives it back to the driver."""
        if not gi_gate_shut(&stream.gate):
            return False
        self.unsealed.append(stream)
        return True

    cdef int sweep(self) except -1:
        """Seals closed streams, and forgets those whose work is done. It never waits for work."""
        cdef StreamState stream
        cdef list closed, finished
        if self.unsealed:
            closed = drain(self.unsealed)
            try:
                for stream in closed:
                    try:
                        if not (gi_gate_is_drained(&stream.gate) and stream.may_mark()):
                            continue
                        stream.seal()
                    except UnsupportedError:  # Another library is capturing it.
                        continue
                    if stream.last is None:
                        self.forget(stream)
                    else:
                        self.draining.add(stream, (stream,))
            finally:
                self.unsealed.extend([stream for stream in closed if not stream.sealed])
        if not self.draining.is_empty():
            finished = []
            try:
                self.draining.collect(finished)
            finally:
                for stream in finished:
                    self.forget(stream)
        return 0

    cdef int forget(self, StreamState stream) except -1:
        self.members.pop(stream, None)
        stream.provider = None
        return 0

    cdef bint is_draining(self) except -1:
        """Whether a later sweep on this thread will have something to do."""
        if self.unsealed:
            for stream in self.unsealed.copy():
                if not (<StreamState>stream).off_limits():
                    return True
        return not self.draining.is_empty()

    cdef list mark_all(self):
        """Returns a marker for each busy stream. If there is none, kernels' text is let out."""
        markers = [(<StreamState>stream).mark() for stream in list(self.members)]
        if not any(markers):
            self.home.flush_idle()
        return markers

    cdef int synchronize(self, double deadline) except -1:
        for marker in self.mark_all():
            if marker is not None:
                (<Marker>marker).synchronize(deadline)
        return 0

    cdef bint finish(self) except -1:
        """For closing: whether all the tenant's work is done, and all work on what it exported."""
        try:
            if self.last_markers is None:
                for stream in list(self.members):
                    # Others may never let a borrowed stream fall idle, so that needs its marker.
                    if (<StreamState>stream).owned and not (<StreamState>stream).may_mark():
                        return False
                self.last_markers = [] if self.home is None else self.mark_all()
            if not all_done(self.last_markers):
                return False
            self.events.work_finished = True
            if self.export_markers is None:
                self.export_markers = [self.dlpack_default and self.dlpack_default.mark()]
            return all_done(self.export_markers)
        except DeviceFaultError:
            self.context.flush_after_fault()
            self.events.work_finished = True
            return True

    cdef int close(self) except -1:
        """Destroys every stream and event."""
        cdef StreamState stream
        self.draining.close()
        for stream in list(self.members):
            gi_gate_shut(&stream.gate)
            stream.destroy()
            self.forget(stream)
        self.unsealed.clear()
        self.context.unrecorded_event = NULL
        return self.events.close()
