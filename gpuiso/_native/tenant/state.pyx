"""A tenant's parts, and the order in which they open and close."""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject, PyTypeObject, traverseproc, visitproc
from libc.math cimport INFINITY

from ..device.context cimport CLOSING
from ..device.driver cimport Device
from ..device.partition cimport SpareSms
from ..host.core cimport gi_add, gi_gate_is_drained, gi_gate_shut, gi_load, gi_usage
from ..host.errand cimport send_on_errand
from ..host.interpreter cimport reference_count
from ..host.locks cimport may_wait_for_calls
from ..host.threads cimport clock_now, deadline_after, pause, this_thread
from ..host.worker cimport defer
from ..memory.heap cimport Budget
from ..memory.room cimport set_memory_limit, shed_excess, with_room
from ..memory.segments cimport Segment
from ..streams.fence cimport RAISE_THE_WORD, begin_wait, end_wait
from .roster cimport Roster

from collections import deque
from functools import partial
from weakref import ref

from gpuiso._base import log
from gpuiso._base.options import check_priority, not_granted
from gpuiso._base.types import IsolationKind, Priority
from gpuiso.errors import ClosedError, DeviceFaultError, GpuIsoError, UnsupportedError

# What closing gets for work that it has cancelled, or, under a shorter timeout, for giving back.
cdef double SECONDS_TO_WIND_UP = 0.25


@cython.final
@cython.no_gc_clear
cdef class TenantState:
    """Buffers, kernels and streams hold this, never the Tenant, and its parts do not hold it.

    So if a tenant is never closed, this is finalized once nothing of the tenant's is left in use,
    and has the worker close it.
    """

    def __cinit__(self, Device device not None, Roster roster not None, options):
        self.options, self.roster = options, ref(roster)
        self.stage = CLOSED  # Until open(), there is nothing to close.
        self.closing_lock, self.limits_lock = Lock("closing"), Lock("limits")
        self.kept, self.borrowed, self.exported = {}, {}, ExportIndex()
        self.context = TenantContext(device, options.name)
        self.streams = StreamSet(self.context)
        self.resources = Resources(self.streams)
        self.captures, self.chains = Captures(self.resources), deque()
        self.kernels = KernelTable(self.context, options.max_kernels)
        self.throttle, self.turns = Throttle(self.context), self.streams.events.turns

    def open(self, Budget budget not None, SpareSms spare):
        """Makes the context, the stream and the heap. If it raises, call close()."""
        options = self.options
        self.stage = AWAITING_WORK
        if options.isolation is IsolationKind.CONTEXT_ISOLATED:
            with_room(self.context.device, None, 0, lambda: self.context.open_own(options.sm_count))
        else:
            self.context.open_primary(options.sm_count)
        self.context.limit_priority(options.max_priority)
        priority = self.driver_priority(None)
        if spare is not None and priority != self.context.greatest_priority:
            if options.isolation is not IsolationKind.STREAM_ISOLATED:
                raise not_granted(
                    self.context.who, f"{options.isolation} isolation",
                    "only a STREAM_ISOLATED tenant can be kept off the runtime's spare SMs")
            self.context.keep_off(spare)
        elif spare is not None and self.context.green != NULL:
            raise not_granted(
                self.context.who, f"{options.sm_count} SMs",
                "that share would keep it off the runtime's spare SMs. Leave sm_count out.")
        with self.context.guard():
            self.streams.open(None if options.isolation is IsolationKind.SHARED else priority)
            self.home = self.streams.home
            self.heap = Heap(self.streams, budget, options.reserve)
            self.orphans = Orphans(self.heap)
        self.apply_limits(options.limits())
        if options.fenced:
            self.open_fence()

    cdef int open_fence(self) except -1:
        cdef Segment reservation
        self.fence = Fence(self.resources)
        with self.context.guard():
            self.fence.open()
        if self.options.reserve and self.heap.segments.held:
            reservation, = self.heap.segments.held.values()
            self.fence.reserved_start = reservation.address
            self.fence.reserved_bytes = reservation.size
        return 0

    def set_limits(self, dict limits not None):
        """Changes all of them, or none. They have been checked."""
        self.captures.refuse("have its limits changed")
        with self.limits_lock:
            self.context.check_open()
            self.apply_limits(limits)

    cdef int apply_limits(self, dict limits) except -1:
        cdef Py_ssize_t in_flight
        if "memory_limit" in limits:  # First, since only this can be refused.
            set_memory_limit(self.heap, limits["memory_limit"])
        if "module_limit" in limits:
            self.resources.modules.set_limit(limits["module_limit"])
        if "pinned_limit" in limits:
            self.resources.pinned.set_limit(limits["pinned_limit"])
        if "max_in_flight" in limits:
            in_flight = limits["max_in_flight"] or 0
            gi_add(&self.hook_count, <int>(in_flight != 0) - <int>(self.throttle.limit != 0))
            self.throttle.limit = in_flight
        if "weight" in limits:
            self.set_weight(limits["weight"])
        vars(self.options).update(limits)
        if "memory_limit" in limits:
            shed_excess(self.heap)
        return 0

    cdef int set_weight(self, weight) except -1:
        cdef bint before = self.turns.weighted
        if before or weight is not None:
            with self.context.guard():
                self.turns.set_weight(weight)
                gi_add(&self.hook_count, WEIGHTED * (<int>self.turns.weighted - <int>before))
        return 0

    cdef ContextGuard guard(self, str action):
        """A context guard, for an action that a capture cannot record."""
        self.captures.refuse(action)
        return self.context.guard()

    @property
    def capturing(self):
        """Whether the calling thread's work is being captured."""
        return self.captures.current() is not None

    def outside_capture(self):
        """A `with` block in which this thread's work is not captured."""
        return self.captures.suspended()

    def driver_priority(self, priority):
        """Checks a `priority=` argument, and returns the driver's integer."""
        if priority is None and self.options.priority is None:
            return self.normal_priority()
        return self.context.allowed_priority(
            self.options.priority if priority is None else check_priority(priority))

    def normal_priority(self):
        """For a caller that has named none: NORMAL, or max_priority if that is lower."""
        return max(self.context.driver_priority(Priority.NORMAL), self.context.priority_ceiling)

    def synchronize(self, timeout):
        cdef double deadline = deadline_after(timeout)
        cdef uint64_t begun = begin_wait(self.fence)
        with self.guard("wait for its streams"):
            self.streams.synchronize(deadline)
            self.resources.sweep()
            self.resources.hand_over_dropped()
        end_wait(self.fence, begun)

    def cancel(self, timeout):
        cdef double deadline = deadline_after(timeout), start = clock_now()
        if self.stage == CLOSED or not self.context.closed:
            self.context.check_open()
        if self.fence is None:
            raise UnsupportedError(
                f"{self.context.who} cannot cancel its kernels: only those of a tenant with "
                "fenced=True look out for that")
        try:
            self.fence.cancel(deadline)
        except ClosedError:  # Another thread is closing it, and waits for the same work.
            while self.stage == AWAITING_WORK and may_wait_for_calls():
                self.meet_deadline(0)
                # That may be this thread, interrupted.
                if self.advance_closing() == FINISHED or self.stage != AWAITING_WORK:
                    break
                if clock_now() >= deadline:
                    raise TimeoutError(
                        f"{self.context.who} is closing, and still has work at the deadline"
                    ) from None
                pause(start)

    def raise_unreported_fault(self):
        """Closing does not."""
        if self.fence is not None and (error := self.fence.take_fault()) is not None:
            raise error

    cdef uint64_t fault_count(self) noexcept:
        return 0 if self.fence is None else self.fence.fault_count()

    def trim(self):
        with self.guard("trim its cache"):
            self.spare_flush = None
            self.resources.sweep()
            self.heap.trim()
            self.resources.sweep()
            self.resources.release_dropped()

    def gpu_seconds(self):
        """All that it has been billed, or None if it has never had a weight."""
        if not self.turns.ever_weighted:
            return None
        try:
            with self.context.guard():
                self.turns.settle()
        except GpuIsoError:  # It is closed, or the driver is unusable.
            pass
        return self.turns.seconds()

    def stats(self):
        from gpuiso._base.reports import TenantStats
        seconds = self.gpu_seconds() if self.turns.weighted else None
        cdef gi_usage usage = self.heap.usage()
        cdef bint in_use = not self.heap.closed
        return TenantStats(
            usage.in_use * in_use, usage.reserved, usage.peak, gi_load(&self.buffer_count) * in_use,
            len(self.kernels.kernels), gi_load(&self.context.launch_count),
            gi_load(&self.context.rejection_count),
            module_bytes=self.resources.modules.in_use * in_use,
            pinned_bytes=self.resources.pinned.in_use * in_use,
            kernel_faults=self.fault_count(), gpu_seconds=seconds)

    def close(self, timeout=None):
        """Admits no more calls, and finishes closing if this thread may wait for that."""
        cdef double deadline = deadline_after(timeout)
        cdef Errand closing = None
        if self.context.driver.forked:
            return
        self.shut()
        if this_thread().in_background:
            self.close_later(deadline)
            return
        try:
            if deadline < INFINITY and self.stage != CLOSED and may_wait_for_calls():
                closing = send_on_errand(partial(self._close_on_errand, deadline))
            if closing is not None:
                self.await_closing(closing, deadline)
                return
            if self.fence is not None and deadline < INFINITY and self.stage == AWAITING_WORK:
                self.fence.cancel_at(deadline)
            self.close_here(deadline)
        except GpuIsoError:
            raise
        except BaseException:  # An interrupt or the deadline, after which nobody may call again.
            self.close_later(deadline)
            raise

    def _close_on_errand(self, double deadline):
        self.close_here(deadline)

    cdef int close_here(self, double deadline) except -1:
        cdef double start = clock_now()
        cdef Progress progress
        while (progress := self.advance_closing()) != FINISHED:
            if progress == BEHIND_CALLS and not may_wait_for_calls():
                self.context.after_call = self.close
                self.context.after_call_thread = this_thread().id
                return self.close_later(deadline)
            if clock_now() >= deadline:
                self.meet_deadline(clock_now() - deadline)
            pause(start)
        return 0

    cdef int await_closing(self, Errand closing, double deadline) except -1:
        """It makes no driver call, so no stall can keep it beyond the deadline."""
        cdef double start = clock_now()
        cdef double limit = max(deadline, start + SECONDS_TO_WIND_UP)
        while not closing.finished():
            if self.fence is not None and self.stage == AWAITING_WORK and clock_now() >= deadline:
                self.fence.begin_cancel()
                limit = deadline + SECONDS_TO_WIND_UP
            if clock_now() >= limit:
                self.give_up_closing()
            pause(start)
        return 0

    cdef int close_later(self, double deadline) except -1:
        if self.fence is not None and deadline < INFINITY and self.stage == AWAITING_WORK:
            self.fence.cancel_at(deadline)
            defer(self._cancel_in_background, max(deadline - clock_now(), 0))
        return defer(self._close_in_background, 0)

    def _cancel_in_background(self):
        try:
            self.meet_deadline(0)
        except DeviceFaultError:
            return True
        return self.stage != AWAITING_WORK or self.fence.step != RAISE_THE_WORD

    cdef int meet_deadline(self, double overdue) except -1:
        """For a tenant that is closing: cancels its work, or gives up waiting for it."""
        if overdue > SECONDS_TO_WIND_UP or self.fence is None and self.stage == AWAITING_WORK:
            self.give_up_closing()
        if self.stage != AWAITING_WORK:
            return 0
        self.fence.begin_cancel()
        if self.fence.step == RAISE_THE_WORD and self.closing_lock.try_acquire():
            try:
                if self.stage == AWAITING_WORK:
                    with self.context.guard(CLOSING):
                        self.fence.raise_word()
            finally:
                self.closing_lock.release()
        return 0

    cdef int give_up_closing(self) except -1:
        left = "has unfinished work" if self.stage == AWAITING_WORK else "is giving its memory back"
        raise TimeoutError(f"{self.context.who} {left} at the deadline; it closes when that ends")

    def __del__(self):
        if self.stage != CLOSED and self.context is not None and not self.context.driver.forked:
            defer(self._close_in_background, 0)

    def _close_in_background(self):
        if self.shut():
            log.info("closing %s, which was dropped while open", self.context.who)
        try:
            return self.advance_closing() == FINISHED
        except UnsupportedError:  # Another library is capturing a stream that it must wait for.
            return False

    cdef bint shut(self) except -1:
        """True for the one caller that shut the gate."""
        if self.heap is not None and self.stage != CLOSED:
            self.heap.note_closing(self._close_in_background)
        cdef bint first = gi_gate_shut(&self.context.gate)
        self.turns.forfeit(True)
        return first

    cdef Progress advance_closing(self) except FAILED:
        """Closes as far as it can without waiting. Any thread may take the next step."""
        cdef Progress progress = FINISHED
        try:
            progress = self.close_parts()
        finally:
            # After a failure too, so that nobody waits for memory that is not coming.
            if (progress == FINISHED and self.heap is not None
                    and self.heap.closing_step == self._close_in_background):
                self.heap.closing_step = None
        return progress

    cdef Progress close_parts(self) except FAILED:
        cdef TenantContext context = self.context
        cdef Roster roster
        if self.stage == CLOSED:
            return FINISHED
        if not gi_gate_is_drained(&context.gate) or not self.closing_lock.try_acquire():
            return BEHIND_CALLS
        try:
            if self.stage == CLOSED:
                return FINISHED
            if self.stage < RELEASING_CONTEXT and context.ref.handle != NULL:
                with context.guard(CLOSING):
                    if not self.release_parts():
                        return BEHIND_WORK
            context.close()
            roster = self.roster()
            if roster is not None:
                roster.remove(
                    context, self.fault_count(),
                    self.turns.seconds() if self.turns.ever_weighted else None)
            self.stage = CLOSED
        finally:
            self.closing_lock.release()
        if self.heap is not None:
            if self.heap.unexported():  # An export ended while this was under way.
                self.orphans.release_later()
            log.info(
                "closed %s (id %d) after %d launches", context.who, context.owner,
                gi_load(&context.launch_count))
        return FINISHED

    cdef bint release_parts(self) except -1:
        """False if the device has work to finish first."""
        if self.stage == AWAITING_WORK:
            self.captures.close()
            if not (self.streams.finish() and (self.fence is None or self.fence.close())):
                return False
            self.stage = RELEASING_MEMORY
        if self.stage == RELEASING_MEMORY:
            if not self.turns.close():
                return False
            self.kernels.close()
            self.kept.clear()
            self.borrowed.clear()
            if self.heap is not None:
                if self.heap.segments.held and not self.heap.segments.stream.owned:
                    self.move_off_the_default_stream()
                if not self.heap.close():
                    return False
            self.stage = RELEASING_STREAMS
        self.resources.close()
        self.streams.close()
        self.stage = RELEASING_CONTEXT
        return True

    cdef int move_off_the_default_stream(self) except -1:
        """There the zeroing would queue behind others' work."""
        try:
            self.heap.segments.stream = self.streams.create(0)
        except DeviceFaultError:
            pass  # Nothing can be zeroed any more.
        return 0

    cdef int end_export(self, key) except -1:
        del self.heap.exports[key]
        if self.stage == CLOSED and not self.context.driver.forked:
            self.orphans.release_later()
        return 0


# Buffers stay out of the collector's sight, which makes them cheaper. So it cannot see the cycle
# through a kept one, and would never find the tenant dropped. A kept buffer that nothing else holds
# is a part of this object, and its reference back is reported here.
cdef traverseproc traverse_as_cython_does = (<PyTypeObject*>TenantState).tp_traverse


cdef int traverse_with_kept(PyObject* state, visitproc visit, void* argument) except -1:
    cdef PyObject* kept = <PyObject*>(<TenantState>state).kept
    cdef PyObject* buffer
    cdef Py_ssize_t position = 0
    cdef int result = traverse_as_cython_does(state, visit, argument)
    if kept == NULL or kept == <PyObject*>None:
        return result
    while result == 0 and PyDict_Next(<dict>kept, &position, NULL, &buffer):
        if reference_count(buffer) == 1:
            result = visit(state, argument)
    return result


(<PyTypeObject*>TenantState).tp_traverse = <traverseproc>traverse_with_kept
