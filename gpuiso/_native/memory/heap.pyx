"""A tenant's device memory: keeps its books, which are in C, in step with its segments.

A cached block may still be in use by work queued on the tenant's own stream, and by no other:
whoever gets it next starts behind that work. What to do when the cache cannot serve is in room.pyx.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..host cimport core
from ..host.core cimport GI_NO_LIMIT, gi_add, gi_gate_is_shut, gi_load, unlikely
from ..host.threads cimport clock_now, pause, this_thread
from ..host.worker cimport defer
from ..streams.stream_set cimport StreamSet

from weakref import ref

from gpuiso._native.host.worker import background_worker
from gpuiso.errors import ClosedError, DeviceFaultError, GpuIsoError, UnsupportedError

cdef dict device_memories = {}  # Device -> DeviceMemory


@cython.final
cdef class Budget:
    """The quota that a runtime's tenants share."""

    def __cinit__(self, limit):
        self.core.limit = GI_NO_LIMIT if limit is None else limit

    def usage(self):
        """Returns the bytes in use, the bytes held from the driver, and the peak in use."""
        return gi_load(&self.core.in_use), gi_load(&self.core.reserved), gi_load(&self.core.peak)


@cython.final
cdef class DeviceMemory:
    """What the heaps on a device know of each other, whichever runtime they are in."""

    def __cinit__(self):
        self.addresses, self.heaps, self.refilling, self.borrowers = AddressMap(), {}, {}, {}


cdef DeviceMemory memory_of(Device device):
    return device_memories.setdefault(device, DeviceMemory())


@cython.final
@cython.no_gc_clear
cdef class Heap:
    """Its limit starts at 0."""

    def __cinit__(self, StreamSet streams not None, Budget budget not None, bint prepaid):
        self.context, self.budget, self.prepaid = streams.context, budget, prepaid
        self.device_memory = memory_of(self.context.device)
        self.segments = Segments(streams, self.device_memory.addresses)
        self.pending = Backlog()
        self.lingering, self.exports, self.share_counts = set(), {}, {}
        self.core = core.gi_heap_create(&budget.core, self.context.device.total_memory, prepaid)
        if self.core == NULL:
            raise MemoryError
        self.device_memory.heaps[self.context.owner] = ref(self)

    def __dealloc__(self):
        core.gi_heap_destroy(self.core)

    # The books alone. heap.h says what each does.

    cdef gi_usage usage(self) noexcept:
        return core.gi_heap_usage(self.core)

    cdef gi_cache cache(self) except *:
        cdef Segment segment
        cdef uint64_t leaving = 0
        if not self.closed:
            return core.gi_heap_cache(self.core)
        for segment in {*self.unexported(), *list(self.segments.leaving)}:
            leaving += segment.size
        return gi_cache(0, 0, leaving, leaving, 0, 0)

    cdef bint set_limit(self, uint64_t limit) noexcept:
        cdef bint covered = core.gi_heap_set_limit(self.core, limit)
        self.over_limit = self.excess() != 0
        return covered

    cdef gi_heap_result charge(self, uint64_t size, gi_block** block) noexcept:
        return core.gi_heap_alloc(self.core, size, block)

    cdef gi_block* take(self, uint64_t size, bint anywhere) noexcept:
        return core.gi_heap_take(self.core, size, anywhere)

    cdef void refund(self, uint64_t size) noexcept:
        core.gi_heap_refund(self.core, size)

    cdef void give(self, gi_block* block) noexcept:
        core.gi_heap_give(self.core, block)

    cdef int free(self, gi_block* block, set other_streams) except -1:
        """Refunds a block. It is reused once `other_streams`, if any, are done with it."""
        if not other_streams:
            core.gi_heap_free(self.core, block)
        else:
            core.gi_heap_drain(self.core, block)
            this_thread().calls += 1  # A finalizer that runs here must not wait for this block.
            try:
                self.pending.add(<uintptr_t>block, other_streams)
            finally:
                this_thread().calls -= 1
        return self.settle_later() if unlikely(self.over_limit) else 0

    cdef int count_share(self, uint64_t address, uint64_t charge, int change) except -1:
        """The runtime counts a shared block until its last share ends, even if its owner closes."""
        with cython.critical_section(self):
            count = self.share_counts.pop(address, 0)
            if count:
                self.shared_bytes -= charge
            if count + change:
                self.share_counts[address] = count + change
                self.shared_bytes += charge
        if self.closed:
            core.gi_heap_keep_only(self.core, self.shared_bytes, GI_NO_LIMIT)
        return 0

    # Growing and shrinking. These need a context guard.

    cdef bint collect(self, bint thorough) except -1:
        """Caches the freed blocks that other streams have finished with. True if there were any."""
        cdef list finished = []
        try:
            self.pending.collect(finished, thorough)
        finally:
            for block in finished:
                self.give(<gi_block*><uintptr_t>block)
        return len(finished) != 0

    cdef gi_block* grow(self, uint64_t size, Shortfall* shortfall) except? NULL:
        """Returns a block, from a new segment if need be, or NULL and what is in the way."""
        cdef gi_block* block
        with self.segments.lock:
            block = self.take(size, False)  # Another thread may have just added a slab.
            return block if block != NULL else self.grow_locked(size, False, shortfall)

    cdef bint reserve_rest(self, Shortfall* shortfall) except -1:
        """Gets what a reservation lacks, or says what is in the way."""
        cdef gi_block* block
        cdef uint64_t size
        with self.segments.lock:
            if (size := self.unreserved()) == 0:
                return True
            block = self.grow_locked(size, True, shortfall)
            if block != NULL:
                self.give(block)
            return block != NULL

    cdef gi_block* grow_locked(self, uint64_t size, bint exact, Shortfall* shortfall) except? NULL:
        cdef Segment segment = Segment.__new__(Segment)
        cdef gi_heap_result result = core.gi_heap_reserve(self.core, size, exact, &segment.size)
        cdef bint obtained = False
        cdef uint64_t owed = 0
        if result != core.GI_OK:
            shortfall.bound = TENANT_LIMIT if result == core.GI_OVER_TENANT_LIMIT else RUNTIME_LIMIT
            shortfall.nbytes = segment.size
            return NULL
        try:
            obtained = self.obtain_locked(segment, &owed)
        finally:
            if not obtained:
                core.gi_heap_unreserve(self.core, segment.size, False)
        if obtained:
            return self.add_locked(segment, size)
        if segment.size > size:
            return self.grow_locked(size, True, shortfall)
        shortfall[0] = Shortfall(DEVICE_MEMORY, self.segments.lack_on_device(size + owed))
        return NULL

    cdef bint obtain_locked(self, Segment segment, uint64_t* owed) except -1:
        """It leaves alone what reservations will take again, and sets `owed` to that."""
        cdef DeviceMemory device = self.device_memory
        cdef uint64_t free, ceiling
        cdef Heap other
        gi_add(&device.unchecked_growths, 1)
        try:
            if len(device.refilling) == (self.context.owner in device.refilling):
                return self.segments.obtain_locked(segment)
        finally:
            gi_add(&device.unchecked_growths, -1)
        free = self.segments.free_on_device()  # First: what it shows as free is owed by then.
        for reference in list(device.refilling.values()):
            other = reference()
            if other is not None and other is not self:
                ceiling = other.usage().ceiling
                owed[0] += ceiling - min(ceiling, other.segments.bytes_in_hand())
        return free >= segment.size + owed[0] and self.segments.obtain_locked(segment)

    cdef gi_block* add_locked(self, Segment segment, uint64_t size) except NULL:
        cdef gi_block* block = NULL
        try:
            self.segments.zero(segment, self.segments.stream)
            block = core.gi_heap_add_segment(self.core, segment.address, segment.size, size)
            if block == NULL:
                raise MemoryError
        finally:
            if block == NULL:
                segment.zeroing = True  # No tenant has had it, so it needs none.
                self.segments.dismiss_locked(segment)
                self.free_zeroed()
        return block

    cdef uint64_t evict_locked(self, uint64_t nbytes, bint for_room, bint aside=False) except? 0:
        """Starts idle segments on their way to the driver, and returns how much they come to."""
        cdef uint64_t evicted, address
        cdef Segment segment
        evicted = core.gi_heap_evict(self.core, nbytes, for_room) if nbytes else 0
        if evicted and self.prepaid:
            self.device_memory.refilling[self.context.owner] = ref(self)
        while (address := core.gi_heap_next_evicted(self.core)) != 0:
            segment = self.segments.held[address]
            segment.evicted = True
            self.segments.dismiss_locked(segment)
        self.segments.zero_leaving_locked(aside)
        return evicted

    cdef bint free_zeroed(self) except -1:
        """Frees the leaving segments that are zero by now. True if there were any."""
        cdef Segment segment
        cdef bint faulted = self.closed and self.context.driver.faulted(), freed = False
        if self.prepaid and not self.closed and gi_load(&self.device_memory.unchecked_growths):
            return False  # One of those could take what this heap must get back.
        for segment in list(self.segments.leaving):
            if self.segments.free_if_zeroed(segment, faulted):
                # On both sides, so that whoever has seen the books before or after sees it change.
                gi_add(&self.device_memory.released, segment.size)
                self.write_off(segment)
                gi_add(&self.device_memory.released, segment.size)
                freed = True
        return freed

    cdef bint free_in_background(self) except -1:
        """Has a thread of this heap's own call free_zeroed(). False if the caller must."""
        if self.freer_failed:  # The caller then gets the error, if it lasts.
            self.freer_failed = False
            return False
        if self.freer is None:
            freer = background_worker()
            with cython.critical_section(self):
                if self.freer is None:
                    self.freer = freer
        try:
            return self.freer.submit(self._free_zeroed)
        except RuntimeError:  # No thread can be started now.
            return False

    def _free_zeroed(self):
        try:
            with self.context.guard():
                self.free_zeroed()
        except GpuIsoError:
            self.freer_failed = True
        return True

    cdef void write_off(self, Segment segment) noexcept:
        """Takes a segment off the books, once the driver has been told to free it."""
        with cython.critical_section(segment):
            if not segment.off_the_books:
                segment.off_the_books = True
                core.gi_heap_unreserve(self.core, segment.size, segment.evicted)

    cdef int await_leaving(self) except -1:
        cdef Segment segment
        cdef double start = clock_now()
        for segment in list(self.segments.leaving):
            while segment.zeroing and segment in self.segments.leaving:
                if segment.zeroed is not None:
                    segment.zeroed.wait(INFINITY)
                if not self.free_zeroed():
                    pause(start)  # Another thread is freeing it.
        return 0

    cdef int trim(self) except -1:
        """Gives back every segment that has no live buffer, once the work on it is done."""
        self.pending.wait()
        self.collect(True)
        try:
            with self.segments.lock:
                self.evict_locked(self.excess() if self.prepaid else GI_NO_LIMIT, False)
            self.await_leaving()
            if self.prepaid:
                self.settle()
        finally:
            self.settle_later()
        return 0

    # Getting back to what it should hold, after a change of limit or an eviction left half done.

    cdef uint64_t excess(self) noexcept:
        cdef gi_usage usage = self.usage()
        return max(usage.reserved - usage.leaving, usage.ceiling) - usage.ceiling

    cdef uint64_t unreserved(self) noexcept:
        """What a reservation lacks."""
        cdef gi_usage usage = self.usage()
        return max(usage.ceiling, usage.reserved) - usage.reserved if self.prepaid else 0

    cdef int settle_later(self) except -1:
        if gi_gate_is_shut(&self.context.gate) or gi_load(&self.context.driver.failure):
            return 0  # Closing gives everything back.
        if (self.over_limit or self.segments.leaving or self.unreserved()
                or self.context.owner in self.device_memory.refilling):
            defer(self.settle, 0)
        return 0

    cpdef bint settle(self) except -1:
        """A step for the worker, so it queues nothing behind the tenant's work."""
        cdef Shortfall shortfall
        cdef gi_cache cache
        try:
            with self.context.guard():
                self.collect(False)
                self.free_zeroed()
                cache = self.cache()
                if not (self.segments.leaving or self.unreserved()
                        or self.excess() and cache.idle + cache.draining):
                    self.over_limit = self.excess() != 0
                    return self.end_refilling()
                if not self.segments.stream.idle() or not self.segments.lock.try_acquire():
                    return False
                try:
                    self.evict_locked(self.excess(), False)
                finally:
                    self.segments.lock.release()
                # The driver may stall in an allocation that fails, so it is asked first.
                if (not self.segments.leaving and self.unreserved()
                        and self.unreserved() <= self.segments.free_on_device()):
                    self.reserve_rest(&shortfall)
                return False
        except UnsupportedError:  # Another library is capturing.
            return False
        except (ClosedError, DeviceFaultError):
            return True

    cdef bint end_refilling(self) except -1:
        if not self.segments.lock.try_acquire():  # Its holder may be growing or evicting.
            return False
        try:
            if self.segments.leaving or self.unreserved():
                return False
            self.device_memory.refilling.pop(self.context.owner, None)
            return True
        finally:
            self.segments.lock.release()

    # Closing.

    cdef int note_closing(self, step) except -1:
        # Again, since the collector cleared the weak reference if the tenant was dropped.
        self.device_memory.heaps[self.context.owner] = ref(self)
        self.closing_step = step
        return 0

    cdef list unexported(self):
        """The segments that no DLPack consumer or other tenant uses."""
        return self.segments.clear_of(list(self.exports.values()))

    cdef bint release(self, list segments) except -1:
        """For a closed heap, under a context guard. False while the zeroing is unfinished."""
        cdef Segment segment
        cdef uint64_t lent = 0
        try:
            with self.segments.lock:
                for segment in segments:
                    self.segments.dismiss_locked(segment)
                if not self.context.driver.faulted():
                    self.segments.zero_leaving_locked(False)
            self.free_zeroed()
        except DeviceFaultError:
            self.free_zeroed()
        if self.segments.leaving:
            return False
        for segment in list(self.segments.held.values()):
            lent += segment.size if segment.lent else 0
        core.gi_heap_keep_only(self.core, self.shared_bytes, lent)
        if not self.segments.held:
            self.device_memory.heaps.pop(self.context.owner, None)
        return True

    cdef bint close(self) except -1:
        """Gives back all that is not exported; call it until it is true. No work may be left."""
        cdef Segment segment
        if not self.closed:
            self.pending.close()
            self.device_memory.borrowers.pop(self.context.owner, None)
            self.device_memory.refilling.pop(self.context.owner, None)
            unshared = set(self.segments.clear_of(list(self.share_counts)))
            for segment in list(self.segments.held.values()):
                segment.lent = segment not in unshared
            self.closed = True
        return self.release(self.unexported())
