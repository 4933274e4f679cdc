"""Gives back the segments that exports and shares kept beyond their tenant's closing."""

cimport cython

from ..device.context cimport CLOSING
from ..host.worker cimport defer
from ..streams.events cimport EventPool
from ..streams.stream_state cimport new_stream_state
from .segments cimport Segments

from gpuiso.errors import DeviceFaultError, UnsupportedError


@cython.final
@cython.no_gc_clear
cdef class Orphans:
    """The tenant's streams and events are gone, so this has its own. Only the worker uses it."""

    def __cinit__(self, Heap heap not None):
        self.heap = heap

    cdef int release_later(self) except -1:
        self.heap.closing_step = self.release
        return defer(self.release, 0)

    def release(self):
        """A step for the worker."""
        cdef bint unfinished = False
        try:
            with self.heap.context.guard(CLOSING):
                try:
                    unfinished = not self.advance()
                except DeviceFaultError:  # The driver frees nothing any more; the books still can.
                    self.heap.release(self.heap.unexported())
            return not unfinished
        except UnsupportedError:  # Another library is capturing.
            return False
        finally:
            self.heap.closing_step = self.release if unfinished else None

    cdef bint advance(self) except -1:
        cdef Heap heap = self.heap
        cdef Segments segments = heap.segments
        while self.batch or segments.leaving or heap.unexported():
            if self.default is None:
                self.default = new_stream_state(EventPool(heap.context), NULL, 0, False)
            if not (self.batch or segments.leaving):
                batch = heap.unexported()
                # The default stream also waits for consumers' blocking streams.
                self.consumers_done = self.default.mark()
                self.batch = batch
            if self.consumers_done is not None and not self.consumers_done.reached():
                return False
            if segments.stream.sealed:
                segments.stream = new_stream_state(
                    self.default.events, heap.context.create_stream(0), 0, True)
            batch, self.batch = self.batch or [], None
            if not heap.release(batch):
                return False
        if self.default is not None:
            segments.stream.destroy()
            self.default.events.close()
            self.default = self.consumers_done = None
        return True
