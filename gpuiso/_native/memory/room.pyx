"""Finds room for what the cache cannot serve, by the cheapest way that works, or says why not.

Call these outside any context guard: they take one only for as long as they ask the driver.
"""

from ..device.cuda cimport CUDA_ERROR_OUT_OF_MEMORY
from ..host cimport core
from ..host.core cimport GI_NO_LIMIT, GI_SLAB_BYTES, gi_charge_for, gi_load, gi_usage
from ..host.locks cimport may_wait_for_calls
from ..host.threads cimport clock_now, pause
from .eviction cimport Eviction, end_finished_shares
from .heap cimport DEVICE_MEMORY, RUNTIME_LIMIT, Shortfall, memory_of

from gpuiso._base.sizes import format_size
from gpuiso.errors import DriverError, QuotaExceededError

cdef double SECONDS_TO_SHRINK = 0.25  # after which a busy tenant's excess is left to the worker
cdef str RAISE_IT = "raise memory_limit with runtime.set_limits()"


cdef gi_block* allocate_slowly(Heap heap, uint64_t nbytes, gi_heap_result result) except NULL:
    """Finishes an allocation for which Heap.charge gave `result` and no block."""
    cdef uint64_t size = gi_charge_for(nbytes)
    cdef gi_block* block = NULL
    if result != core.GI_NEEDS_ROOM:
        await_refunds(heap)
        result = heap.charge(size, &block)
        if result == core.GI_OK:
            return block
        if result != core.GI_NEEDS_ROOM:
            raise over_quota(heap, nbytes, result)
    try:
        place(heap, size, &block)
    except BaseException:
        heap.refund(size)
        if block != NULL:
            heap.give(block)
        raise
    return block


cdef int await_refunds(Heap heap) except -1:
    """Waits for the calls that hold freed buffers, and ends the shares that are finished with."""
    cdef double start = clock_now()
    while heap.lingering and may_wait_for_calls():  # An interrupted call would never end.
        pause(start)
    while end_finished_shares(heap.device_memory):  # One may have been all that kept another.
        pass
    return 0


cdef int place(Heap heap, uint64_t size, gi_block** block) except -1:
    """Sets `block` to one for a charged request. It may do that and still raise."""
    cdef Eviction eviction = Eviction(heap.device_memory, heap)
    cdef bint last_try = False
    try:
        while True:
            eviction.begin_attempt()
            with heap.context.guard():
                heap.collect(last_try)
                block[0] = heap.grow(size, &eviction.shortfall)
            if block[0] != NULL:
                return 0
            if eviction.await_relief():
                continue
            block[0] = heap.take(size, True)
            if block[0] != NULL:
                return 0
            if last_try and not may_get_a_gap(heap, size):
                raise no_room(heap, size, eviction.shortfall)
            last_try = True
            await_refunds(heap)
            if may_get_a_gap(heap, size):
                with heap.context.guard():
                    heap.pending.wait()
                pause(eviction.start)
    finally:
        eviction.finish()


cdef bint may_get_a_gap(Heap heap, uint64_t size) except -1:
    """Whether freed blocks have yet to come back, and might leave one among the live blocks."""
    return ((heap.lingering and may_wait_for_calls() or not heap.pending.is_empty())
            and size <= heap.cache().largest_of_all)


cdef int set_memory_limit(Heap heap, limit) except -1:
    """If this raises, the limit is as it was. Otherwise follow with shed_excess()."""
    cdef uint64_t old = heap.usage().limit, new = GI_NO_LIMIT if limit is None else limit
    if not heap.set_limit(new):
        await_refunds(heap)
        if not heap.set_limit(new):
            raise over_quota(heap, new - old, core.GI_OVER_RUNTIME_LIMIT)
    try:
        if new > old and heap.prepaid:
            fill_reservation(heap)
    except BaseException:
        heap.set_limit(old)
        raise
    return 0


cdef int shed_excess(Heap heap) except -1:
    """Gives back the cache that a lowered limit no longer allows."""
    cdef double start = clock_now()
    try:
        if heap.over_limit:
            while not heap.settle() and clock_now() < start + SECONDS_TO_SHRINK:
                pause(start)
    except DriverError:
        pass  # The limit has changed all the same. The worker tries again, and logs a failure.
    finally:
        heap.settle_later()
    return 0


cdef int fill_reservation(Heap heap) except -1:
    cdef Eviction eviction = Eviction(heap.device_memory, heap)
    cdef uint64_t size
    try:
        while (size := heap.unreserved()) != 0:
            eviction.begin_attempt()
            with heap.context.guard():
                if heap.reserve_rest(&eviction.shortfall):
                    return 0
            if not eviction.await_relief():
                raise no_room(heap, size, eviction.shortfall)
    finally:
        eviction.finish()
    return 0


cdef object with_room(Device device, Heap heap, uint64_t nbytes, action):
    """Calls `action`, for which the driver takes at least `nbytes`. If the device is too full for
    that, caches give way and it is called again. `heap` is its tenant's, or None."""
    cdef Eviction eviction = Eviction(memory_of(device), heap)
    eviction.shortfall = Shortfall(DEVICE_MEMORY, 1)
    try:
        while True:
            eviction.begin_attempt()
            try:
                return action()
            except DriverError as error:
                if error.code != CUDA_ERROR_OUT_OF_MEMORY:
                    raise
                if nbytes:
                    with heap.context.guard():
                        eviction.shortfall.nbytes = heap.segments.lack_on_device(nbytes)
                if not eviction.await_relief():
                    raise
                # The driver does not say how much more it needs, and each try is dear.
                eviction.least_taken = min(
                    4 * max(eviction.least_taken, GI_SLAB_BYTES), device.total_memory)
    finally:
        eviction.finish()


cdef object over_quota(Heap heap, uint64_t nbytes, gi_heap_result result):
    cdef gi_usage usage = heap.usage()
    if result == core.GI_OVER_TENANT_LIMIT:
        whose, limit, in_use, advice = "its", usage.limit, usage.in_use, f", or {RAISE_IT}"
    else:
        whose, limit, advice = "the runtime's", heap.budget.core.limit, ", or close a tenant"
        in_use = gi_load(&heap.budget.core.in_use)
    left = limit - min(limit, in_use)
    asked = format_size(nbytes)
    if nbytes <= left < gi_charge_for(nbytes):
        asked += f", charged as {format_size(gi_charge_for(nbytes))},"
    return heap.context.rejected(QuotaExceededError(
        f"{heap.context.who} asked for {asked} with {format_size(left)} left of {whose} "
        f"{format_size(limit)} quota. Free some buffers{advice}."))


cdef object no_room(Heap heap, uint64_t size, Shortfall shortfall):
    asked = f"{heap.context.who} asked for {format_size(size)}"
    if shortfall.bound == DEVICE_MEMORY:
        name = heap.context.driver.name_of(CUDA_ERROR_OUT_OF_MEMORY)
        return DriverError(
            f"{asked}, but the device is out of memory ({name}), and the tenants' caches cannot "
            "make up what is lacking. reserve=True secures a tenant's memory in advance.",
            CUDA_ERROR_OUT_OF_MEMORY, name)
    if shortfall.bound == RUNTIME_LIMIT:
        return heap.context.rejected(QuotaExceededError(
            f"{asked}. That is within the runtime's {format_size(heap.budget.core.limit)} quota, "
            "but its tenants' live buffers leave no gap so large in the memory that they may "
            "hold. Free some, or allocate large buffers first."))
    return heap.context.rejected(QuotaExceededError(
        f"{asked}. That is within its {format_size(heap.usage().limit)} quota, but its live "
        "buffers leave no gap so large in the memory that it may hold. Free some, allocate large "
        f"buffers first, or {RAISE_IT}, by as much as the request."))
