# Cython's view of the C core. What is not marked nogil needs the GIL: see core/sync.h.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "core/sync.h":
    ctypedef struct gi_word:
        pass
    ctypedef struct gi_gate:
        pass

    bint unlikely "gi_unlikely"(bint condition) nogil
    uint64_t gi_mix(uint64_t digest, uint64_t word) nogil
    uint64_t gi_load(const gi_word* word) nogil
    void gi_store(gi_word* word, uint64_t value)
    uint64_t gi_add(gi_word* word, int64_t amount)
    bint gi_replace(gi_word* word, uint64_t* seen, uint64_t value)
    bint gi_gate_enter(gi_gate* gate)
    void gi_gate_leave(gi_gate* gate)
    bint gi_gate_shut(gi_gate* gate)
    void gi_gate_reopen(gi_gate* gate)
    bint gi_gate_is_shut(const gi_gate* gate) nogil
    bint gi_gate_is_drained(const gi_gate* gate)


cdef extern from "core/backoff.h" nogil:
    const double GI_LONGEST_NAP

    double gi_now()
    double gi_nap_seconds(double seconds_waited, double longest)


cdef extern from "core/clock.h" nogil:
    ctypedef struct gi_clock:
        void* (*reserve)() noexcept nogil
        void (*take)(void* place) noexcept nogil
        void (*leave)() noexcept nogil

    double gi_clock_now(const gi_clock* clock)
    void gi_clock_pause(const gi_clock* clock, double seconds_waited)


cdef extern from "core/latch.h" nogil:
    ctypedef struct gi_latch:
        pass
    ctypedef enum gi_latch_state:
        GI_OPENED
        GI_OPENED_EARLY
        GI_EXPIRED

    gi_latch* gi_latch_create(double seconds)
    void gi_latch_let_go(gi_latch* latch)
    gi_latch_state gi_latch_open(gi_latch* latch, gi_latch_state reason)
    void gi_latch_wait(void* latch) noexcept


cdef extern from "core/registry.h":
    ctypedef struct gi_registry:
        pass
    ctypedef struct gi_slot:
        pass
    ctypedef enum gi_kind:
        GI_BUFFER
        GI_KERNEL
    ctypedef enum gi_kill_result:
        GI_ALREADY_DEAD
        GI_STILL_HELD

    gi_registry* gi_registry_create()
    gi_slot* gi_registry_insert(
        gi_registry* registry, uint64_t owner, gi_kind kind, void* object, uint64_t* handle)
    void* gi_registry_find(
        gi_registry* registry, uint64_t handle, uint64_t owner, gi_kind kind, void* retain)
    void gi_registry_recycle(gi_registry* registry, gi_slot* slot)
    bint gi_slot_is_live(const gi_slot* slot, uint64_t handle)
    bint gi_slot_hold(gi_slot* slot, uint64_t handle)
    bint gi_slot_release(gi_slot* slot)
    gi_kill_result gi_slot_kill(gi_slot* slot, uint64_t handle)


cdef extern from "core/heap.h":
    const uint64_t GI_NO_LIMIT, GI_SLAB_BYTES

    ctypedef struct gi_heap:
        pass
    ctypedef struct gi_budget:
        uint64_t limit
        gi_word in_use, peak, reserved
    ctypedef struct gi_block:
        uint64_t address, size
    ctypedef struct gi_usage:
        uint64_t in_use, peak, reserved, limit, ceiling, leaving
    ctypedef struct gi_cache:
        uint64_t idle, draining, leaving, rounded, largest_idle, largest_of_all
    ctypedef enum gi_heap_result:
        GI_OK
        GI_NEEDS_ROOM
        GI_OVER_TENANT_LIMIT
        GI_OVER_RUNTIME_LIMIT

    uint64_t gi_charge_for(uint64_t nbytes)
    gi_heap* gi_heap_create(gi_budget* budget, uint64_t device_bytes, bint prepaid)
    void gi_heap_destroy(gi_heap* heap)
    bint gi_heap_set_limit(gi_heap* heap, uint64_t limit)
    void gi_heap_keep_only(gi_heap* heap, uint64_t in_use, uint64_t reserved)
    gi_usage gi_heap_usage(gi_heap* heap)
    gi_cache gi_heap_cache(gi_heap* heap)
    gi_heap_result gi_heap_alloc(gi_heap* heap, uint64_t size, gi_block** block)
    gi_block* gi_heap_take(gi_heap* heap, uint64_t size, bint anywhere)
    void gi_heap_refund(gi_heap* heap, uint64_t size)
    void gi_heap_give(gi_heap* heap, gi_block* block)
    void gi_heap_free(gi_heap* heap, gi_block* block)
    void gi_heap_drain(gi_heap* heap, gi_block* block)
    gi_heap_result gi_heap_reserve(gi_heap* heap, uint64_t size, bint exact, uint64_t* nbytes)
    void gi_heap_unreserve(gi_heap* heap, uint64_t segment_size, bint was_leaving)
    gi_block* gi_heap_add_segment(
        gi_heap* heap, uint64_t address, uint64_t segment_size, uint64_t size)
    uint64_t gi_heap_evict(gi_heap* heap, uint64_t nbytes, bint for_room)
    uint64_t gi_heap_next_evicted(gi_heap* heap)
