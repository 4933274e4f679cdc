/* Usage: registry_contention THREADS striped|single
 * Prints the nanoseconds for an insertion, a lookup and a removal, with every thread at it.
 * Owners that share a stripe share its lock, which is how "single" gets a single one. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/backoff.h"
#include "core/registry.h"

enum { ROUNDS = 2000000, MOST_THREADS = 64, OWNERS_APART_ON_ONE_STRIPE = 1 << 16 };

static gi_registry *registry;

static bool accept(void *object) { return object != NULL; }

static void *churn(void *owner_id) {
    uint64_t owner = (uintptr_t)owner_id, handle;
    for (int i = 0; i < ROUNDS; i++) {
        gi_slot *slot = gi_registry_insert(registry, owner, GI_BUFFER, &handle, &handle);
        if (!gi_registry_find(registry, handle, owner, GI_BUFFER, accept)) abort();
        if (gi_slot_kill(slot, handle) != GI_NOT_HELD) abort();
        gi_registry_recycle(registry, slot);
    }
    return NULL;
}

int main(int argc, char **argv) {
    uintptr_t count = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MOST_THREADS) return 2;
    uintptr_t step = strcmp(argv[2], "single") ? 1 : OWNERS_APART_ON_ONE_STRIPE;
    pthread_t threads[MOST_THREADS];
    registry = gi_registry_create();
    double start = gi_now();
    for (uintptr_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, churn, (void *)(i * step));
    for (uintptr_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%f\n", 1e9 * (gi_now() - start) / ROUNDS);
}
