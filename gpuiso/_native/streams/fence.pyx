"""The host's side of a tenant's fence: it takes its kernels' reports, and cancels them.

The mailbox is in pinned host memory, so that neither needs the driver. A kernel writes there only
when it faults, and reads there now and then in a loop. At its start it reads a copy on the device.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY

from ..device cimport cuda
from ..device.cuda cimport CUresult
from ..host.core cimport gi_add, gi_gate_is_drained, gi_gate_reopen, gi_gate_shut
from ..host.threads cimport clock_now, pause, refuse_reentry, this_thread
from ..host.worker cimport defer
from .resources cimport DEVICE_MEMORY, PINNED_PAGES
from .stream_state cimport new_stream_state

import mmap
from functools import partial
from weakref import ref

from gpuiso._base import log
from gpuiso._native.host.worker import background_worker
from gpuiso.errors import (
    ClosedError, DeviceFaultError, GpuIsoError, KernelCancelledError, UnsupportedError)


cdef extern from "<stdatomic.h>":
    const int memory_order_release
    void atomic_thread_fence(int order)

cdef Py_ssize_t FEWEST_TO_PRUNE = 64
cdef object alarm = background_worker()  # It never calls the driver.


def begin_cancel_of(reference):
    if (fence := reference()) is not None:
        (<Fence>fence).begin_cancel()
    return True


@cython.final
@cython.no_gc_clear
cdef class Fence:
    def __cinit__(self, Resources resources not None):
        cdef Py_buffer view
        self.context, self.resources = resources.context, resources
        self.suspects, self.leases, self.prune_at = {}, [], FEWEST_TO_PRUNE
        self.lock = Lock("cancel")
        self.mapping = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS)
        PyObject_GetBuffer(self.mapping, &view, PyBUF_WRITABLE)
        self.mailbox = <Mailbox*>view.buf
        PyBuffer_Release(&view)

    cdef int open(self) except -1:
        """Under a context guard."""
        cdef TenantContext context = self.context
        cdef void* page = <void*>self.mailbox
        cdef size_t page_bytes = mmap.PAGESIZE
        cdef CUresult status
        cdef Lease lease
        with nogil:
            status = context.api.cuMemHostRegister(
                page, page_bytes, cuda.CU_MEMHOSTREGISTER_DEVICEMAP)
        context.check(status, "cuMemHostRegister")
        self.leases.append(self.resources.lease(PINNED_PAGES, page, self.mapping))
        with nogil:
            status = context.api.cuMemHostGetDevicePointer(&self.mailbox_on_device, page, 0)
        context.check(status, "cuMemHostGetDevicePointer")
        with nogil:
            status = context.api.cuMemAlloc(&self.cancel_word, sizeof(uint64_t))
        context.check(status, "cuMemAlloc")
        lease = self.resources.lease(DEVICE_MEMORY, <void*>self.cancel_word, None)
        self.leases.append(lease)
        self.stream = new_stream_state(
            self.resources.streams.events, context.create_stream(context.greatest_priority),
            context.greatest_priority, True)
        self.lower_word()
        return self.stream.wait(INFINITY)

    # Reports.

    cdef uint32_t register(self, suspect, Lease module) except 0:
        """Returns the tag by which its launches name it."""
        cdef uint32_t tag = gi_add(&self.last_tag, 1) % 0xFFFFFFFFU + 1
        if len(self.suspects) >= self.prune_at:
            entries = self.suspects.copy().items()
            gone = [each for each, entry in entries if entry[1] not in self.resources.live]
            # An unloaded module's kernels have all ended, but one may have left a report.
            reported = self.mailbox.fault >> 32
            for each in gone:
                if each != reported:
                    self.suspects.pop(each, None)
            self.prune_at = max(FEWEST_TO_PRUNE, 2 * len(self.suspects))
        self.suspects[tag] = suspect, module.resource
        return tag

    cdef uint64_t fault_count(self) noexcept:
        with cython.critical_section(self):
            return gi_load(&self.reported) + (self.mailbox.fault != 0)

    cdef object take_fault(self):
        """Returns the error for the fault that is waiting, to one caller; else None."""
        cdef uint64_t fault = self.mailbox.fault
        if fault == 0:
            return None
        entry = self.suspects.get(fault >> 32)
        with cython.critical_section(self):
            if self.mailbox.fault != fault:
                return None
            self.mailbox.fault, self.has_faulty_grids = 0, True
            gi_add(&self.reported, 1)
        return entry[0].error(fault & 0xFFFFFFFFU)

    cdef void forget_faulty_grids(self) noexcept:
        """A later grid may have the same id: a graph's replay perhaps, or one 2**31 launches on."""
        cdef int i
        self.has_faulty_grids = False
        for i in range(GRID_ENTRIES):
            self.mailbox.grids[i].faulty_grid = 0

    cdef int forget_grids_if_idle(self) except -1:
        """Until then, their other threads may have yet to see that they must stop."""
        cdef uint64_t launched = gi_load(&self.context.launch_count)
        try:
            with self.context.guard():
                for stream in list(self.resources.streams.members):
                    if (<StreamState>stream).off_limits() or not (<StreamState>stream).idle():
                        return 0
        except (ClosedError, UnsupportedError):
            return 0
        if gi_load(&self.context.launch_count) == launched:
            self.forget_faulty_grids()
        return 0

    cpdef int report(self, uint64_t cancels_before) except -1:
        """Ends a wait: raises if its work was cancelled, or if a kernel has faulted."""
        self.refuse_if_cancelled(cancels_before)
        if self.has_faulty_grids or self.mailbox.fault:
            self.forget_grids_if_idle()
        if (error := self.take_fault()) is not None:
            raise error
        return 0

    cdef int refuse_if_cancelled(self, uint64_t cancels_before) except -1:
        if cancels_before == gi_load(&self.cancels) and not cancels_before & 1:
            return 0
        try:
            self.await_cancel()  # So that the caller's next wait is an ordinary one.
        except GpuIsoError:
            pass
        raise KernelCancelledError(
            f"{self.context.who} had its kernels cancelled while this call waited for them, so "
            "what they were to write is incomplete")

    # Cancelling.

    cdef uint64_t begin_cancel(self) noexcept:
        """Needs no guard and no lock. Returns what `cancels` is until this cancel ends."""
        cdef int i
        with cython.critical_section(self):
            if not gi_load(&self.cancels) & 1:
                gi_add(&self.cancels, 1)
                gi_gate_shut(&self.launches)
                self.step = RAISE_THE_WORD
                self.mailbox.report_to = self.cancel_word
                atomic_thread_fence(memory_order_release)
                for i in range(GRID_ENTRIES):
                    self.mailbox.grids[i].cancelling = 1
                self.resources.streams.events.turns.forfeit(False)
            return gi_load(&self.cancels)

    cdef int cancel_at(self, double deadline) except -1:
        """For a tenant that is closing, whose caller may be stuck in the driver by then."""
        try:
            alarm.submit(partial(begin_cancel_of, ref(self)), max(deadline - clock_now(), 0))
        except RuntimeError:  # No thread can be started now.
            pass
        return 0

    cdef int cancel(self, double deadline) except -1:
        cdef uint64_t during
        cdef double start = clock_now()
        gi_add(&self.cancellers, 1)
        during = self.begin_cancel()
        try:
            with self.context.guard():
                while not self.advance() and gi_load(&self.cancels) == during:
                    if self.lock.held_here():
                        raise refuse_reentry("a cancel")
                    if clock_now() >= deadline and self.step == AWAIT_THE_WORK and self.markers:
                        raise TimeoutError(
                            f"{self.context.who} still has work at the deadline. It is cancelled, "
                            "but may be queued behind other work or stuck at a barrier, and the "
                            "tenant launches nothing until it has ended")
                    self.context.check_open()
                    pause(start)
        finally:
            gi_add(&self.cancellers, -1)
            if gi_load(&self.cancels) == during:
                defer(self._advance_in_background, 0)
        return 0

    cdef int copy_word(self) except -1:
        cdef CUresult status
        with nogil:
            status = self.context.api.cuMemcpyHtoDAsync(
                self.cancel_word, <void*>&self.mailbox.grids[0].cancelling, sizeof(uint32_t),
                self.stream.handle)
        return self.context.check(status, "cuMemcpyHtoDAsync")

    cdef int lower_word(self) except -1:
        """No kernel may be running."""
        cdef int i
        self.forget_faulty_grids()
        for i in range(GRID_ENTRIES):
            self.mailbox.grids[i].cancelling = 0
        self.mailbox.report_to = self.mailbox_on_device + sizeof(uint64_t)  # of `fault`
        return self.copy_word()

    cdef int raise_word(self) except -1:
        """With the lock, or with the tenant's closing lock."""
        if self.step == RAISE_THE_WORD:
            self.copy_word()
            self.step = MARK_THE_WORK
        return 0

    cdef bint advance(self) except -1:
        """Takes a cancel as far as it goes without waiting. True if there is none any more."""
        cdef StreamState stream
        if not self.lock.try_acquire():
            return False
        try:
            self.raise_word()
            if self.step == MARK_THE_WORK and gi_gate_is_drained(&self.launches):
                streams = list(self.resources.streams.members)
                for stream in streams:
                    if not stream.may_mark():
                        return False
                markers = [(<StreamState>each).mark() for each in streams]
                self.markers, self.step = list(filter(None, markers)), AWAIT_THE_WORK
            if self.step == AWAIT_THE_WORK:
                while self.markers and (<Marker>self.markers[-1]).reached():
                    self.markers.pop()
                if not self.markers and not self.context.closed:
                    self.lower_word()
                    self.copied, self.step = self.stream.mark(), AWAIT_THE_WORD
            if self.step == AWAIT_THE_WORD and (self.copied is None or self.copied.reached()):
                with cython.critical_section(self):
                    self.step = NOTHING
                    gi_add(&self.cancels, 1)
                    gi_gate_reopen(&self.launches)
            return self.step == NOTHING
        finally:
            self.lock.release()

    def _advance_in_background(self):
        try:
            with self.context.guard():
                # What an adopted stream holds up is left to the tenant's next launch or wait.
                return self.advance() or self.step == MARK_THE_WORK and any([
                    (<StreamState>each).off_limits()
                    for each in list(self.resources.streams.members)])
        except (ClosedError, DeviceFaultError):
            return True
        except UnsupportedError:  # Another library is capturing.
            return False

    cdef int await_cancel(self) except -1:
        """Helps a cancel to its end, unless its caller has given up on work that goes on."""
        cdef double start = clock_now()
        if not gi_load(&self.cancels) & 1 or this_thread().in_background:
            return 0
        with self.context.guard():
            while not (self.advance() or self.lock.held_here()):
                if self.step == AWAIT_THE_WORK and self.markers and not gi_load(&self.cancellers):
                    break
                self.context.check_open()
                pause(start)
        return 0

    cdef bint close(self) except -1:
        """Once the tenant's work is done. False while a copy of its own is not."""
        try:
            if self.stream is not None and not self.stream.idle():
                return False
        except DeviceFaultError:
            pass
        if self.stream is not None:
            self.stream.destroy()
        self.markers = self.copied = None
        if self.mailbox.fault and not gi_load(&self.context.driver.failure):
            fault = self.mailbox.fault
            log.info("never reported: %s", self.suspects[fault >> 32][0].error(fault & 0xFFFFFFFFU))
        return True
