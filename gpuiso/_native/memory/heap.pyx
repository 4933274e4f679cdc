"""A tenant's device memory: gets segments from the driver, zeroes them, and gives them back.

The C heap keeps the books. A cached block may still be in use by work queued on the tenant's own
stream, and by no other: whoever gets it next starts behind that work.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from ..host cimport core
from ..device.context cimport wait_until
from ..host.core cimport GI_NO_LIMIT, gi_load
from ..device.cuda cimport CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, CUdeviceptr, CUresult, gi_api
from ..streams.stream_state cimport new_stream_state

from bisect import bisect_left
from contextlib import suppress
from threading import RLock

from gpuiso._base import deferred
from gpuiso._base.sizes import format_size
from gpuiso.errors import (
    ClosedError, DeviceFaultError, DriverError, QuotaExceededError, UnsupportedError)


@cython.final
cdef class Budget:
    """The quota that a runtime's tenants share."""

    def __init__(self, limit):
        self.core.limit = GI_NO_LIMIT if limit is None else limit

    def usage(self):
        """Returns the bytes in use, the bytes held from the driver, and the peak in use."""
        return gi_load(&self.core.in_use), gi_load(&self.core.reserved), gi_load(&self.core.peak)


cdef bint device_is_full(error) except -1:
    return error.code == CUDA_ERROR_OUT_OF_MEMORY


@cython.final
@cython.no_gc_clear
cdef class Heap:
    def __init__(
        self, Timeline timeline not None, Registry registry not None, Budget budget not None,
        limit, bint reserve,
    ):
        self.timeline, self.scope = timeline, timeline.scope
        self.registry, self.budget = registry, budget
        self.limit = GI_NO_LIMIT if limit is None else limit
        self.prepaid = reserve
        self.pending = Backlog()
        self.lingering = set()
        self.kept, self.borrowed, self.exports, self.segments, self.leaving = {}, {}, {}, {}, {}
        self.lock = RLock()
        if reserve and not core.gi_budget_charge(&budget.core, self.limit):
            raise self.over_quota(self.limit, core.GI_OVER_RUNTIME_LIMIT)
        self.core = core.gi_heap_create(self.limit, &budget.core, reserve)
        if self.core == NULL:
            core.gi_add(&budget.core.in_use, -self.limit if reserve else 0)
            raise MemoryError
        self.scope.device.heaps[self.scope.owner] = self

    def __dealloc__(self):
        core.gi_heap_destroy(self.core)

    def open(self):
        """Takes the whole limit from the driver, if the tenant asked to reserve it."""
        cdef gi_block* whole
        if self.prepaid and self.limit:
            with self.scope.guard(), self.lock:
                whole = self.grow_at_any_cost(core.gi_charge_for(self.limit))
                core.gi_heap_give(self.core, whole)

    def usage(self):
        """Returns the bytes in use, the bytes held from the driver, the peak, and the buffers."""
        cdef core.gi_usage usage = core.gi_heap_usage(self.core)
        if self.closed:
            return 0, usage.reserved, usage.peak, 0
        return usage.in_use, usage.reserved, usage.peak, gi_load(&self.buffer_count)

    cdef gi_block* allocate(self, uint64_t nbytes) except NULL:
        cdef gi_block* block = NULL
        cdef gi_alloc_result result = core.gi_heap_alloc(
            self.core, core.gi_charge_for(nbytes), &block)
        return block if result == core.GI_ALLOCATED else self.allocate_slowly(nbytes, result)

    cdef int free(self, gi_block* block, set other_lanes) except -1:
        """Refunds a block. It is reused once `other_lanes`, if any, are done with it."""
        cdef uint64_t charge = block.size
        if other_lanes is None:
            core.gi_heap_free(self.core, block)
        else:
            self.pending.add(<uintptr_t>block, other_lanes)
            core.gi_heap_refund(self.core, charge)
        return 0

    cdef gi_block* allocate_slowly(self, uint64_t nbytes, gi_alloc_result result) except NULL:
        """Finishes an allocation for which gi_heap_alloc gave `result` and no block."""
        cdef uint64_t size = core.gi_charge_for(nbytes)
        cdef gi_block* block = NULL
        cdef bint last_try = False
        while result != core.GI_NEEDS_ROOM:
            if last_try:
                raise self.over_quota(nbytes, result)
            wait_until(self._nothing_lingers)
            last_try = True
            result = core.gi_heap_alloc(self.core, size, &block)
            if result == core.GI_ALLOCATED:
                return block
        try:
            with self.scope.guard(), self.lock:
                block = self.find_room(size)
        except BaseException:
            core.gi_heap_refund(self.core, size)
            if block != NULL:
                core.gi_heap_give(self.core, block)
            raise
        return block

    def _nothing_lingers(self):
        return not self.lingering

    cdef object over_quota(self, uint64_t nbytes, gi_alloc_result result):
        if result == core.GI_OVER_TENANT_LIMIT:
            whose, limit, in_use = "its", self.limit, core.gi_heap_usage(self.core).in_use
        else:
            whose, limit = "the runtime's", self.budget.core.limit
            in_use = gi_load(&self.budget.core.in_use)
        asked = format_size(nbytes)
        if nbytes <= limit - in_use < core.gi_charge_for(nbytes):
            asked += f", charged as {format_size(core.gi_charge_for(nbytes))},"
        return self.scope.rejected(QuotaExceededError(
            f"{self.scope.who} asked for {asked} with {format_size(limit - in_use)} left of "
            f"{whose} {format_size(limit)} quota. Free some buffers, or raise memory_limit."))

    cdef gi_block* find_room(self, uint64_t size) except NULL:
        """Tries the ways to place a charged request, from the cheapest to the dearest."""
        cdef gi_block* block
        self.reclaim()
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
            block = core.gi_heap_take(self.core, size, True)
        while block == NULL:
            wait_until(self._nothing_lingers)
            self.pending.wait()
            self.reclaim()
            block = core.gi_heap_take(self.core, size, True)
            if block == NULL:
                self.trim_locked()
                block = self.grow_at_any_cost(size)
            if block == NULL:
                # Other threads went on freeing while the trim waited.
                block = core.gi_heap_take(self.core, size, True)
            if block == NULL and self.pending.is_empty() and not self.lingering:
                raise self.scope.rejected(QuotaExceededError(
                    f"{self.scope.who} asked for {format_size(size)}. That is within its "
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
                        f"{self.scope.who} asked for {format_size(size)}, but the device is out "
                        f"of memory ({error.name}), even with every cache trimmed. reserve=True "
                        "secures a tenant's memory in advance.", error.code, error.name) from None
            self.trim_neighbours(wait)

    cdef gi_block* grow(self, uint64_t size, bint exact) except? NULL:
        """Returns a block from a new segment, or NULL if the limit leaves no room for one."""
        cdef gi_api* api = self.scope.context.api
        cdef uint64_t segment_size = core.gi_heap_reserve(self.core, size, exact)
        cdef CUdeviceptr address = 0
        cdef gi_block* block = NULL
        cdef CUresult status
        if segment_size == 0:
            return NULL
        with nogil:
            status = api.cuMemAlloc(&address, segment_size)
        if status != CUDA_SUCCESS:
            core.gi_heap_unreserve(self.core, segment_size)
            self.scope.check(status, "cuMemAlloc")
        self.scope.device.segment_owners[address] = self.scope.owner
        with nogil:
            status = api.cuMemsetD8Async(address, 0, segment_size, self.timeline.home.handle)
        if status == CUDA_SUCCESS:
            block = core.gi_heap_add_segment(self.core, address, segment_size, size)
        if block == NULL:
            self.leaving[address] = segment_size
            self.release_leaving(self.timeline.home)
            self.scope.check(status, "cuMemsetD8Async")
            raise MemoryError
        self.segments[address] = segment_size, <uintptr_t>block
        return block

    cdef int reclaim(self) except -1:
        """Caches the freed blocks that other streams have finished with."""
        cdef list finished = []
        try:
            self.pending.collect(finished)
        finally:
            for block in finished:
                core.gi_heap_give(self.core, <gi_block*><uintptr_t>block)
        return 0

    cdef int trim_neighbours(self, bint wait) except -1:
        """Trims the device's other tenants; without `wait`, only those that have nothing queued."""
        cdef Heap other
        for reference in self.scope.device.heaps.valuerefs():
            other = reference()
            # Two tenants may be doing this to each other, so neither waits for the other's lock.
            if other is None or other is self or other.prepaid or not other.lock.acquire(False):
                continue
            try:
                with other.scope.guard():
                    other.timeline.home.refuse_if_captured()
                    if wait:
                        other.pending.wait()
                    if wait or other.timeline.home.idle():
                        other.reclaim()
                        other.trim_locked()
            except (ClosedError, UnsupportedError):
                pass
            finally:
                other.lock.release()
        return 0

    def trim(self):
        with self.timeline.guard("trim its cache"), self.lock:
            self.pending.wait()
            self.reclaim()
            self.trim_locked()
            self.timeline.sweep()
            self.timeline.release_dropped()

    cdef int trim_locked(self) except -1:
        if not self.prepaid:
            for address, (size, first) in list(self.segments.items()):
                if core.gi_heap_detach_idle(self.core, <gi_block*><uintptr_t>first):
                    del self.segments[address]
                    self.leaving[address] = size
        return self.release_leaving(self.timeline.home)

    cdef int release_leaving(self, StreamState lane) except -1:
        """Zeroes and frees the leaving segments. If interrupted, the next call carries on."""
        cdef gi_api* api = self.scope.context.api
        cdef CUdeviceptr address
        cdef size_t size
        cdef CUresult status
        if not self.leaving:
            return 0
        segments = list(self.leaving.items())
        for address, size in segments:
            with nogil:
                status = api.cuMemsetD8Async(address, 0, size, lane.handle)
            self.scope.check_cleanup(status, "cuMemsetD8Async")
        try:
            lane.wait(INFINITY)
        except DeviceFaultError:
            if not self.closed:
                raise
        for address, size in segments:
            # First, since another tenant may be given this address the moment that it is free.
            self.scope.device.segment_owners.pop(address, None)
            with nogil:
                status = api.cuMemFree(address)
            self.scope.check_cleanup(status, "cuMemFree")
            del self.leaving[address]
            core.gi_heap_unreserve(self.core, size)
        return 0

    def close(self):
        """Gives back every segment that no DLPack consumer uses. All work must have finished."""
        with self.lock:
            if self.default_lane is not None and not self.closed:
                try:
                    self.default_lane.wait(INFINITY)
                except DeviceFaultError:
                    pass
            self.closed = True
            self.pending.close()
            self.kept.clear()
            self.borrowed.clear()
            self.release_unexported(self.timeline.home)
            core.gi_heap_leave_budget(self.core)
        self.scope.device.heaps.pop(self.scope.owner, None)

    cdef int release_unexported(self, StreamState lane) except -1:
        exported = sorted(list(self.exports.values()))
        for address, (size, _) in list(self.segments.items()):
            above = bisect_left(exported, address)
            if above == len(exported) or exported[above] >= address + size:
                del self.segments[address]
                self.leaving[address] = size
        return self.release_leaving(lane)

    cdef int end_export(self, key) except -1:
        del self.exports[key]
        if self.closed and not self.scope.driver.forked:
            deferred.submit(self._release_orphans)
        return 0

    def _release_orphans(self):
        # The tenant's streams and events are gone. The default stream, which also waits for
        # consumers' blocking streams, does the zeroing.
        cdef Timeline timeline = Timeline(self.scope, None)
        cdef StreamState default = new_stream_state(timeline.events, NULL, 0, False)
        with self.scope.closing_guard(), self.lock:
            try:
                with suppress(DeviceFaultError):
                    wait_until(lambda: not default.captured_elsewhere())
                self.release_unexported(default)
            finally:
                timeline.close()
