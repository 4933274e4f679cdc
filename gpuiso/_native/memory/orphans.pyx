"""Gives back the segments that DLPack consumers kept beyond their tenant's closing."""

cimport cython

from ..device.context cimport CLOSING
from ..streams.events cimport EventPool
from ..streams.stream_state cimport new_stream_state

from gpuiso.errors import DeviceFaultError, UnsupportedError


@cython.final
@cython.no_gc_clear
cdef class Orphans:
    """The tenant's streams and events are gone, so this has its own. Only the worker uses it."""

    def __cinit__(self, Heap heap not None):
        self.heap = heap

    def release(self):
        """A step for the worker."""
        try:
            with self.heap.context.guard(CLOSING):
                return self.advance()
        except UnsupportedError:  # Another library is capturing.
            return False
        except DeviceFaultError:  # The driver frees nothing any more.
            return True

    cdef bint advance(self) except -1:
        cdef Heap heap = self.heap
        while self.batch or heap.leaving or heap.unexported():
            if self.default is None:
                self.default = new_stream_state(EventPool(heap.context), NULL, 0, False)
            if not (self.batch or heap.leaving):
                batch = heap.unexported()
                # The default stream also waits for consumers' blocking streams.
                self.consumers_done = self.default.mark()
                self.batch = batch
            if self.consumers_done is not None and not self.consumers_done.reached():
                return False
            if heap.stream.sealed:
                heap.stream = new_stream_state(
                    self.default.events, heap.context.create_stream(0), 0, True)
            batch, self.batch = self.batch or [], None
            if not heap.release(batch):
                return False
        if self.default is not None:
            heap.stream.destroy()
            self.default.events.close()
            self.default = self.consumers_done = None
        return True
