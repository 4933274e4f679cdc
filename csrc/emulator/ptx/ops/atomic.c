/* atom and red. They are atomic on the host too, since other streams run on other threads. */
#include "ptx/ops/formats.h"
#include "ptx/ops/integer.h"
#include "ptx/ops/memory.h"

static double combine_reals(const Instruction *in, double old, double b, UNUSED double c) {
    return in->operation == OP_ADD ? old + b : in->operation == OP_MIN ? fmin(old, b) : fmax(old, b);
}

static uint64_t updated(const Instruction *in, uint64_t old, uint64_t b, uint64_t c, bool in_shared) {
    if (in->operation == OP_CAS) return old == b ? c : old;
    if (!is_float(in->type)) return combine(in->operation, old, b, in->sign) & in->mask;
    Instruction arithmetic = *in;
    /* Single-precision sums flush subnormals in global memory only. */
    if (in->type == F32 && !in_shared) arithmetic.flags |= FLAG_FTZ;
    return ptx_map_elements(&arithmetic, combine_reals, old, b, 0);
}

/* On failure `expected` becomes what was found. */
static bool replace(uint8_t *place, unsigned size, uint64_t *expected, uint64_t value) {
    uint64_t wanted = *expected;
    WITH_WORD(size, *expected = __sync_val_compare_and_swap((Word *)place, (Word)wanted, (Word)value))
    return *expected == wanted;
}

static void atomic(Warp *warp, const Instruction *in, Lanes lanes) {
    uint8_t *places[WARP_SIZE];
    locate_vector(warp, in, lanes, ACCESS_ATOMIC, places);
    flush_stores(warp->grid);
    unsigned size = bits_of(in->type) / 8;
    Row olds[8], scratch[2]; /* results wait here, since they may overwrite later sources */
    bool in_vain = false;
    for (unsigned i = 0; i < in->vector; i++) {
        const uint64_t *b = source_row(warp, in, 1 + i, scratch[0]);
        const uint64_t *c = in->operation == OP_CAS ? source_row(warp, in, 2, scratch[1]) : b;
        FOR_EACH_LANE(lane, lanes) {
            uint8_t *place = places[lane] + i * size;
            bool in_shared = in->type == F32 && ptx_block_holding(warp, place);
            uint64_t old = load_strongly(place, size), value;
            do value = updated(in, old, b[lane], c[lane], in_shared);
            while (!replace(place, size, &old, value));
            olds[i][lane] = old;
            in_vain |= value == old;
        }
    }
    for (unsigned i = 0; i < in->dest_count; i++) copy_lanes(dest_row(warp, in, i), olds[i], lanes);
    warp->polled |= in_vain; /* as when a lock is taken */
}

static void exchange_wide(Warp *warp, const Instruction *in, Lanes lanes) {
    uint8_t *places[WARP_SIZE];
    locate_vector(warp, in, lanes, ACCESS_ATOMIC, places);
    flush_stores(warp->grid);
    Row scratch[4];
    const uint64_t *halves[4]; /* what is compared, if anything is, and then what is stored */
    unsigned stored = in->operation == OP_CAS ? 2 : 0;
    for (unsigned i = 0; i < stored + 2; i++) halves[i] = source_row(warp, in, 1 + i, scratch[i]);
    ptx_lock_wide_accesses();
    FOR_EACH_LANE(lane, lanes) {
        uint64_t old[2], value[2] = {halves[stored][lane], halves[stored + 1][lane]};
        memcpy(old, places[lane], sizeof old);
        if (!stored || (old[0] == halves[0][lane] && old[1] == halves[1][lane]))
            memcpy(places[lane], value, sizeof value);
        else warp->polled = true;
        for (unsigned i = 0; i < 2; i++) dest_row(warp, in, i)[lane] = old[i];
    }
    ptx_unlock_wide_accesses();
}

#define WHERE " global|" SHARED_SPACE "? relaxed|acquire|release|acq_rel?" SCOPE CACHE_POLICY

/* red is atom without a result. */
#define ATOMIC(modifiers, types, min_sm)                           \
    {"atom", modifiers WHERE, types, 0, "Vavh", atomic, min_sm},   \
    {"red", modifiers WHERE, types, 0, "avh", atomic, min_sm}

const Form ptx_atomic_forms[] = {
    ATOMIC("add", INT32_TYPES | T(U64) | FLOAT_TYPES, 0),
    ATOMIC("min|max", INT32_TYPES | INT64_TYPES, 0),
    ATOMIC("inc|dec", T(U32), 0),
    ATOMIC("and|or|xor", WORD_TYPES, 0),
    ATOMIC("add noftz", F16_TYPES, 60),
    ATOMIC("add noftz", BF16_TYPES, 90),
    ATOMIC("add v2|v4", T(F32), 90),
    ATOMIC("add|min|max noftz v2|v4|v8", F16_TYPES | BF16_TYPES, 90),
    {"atom", "exch" WHERE, WORD_TYPES, 0, "Tath", atomic, 0},
    {"atom", "cas" WHERE, BIT_TYPES, 0, "Tatt", atomic, 0},
    {"atom", "exch" WHERE, T(B128), 0, "Vavh", exchange_wide, 90},
    {"atom", "cas" WHERE, T(B128), 0, "Vavv", exchange_wide, 90},
    {0},
};
