/* Races the registry, the heap and the gate from real threads, as a free-threaded Python does.
 * Built with few generations, so that slots run out of them here. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "core/heap.h"
#include "core/registry.h"

enum { THREADS = 4, ROUNDS = 50000, SHELVES = 16, OWNERS = 3, LIMIT = 64 * GI_GRANULE };

typedef struct {
    gi_slot *slot;
    uint64_t handle, owner;
    gi_block *block;
    uint64_t payload; /* not atomic: ThreadSanitizer reports any use that races its retirement */
} Buffer;

static gi_registry *registry;
static gi_budget budget = {.limit = 2 * LIMIT};
static gi_heap *heaps[OWNERS];
static gi_gate gate;
static int behind_gate = 1;
static Buffer buffers[THREADS][ROUNDS];
static _Atomic(Buffer *) shelves[SHELVES];
static atomic_uint_fast64_t next_address = GI_SLAB_BYTES, made, retired, refused;

static bool accept(void *object) { return object != NULL; }

static gi_block *allocate(gi_heap *heap, uint64_t size) {
    gi_block *block = NULL;
    if (gi_heap_alloc(heap, size, &block) != GI_NEEDS_ROOM) return block;
    uint64_t segment;
    while (gi_heap_reserve(heap, size, false, &segment) != GI_OK)
        if ((block = gi_heap_take(heap, size, true))) return block;
    return gi_heap_add_segment(heap, atomic_fetch_add(&next_address, GI_SLAB_BYTES), segment, size);
}

static void evict(gi_heap *heap) {
    uint64_t evicted = gi_heap_evict(heap, GI_NO_LIMIT, true);
    while (gi_heap_next_evicted(heap)) {
    }
    gi_heap_unreserve(heap, evicted, true);
}

static void retire(Buffer *buffer) {
    CHECK(buffer->payload == buffer->block->address);
    buffer->payload = 0;
    gi_registry_recycle(registry, buffer->slot);
    gi_heap_free(heaps[buffer->owner], buffer->block);
    retired++;
}

static void release(Buffer *buffer) {
    gi_kill_result result = buffer ? gi_slot_kill(buffer->slot, buffer->handle) : GI_ALREADY_DEAD;
    if (result == GI_NOT_HELD || (result == GI_STILL_HELD && gi_slot_release(buffer->slot)))
        retire(buffer);
}

static void use(Buffer *buffer) {
    void *found = gi_registry_find(registry, buffer->handle, buffer->owner, GI_BUFFER, accept);
    CHECK(found == NULL || found == buffer);
    CHECK(!gi_registry_find(registry, buffer->handle, buffer->owner + 64, GI_BUFFER, accept));
    CHECK(!gi_registry_find(registry, buffer->handle, buffer->owner, GI_KERNEL, accept));
    if (!gi_slot_hold(buffer->slot, buffer->handle)) return;
    CHECK(buffer->payload == buffer->block->address);
    if (gi_slot_release(buffer->slot)) retire(buffer);
}

static void *work(void *row) {
    unsigned seed = (unsigned)(uintptr_t)row;
    for (Buffer *mine = row; mine < (Buffer *)row + ROUNDS; mine++) {
        mine->owner = (uint64_t)rand_r(&seed) % OWNERS;
        mine->block = allocate(heaps[mine->owner], GI_GRANULE * (1u + rand_r(&seed) % 16));
        if (mine->block) {
            mine->payload = mine->block->address;
            mine->slot = gi_registry_insert(registry, mine->owner, GI_BUFFER, mine, &mine->handle);
            made++;
            release(atomic_exchange(&shelves[rand_r(&seed) % SHELVES], mine));
        } else {
            refused++;
        }
        CHECK(gi_load(&budget.in_use) <= budget.limit);
        CHECK(gi_load(&budget.committed) <= budget.limit);
        if (rand_r(&seed) % 64 == 0 && gi_heap_cache(heaps[mine->owner]).idle)
            evict(heaps[mine->owner]);
        Buffer *anyones = shelves[rand_r(&seed) % SHELVES];
        if (anyones) (rand_r(&seed) % 8 ? use : release)(anyones);
        if (gi_gate_enter(&gate)) {
            CHECK(behind_gate);
            gi_gate_leave(&gate);
        }
    }
    return NULL;
}

static int compare_handles(const void *left, const void *right) {
    uint64_t a = ((const Buffer *)left)->handle, b = ((const Buffer *)right)->handle;
    return (a > b) - (a < b);
}

int main(void) {
    pthread_t threads[THREADS];
    registry = gi_registry_create();
    for (int i = 0; i < OWNERS; i++) {
        heaps[i] = gi_heap_create(&budget, GI_NO_LIMIT, false);
        CHECK(gi_heap_set_limit(heaps[i], LIMIT));
    }
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, buffers[i]);
    while (made < ROUNDS / 2) sched_yield();
    CHECK(gi_gate_shut(&gate) && !gi_gate_shut(&gate));
    while (!gi_gate_is_drained(&gate)) sched_yield();
    behind_gate = 0;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    for (int i = 0; i < SHELVES; i++) release(shelves[i]);
    CHECK(made == retired && refused > 0 && gi_load(&budget.in_use) == 0);
    Buffer *all = (Buffer *)buffers;
    qsort(all, THREADS * ROUNDS, sizeof *all, compare_handles);
    for (Buffer *each = all + refused; each < all + THREADS * ROUNDS; each++) {
        CHECK(each->handle > each[-1].handle);
        CHECK(each->handle >> (GI_INDEX_BITS + GI_GENERATION_BITS) == 0);
        CHECK(!gi_slot_hold(each->slot, each->handle));
    }
    for (int i = 0; i < OWNERS; i++) {
        gi_usage usage = gi_heap_usage(heaps[i]);
        CHECK(usage.in_use == 0 && usage.peak <= LIMIT && usage.reserved <= GI_SLAB_BYTES);
        CHECK(gi_heap_cache(heaps[i]).idle == usage.reserved);
        evict(heaps[i]);
        gi_heap_destroy(heaps[i]);
    }
    CHECK(gi_load(&budget.reserved) == 0 && gi_load(&budget.committed) == 0);
    gi_registry_destroy(registry);
    printf("core: %lu buffers made and retired, %lu refused\n", made, refused);
}
