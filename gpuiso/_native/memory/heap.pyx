"""A tenant's device memory: gets segments from the driver, zeroes them, and gives them back.

The C heap keeps the books. A cached block may still be in use by work queued on the tenant's own
stream, and by no other: whoever gets it next starts behind that work.

Everything but allocate(), free() and usage() needs a context guard.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..device.cuda cimport CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, CUresult
from ..host cimport core
from ..host.core cimport GI_NO_LIMIT, gi_load, gi_now
from ..host.locks cimport may_wait_for_calls
from ..host.threads cimport pause, this_thread

from bisect import bisect_left
from weakref import ref

from gpuiso._base.sizes import format_size
from gpuiso.errors import (
    ClosedError, DeviceFaultError, DriverError, QuotaExceededError, UnsupportedError)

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
        self.segment_owners, self.heaps = {}, {}


@cython.final
@cython.no_gc
cdef class Segment:
    """One allocation from the driver. The address does not identify it: the driver reuses those."""


cdef bint device_is_full(error) except -1:
    return error.code == CUDA_ERROR_OUT_OF_MEMORY


@cython.final
@cython.no_gc_clear
cdef class Heap:
    def __cinit__(self, StreamState stream not None, Budget budget not None, limit, bint prepaid):
        self.context, self.stream, self.budget = stream.context, stream, budget
        self.limit = GI_NO_LIMIT if limit is None else limit
        self.prepaid = prepaid
        self.pending = Backlog()
        self.lingering, self.exports, self.segments, self.leaving = set(), {}, {}, {}
        self.growth_lock, self.segments_lock = Lock("heap growth"), Lock("segments")
        self.device_memory = device_memories.setdefault(self.context.device, DeviceMemory())
        if prepaid and not core.gi_budget_charge(&budget.core, self.limit):
            raise self.over_quota(self.limit, core.GI_OVER_RUNTIME_LIMIT)
        self.core = core.gi_heap_create(self.limit, &budget.core, prepaid)
        if self.core == NULL:
            core.gi_add(&budget.core.in_use, -self.limit if prepaid else 0)
            raise MemoryError
        self.device_memory.heaps[self.context.owner] = ref(self)

    def __dealloc__(self):
        core.gi_heap_destroy(self.core)

    cdef int reserve(self) except -1:
        """Takes the whole limit from the driver, if the tenant asked for that."""
        if self.prepaid and self.limit:
            core.gi_heap_give(self.core, self.grow_at_any_cost(core.gi_charge_for(self.limit)))
        return 0

    cdef tuple usage(self):
        """Returns the bytes in use, the bytes held from the driver, and the peak in use."""
        cdef core.gi_usage usage = core.gi_heap_usage(self.core)
        return 0 if self.closed else usage.in_use, usage.reserved, usage.peak

    cdef gi_block* allocate(self, uint64_t nbytes) except NULL:
        cdef gi_block* block = NULL
        cdef gi_alloc_result result = core.gi_heap_alloc(
            self.core, core.gi_charge_for(nbytes), &block)
        return block if result == core.GI_ALLOCATED else self.allocate_slowly(nbytes, result)

    cdef int free(self, gi_block* block, set other_streams) except -1:
        """Refunds a block. It is reused once `other_streams`, if any, are done with it."""
        cdef uint64_t charge = block.size
        if not other_streams:
            core.gi_heap_free(self.core, block)
        else:
            self.pending.add(<uintptr_t>block, other_streams)
            core.gi_heap_refund(self.core, charge)
        return 0

    cdef gi_block* allocate_slowly(self, uint64_t nbytes, gi_alloc_result result) except NULL:
        """Finishes an allocation for which gi_heap_alloc gave `result` and no block."""
        cdef uint64_t size = core.gi_charge_for(nbytes)
        cdef gi_block* block = NULL
        cdef bint last_try = False, locked = False
        while result != core.GI_NEEDS_ROOM:
            if last_try:
                raise self.over_quota(nbytes, result)
            if may_wait_for_calls():
                self.await_lingering()
            last_try = True
            result = core.gi_heap_alloc(self.core, size, &block)
            if result == core.GI_ALLOCATED:
                return block
        try:
            locked = self.growth_lock.acquire_if_safe()
            with self.context.guard():
                block = self.find_room(size)
        except BaseException:
            core.gi_heap_refund(self.core, size)
            if block != NULL:
                core.gi_heap_give(self.core, block)
            raise
        finally:
            if locked:
                self.growth_lock.release()
        return block

    cdef int await_lingering(self) except -1:
        """Waits for the calls that hold freed buffers. One that was interrupted would never end."""
        cdef double start = gi_now()
        while self.lingering:
            pause(start)
        return 0

    cdef object over_quota(self, uint64_t nbytes, gi_alloc_result result):
        if result == core.GI_OVER_TENANT_LIMIT:
            whose, limit, in_use = "its", self.limit, core.gi_heap_usage(self.core).in_use
        else:
            whose, limit = "the runtime's", self.budget.core.limit
            in_use = gi_load(&self.budget.core.in_use)
        asked = format_size(nbytes)
        if nbytes <= limit - in_use < core.gi_charge_for(nbytes):
            asked += f", charged as {format_size(core.gi_charge_for(nbytes))},"
        return self.context.rejected(QuotaExceededError(
            f"{self.context.who} asked for {asked} with {format_size(limit - in_use)} left of "
            f"{whose} {format_size(limit)} quota. Free some buffers, or raise memory_limit."))

    cdef gi_block* find_room(self, uint64_t size) except NULL:
        """Tries the ways to place a charged request, from the cheapest to the dearest."""
        cdef gi_block* block
        cdef bint nested = this_thread().calls > 1
        self.reclaim(False)
        block = core.gi_heap_take(self.core, size, False)
        if block != NULL:
            return block
        if gi_load(&self.budget.core.reserved) + size > self.budget.core.limit:
            self.trim_neighbours(False)
        try:
            block = self.grow(size, False)
        except DriverError as error:
            if not device_is_full(error):
                raise
        if block == NULL:
            self.reclaim(True)
            block = core.gi_heap_take(self.core, size, True)
        while block == NULL:
            if not nested:
                self.await_lingering()
            self.pending.wait()
            self.reclaim(True)
            block = core.gi_heap_take(self.core, size, True)
            if block == NULL:
                self.trim_cache()
                block = self.grow_at_any_cost(size)
            if block == NULL:
                # Other threads went on freeing while the trim waited.
                block = core.gi_heap_take(self.core, size, True)
            if block == NULL and (nested or self.pending.is_empty() and not self.lingering):
                raise self.context.rejected(QuotaExceededError(
                    f"{self.context.who} asked for {format_size(size)}. That is within its "
                    f"{format_size(self.limit)} quota, but its live buffers leave no gap so "
                    "large in the memory that it may hold. Free some, allocate large buffers "
                    "first, or raise memory_limit."))
        return block

    cdef gi_block* grow_at_any_cost(self, uint64_t size) except? NULL:
        """Grows by just `size`. If the device is full, other tenants give up their caches."""
        for wait in (False, True, None):
            try:
                return self.grow(size, True)
            except DriverError as error:
                if not device_is_full(error):
                    raise
                if wait is None:
                    raise DriverError(
                        f"{self.context.who} asked for {format_size(size)}, but the device is out "
                        f"of memory ({error.name}), even with every cache trimmed. reserve=True "
                        "secures a tenant's memory in advance.", error.code, error.name) from None
            self.trim_neighbours(wait)

    cdef gi_block* grow(self, uint64_t size, bint exact) except? NULL:
        """Returns a block from a new segment, or NULL if the limit leaves no room for one."""
        cdef Segment segment = Segment.__new__(Segment)
        cdef CUresult status
        with self.segments_lock:
            segment.size = core.gi_heap_reserve(self.core, size, exact)
            if segment.size == 0:
                return NULL
            with nogil:
                status = self.context.api.cuMemAlloc(&segment.address, segment.size)
            if status != CUDA_SUCCESS:
                core.gi_heap_unreserve(self.core, segment.size)
                self.context.check(status, "cuMemAlloc")
            self.device_memory.segment_owners[segment.address] = self.context.owner
            with nogil:
                status = self.context.api.cuMemsetD8Async(
                    segment.address, 0, segment.size, self.stream.handle)
            if status == CUDA_SUCCESS:
                segment.first = core.gi_heap_add_segment(
                    self.core, segment.address, segment.size, size)
            if segment.first != NULL:
                self.segments[segment] = None
                return segment.first
            self.leaving[segment] = None
        self.await_leaving()
        self.context.check(status, "cuMemsetD8Async")
        raise MemoryError

    cdef int reclaim(self, bint thorough) except -1:
        """Caches the freed blocks that other streams have finished with."""
        cdef list finished = []
        try:
            self.pending.collect(finished, thorough)
        finally:
            for block in finished:
                core.gi_heap_give(self.core, <gi_block*><uintptr_t>block)
        return 0

    cdef int trim_neighbours(self, bint wait) except -1:
        """Trims the device's other tenants; without `wait`, only those that have nothing queued."""
        cdef Heap other
        for reference in list(self.device_memory.heaps.values()):
            other = reference()
            # Two tenants may be doing this to each other, so neither waits for the other's lock.
            if (other is None or other is self or other.prepaid
                    or not other.growth_lock.try_acquire()):
                continue
            try:
                with other.context.guard():
                    if wait:
                        other.trim()
                    elif other.stream.idle():
                        other.reclaim(True)
                        other.trim_cache()
            except (ClosedError, UnsupportedError):
                pass
            finally:
                other.growth_lock.release()
        return 0

    cdef int trim(self) except -1:
        """Gives back every segment that has no live buffer, once the work on it is done."""
        self.pending.wait()
        self.reclaim(True)
        return self.trim_cache()

    cdef int trim_cache(self) except -1:
        cdef Segment segment
        if not self.prepaid:
            with self.segments_lock:
                for segment in list(self.segments):
                    if core.gi_heap_detach_idle(self.core, segment.first):
                        del self.segments[segment]
                        self.leaving[segment] = None
        return self.await_leaving()

    cdef Marker release_leaving(self):
        """Zeroes the leaving segments, and frees those that are zero. It never waits for work.

        Returns None if none is left, or else the marker after which to call it again.
        """
        cdef Segment segment
        cdef CUresult status
        cdef bint faulted = self.closed and self.context.driver.faulted()
        with self.segments_lock:
            fresh = [segment for segment in self.leaving if not segment.zeroing]
            if fresh and not faulted:
                self.stream.refuse_if_captured()
                for segment in fresh:
                    with nogil:
                        status = self.context.api.cuMemsetD8Async(
                            segment.address, 0, segment.size, self.stream.handle)
                    self.context.check(status, "cuMemsetD8Async")
                marker = self.stream.mark()
                for segment in fresh:
                    segment.zeroing, segment.zeroed = True, marker
            for segment in list(self.leaving):
                if not (faulted or segment.zeroed is None or segment.zeroed.reached()):
                    return segment.zeroed
                # First, since another tenant may be given this address the moment that it is free.
                self.device_memory.segment_owners.pop(segment.address, None)
                with nogil:
                    status = self.context.api.cuMemFree(segment.address)
                self.context.check_cleanup(status, "cuMemFree")
                del self.leaving[segment]
                core.gi_heap_unreserve(self.core, segment.size)
        return None

    cdef int await_leaving(self) except -1:
        """If this is interrupted, the next call carries on."""
        cdef Marker marker
        while self.leaving and (marker := self.release_leaving()) is not None:
            marker.wait(INFINITY)
        return 0

    cdef list unexported(self):
        """The segments that no DLPack consumer uses."""
        cdef Segment segment
        cdef list exported = sorted(list(self.exports.values())), found = []
        for segment in list(self.segments):
            above = bisect_left(exported, segment.address)
            if above == len(exported) or exported[above] >= segment.address + segment.size:
                found.append(segment)
        return found

    cdef bint release(self, list segments) except -1:
        """For a closed heap. False while the zeroing is unfinished."""
        with self.segments_lock:
            for segment in segments:
                self.segments.pop(segment, None)
                self.leaving[segment] = None
        try:
            return self.release_leaving() is None
        except DeviceFaultError:  # Nothing can be zeroed any more, or read.
            return self.release_leaving() is None

    cdef bint close(self) except -1:
        """Gives back all that is not exported; call it until it is true. No work may be left."""
        self.closed = True
        self.pending.close()
        if not self.release(self.unexported()):
            return False
        core.gi_heap_leave_budget(self.core)
        self.device_memory.heaps.pop(self.context.owner, None)
        return True
