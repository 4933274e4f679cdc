"""Whose cache goes back to the driver when a request falls short, and how long it waits for that.

Only heaps under the same bound give way: the tenant's own first, then idle neighbours, then busy
ones, and none at all if they could not make up the shortfall together. Each turn does what needs no
waiting. Between turns the caller holds no lock and is inside no tenant.

The driver may stall a free behind any kernel of the context. So the donor's freer makes those
calls, and the request stays free to answer Ctrl-C, or to go on.
"""

cimport cython

from ..host.core cimport GI_NO_LIMIT, GI_SLAB_BYTES, gi_gate_is_shut, gi_load, gi_now, gi_usage
from ..host.locks cimport may_wait_for_calls
from ..host.threads cimport clock_now, pause, this_thread
from ..host.worker cimport defer
from ..streams.resources cimport Resources
from .heap cimport DEVICE_MEMORY, RUNTIME_LIMIT, TENANT_LIMIT
from .segments cimport Segment

from gpuiso.errors import ClosedError, DeviceFaultError, UnsupportedError

# A donor's segments are zeroed behind its queued work. If that takes this long, another is asked.
cdef double SECONDS_FOR_A_DONOR = 0.02
# A segment counts against no limit once its free has been stalled in the driver for this long.
cdef double SECONDS_FOR_A_FREE = 0.05


cdef bint end_finished_shares(DeviceMemory device_memory) except -1:
    """It waits for no borrower's work. True if one of them let go of anything."""
    cdef Resources borrower
    cdef list finished = []
    for reference in list(device_memory.borrowers.values()):
        borrower = reference()
        if borrower is not None and not borrower.retained.is_empty():
            try:
                with borrower.context.guard():
                    borrower.retained.collect(finished, True)
            except (ClosedError, DeviceFaultError):
                pass
    return len(finished) != 0


@cython.final
cdef class Eviction:
    """Serves one request, over all its attempts. Call finish() at the end."""

    def __cinit__(self, DeviceMemory device_memory not None, Heap heap):
        self.device_memory, self.heap, self.start = device_memory, heap, clock_now()
        self.drawn_on, self.out_of_reach = set(), set()
        self.patient = may_wait_for_calls() and not this_thread().in_background

    cdef void begin_attempt(self) noexcept:
        self.released = gi_load(&self.device_memory.released)

    cdef uint64_t released_since(self) noexcept:
        """Rounded up as an offer is."""
        cdef uint64_t nbytes = gi_load(&self.device_memory.released) - self.released
        return nbytes + GI_SLAB_BYTES if nbytes else 0

    cdef list donors(self):
        cdef list donors = [] if self.heap is None else [self.heap]
        cdef Heap other
        if self.shortfall.bound == TENANT_LIMIT:
            return donors
        for reference in list(self.device_memory.heaps.values()):
            other = reference()
            if other is None or other is self.heap or other in self.out_of_reach:
                continue
            if self.shortfall.bound == RUNTIME_LIMIT and other.budget is not self.heap.budget:
                continue
            if not gi_gate_is_shut(&other.context.gate) or (
                    self.patient and other.closing_step is not None):
                donors.append(other)
        return donors

    cdef gi_cache offer_of(self, Heap donor) except *:
        """A reservation gives way to its own tenant, to join its pieces, or to a lowered limit."""
        cdef gi_cache cache = donor.cache()
        cdef gi_usage usage
        cdef uint64_t kept
        cdef Segment segment
        if donor.pending.is_empty() and not self.patient:
            cache.rounded -= cache.draining  # The interrupted call may have those blocks in hand.
            cache.draining = 0
        if self.shortfall.bound == TENANT_LIMIT:
            cache.rounded = cache.idle + cache.draining + cache.leaving
        if self.shortfall.bound == DEVICE_MEMORY and donor.segments.leaving:
            for segment in list(donor.segments.leaving):
                if segment.off_the_books:
                    cache.leaving += segment.size
                    cache.rounded += segment.size
        if (donor.prepaid and self.shortfall.bound != TENANT_LIMIT
                and not gi_gate_is_shut(&donor.context.gate)):
            if not donor.over_limit:
                cache.idle = cache.draining = 0
            # It will take back what its limit entitles it to.
            usage = donor.usage()
            kept = usage.reserved - usage.leaving - cache.idle - cache.draining
            cache.rounded = cache.idle + cache.draining + cache.leaving
            if donor is not self.heap:
                cache.rounded -= min(cache.rounded, usage.ceiling - min(usage.ceiling, kept))
        return cache

    cdef uint64_t draw_on(self, Heap donor, uint64_t nbytes, bint only_if_idle) except? 0:
        """Takes a donor's freed memory a step further, evicting up to `nbytes` more."""
        cdef uint64_t evicted = 0
        if donor in self.out_of_reach:
            return 0
        self.drawn_on.add(donor)
        try:
            with donor.context.guard():
                if nbytes and only_if_idle and not donor.segments.stream.idle():
                    return 0
                if not donor.segments.lock.try_acquire():
                    if self.patient:
                        return 0  # until the next turn
                    donor.segments.lock.acquire()  # It raises if the holder was interrupted.
                try:
                    evicted = donor.evict_locked(nbytes, True, donor is not self.heap)
                finally:
                    donor.segments.lock.release()
                if not nbytes:
                    donor.pending.mark_all()
                    if donor is not self.heap:
                        donor.collect(True)
                    self.have_freed(donor)
        except (ClosedError, UnsupportedError) as error:
            if donor is self.heap:
                raise
            if isinstance(error, UnsupportedError):  # Another library is capturing its stream.
                self.out_of_reach.add(donor)
        return evicted

    cdef int have_freed(self, Heap donor) except -1:
        cdef Segment segment
        cdef bint ready = False
        for segment in list(donor.segments.leaving):
            if not segment.freeing_since:
                ready = ready or donor.segments.is_zeroed(segment)
            elif gi_now() > segment.freeing_since + SECONDS_FOR_A_FREE:
                donor.write_off(segment)
        # In a context of its own, a tenant can be stalled only by itself.
        if ready and not (
                self.patient and not (donor is self.heap and donor.context.owns_context)
                and donor.free_in_background()):
            donor.free_zeroed()
        return 0

    cdef bint take_turn(self) except -1:
        """False if the caches cannot make up the shortfall."""
        cdef uint64_t needed = max(self.shortfall.nbytes, self.least_taken), wanted = needed
        cdef uint64_t offered = 0, leaving = 0, part
        cdef list givers = []
        cdef gi_cache cache
        cdef Heap donor
        for donor in self.donors():
            cache = self.offer_of(donor)
            if cache.idle or cache.draining or cache.leaving:
                offered += cache.rounded
                leaving += cache.leaving
                givers.append(donor)
        if offered < self.shortfall.nbytes:
            # What went back while the heaps were being asked is in no offer.
            return offered + self.released_since() >= self.shortfall.nbytes
        if clock_now() < self.widen_at or not self.widen_at:
            wanted -= min(wanted, leaving)
        if wanted or not self.widen_at:
            self.widen_at = clock_now() + SECONDS_FOR_A_DONOR
        for only_if_idle in (True, False):
            for donor in givers:
                if not wanted:
                    break
                cache = self.offer_of(donor)
                part = min(wanted, needed - min(needed, cache.leaving))
                if donor.prepaid and not donor.over_limit:
                    part = GI_NO_LIMIT if cache.largest_idle < part <= cache.idle else 0
                if part and cache.idle:
                    part = self.draw_on(donor, part, only_if_idle and donor is not self.heap)
                    wanted -= min(wanted, part)
        for donor in givers:
            cache = self.offer_of(donor)
            if (step := donor.closing_step) is not None:
                defer(step, 0)  # Whoever is closing it may be the call that this one interrupted.
            elif cache.leaving or cache.draining:
                self.draw_on(donor, 0, False)
        return True

    cdef bint await_relief(self) except -1:
        """Waits until another attempt may succeed. False if no cache can bring that about."""
        while True:
            if self.heap is not None and not self.heap.pending.is_empty():
                with self.heap.context.guard():
                    if self.heap.collect(True):
                        return True
            if not self.take_turn():
                return end_finished_shares(self.device_memory)
            pause(self.start)
            if self.heap is not None:
                self.heap.context.check_open()
            # The books are cheap to ask again. The driver may stall in an allocation that fails.
            if self.shortfall.bound != DEVICE_MEMORY or self.released_since():
                return True

    cdef int finish(self) except -1:
        """Leaves to the worker what is still on its way."""
        for donor in self.drawn_on:
            (<Heap>donor).settle_later()
        return 0
