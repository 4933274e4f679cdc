/* A primary grid's latest stores, which its dependent need not see before griddepcontrol.wait.
 *
 * They are made at once, since the primary's own threads read them. While the dependent runs ahead
 * they are taken back, and before the primary goes on they are made again.
 */
#include "ptx/run/machine.h"

enum { MAX_UNFLUSHED = 1 << 16 };

void ptx_note_store(Grid *grid, uint8_t *place, unsigned size) {
    if (!grid->unflushed) grid->unflushed = ptx_resize(grid, NULL, MAX_UNFLUSHED * sizeof(Store));
    if (grid->unflushed_count == MAX_UNFLUSHED) flush_stores(grid);
    Store *store = &grid->unflushed[grid->unflushed_count++];
    *store = (Store){.place = place, .size = size};
    memcpy(&store->other, place, size);
}

static void swap(Store *store) {
    uint64_t present = 0;
    memcpy(&present, store->place, store->size);
    memcpy(store->place, &store->other, store->size);
    store->other = present;
}

void ptx_hide_stores(Grid *grid, bool hidden) {
    if (grid->stores_hidden == hidden) return;
    grid->stores_hidden = hidden;
    unsigned count = grid->unflushed_count;
    for (unsigned i = 0; i < count; i++) swap(&grid->unflushed[hidden ? count - 1 - i : i]);
}
