/* Loads, stores, address conversions and fences. */
#include "ptx/ops/memory.h"

#include <pthread.h>

static pthread_mutex_t wide_access_lock = PTHREAD_MUTEX_INITIALIZER;

void ptx_lock_wide_accesses(void) { pthread_mutex_lock(&wide_access_lock); }
void ptx_unlock_wide_accesses(void) { pthread_mutex_unlock(&wide_access_lock); }

static bool needs_lock(const Instruction *in) {
    return in->source_type == B128 && in->flags & FLAG_STRONG;
}

/* Whether a whole warp moves one plain value in each lane. Only that has shortcuts. */
static bool is_plain(const Instruction *in, Lanes lanes) {
    return lanes == ALL_LANES && in->vector == 1 && !(in->flags & FLAG_STRONG);
}

static uint8_t *locate_coalesced(Warp *warp, const Instruction *in, Access access) {
    Row scratch;
    const uint64_t *addresses = source_row(warp, in, 0, scratch);
    return ptx_locate_coalesced(warp, in, addresses, bits_of(in->type) / 8, access);
}

/* A kernel parameter is the same for every lane. */
WIDE_VECTORS static bool load_parameter(Warp *warp, const Instruction *in) {
    const Operand *address = &in->operands[in->dest_count];
    uint64_t size = bits_of(in->type) / 8, value, offset = address->value;
    if (address->kind != OPERAND_IMMEDIATE || offset & (size - 1) || offset >= STACK_START ||
        offset + size > warp->grid->kernel->param_bytes)
        return false;
    WITH_WORD(size, value = *(const Word *)(warp->grid->params + offset))
    fill_row(dest_row(warp, in, 0), extend(value, in->sign) & low_bits(in->operands[0].bits));
    return true;
}

WIDE_VECTORS static bool load_coalesced(Warp *warp, const Instruction *in) {
    const uint8_t *first = locate_coalesced(warp, in, ACCESS_READ);
    if (!first) return false;
    uint64_t *row = dest_row(warp, in, 0), sign = in->sign, mask = low_bits(in->operands[0].bits);
    WITH_WORD(bits_of(in->type) / 8, LANES_ARE_INDEPENDENT for (unsigned i = 0; i < WARP_SIZE; i++)
                                         row[i] = extend(((const Word *)first)[i], sign) & mask)
    return true;
}

WIDE_VECTORS static bool store_coalesced(Warp *warp, const Instruction *in) {
    uint8_t *first = locate_coalesced(warp, in, ACCESS_WRITE);
    if (!first) return false;
    Row scratch;
    const uint64_t *row = source_row(warp, in, 1, scratch);
    WITH_WORD(bits_of(in->type) / 8, LANES_ARE_INDEPENDENT for (unsigned i = 0; i < WARP_SIZE; i++)
                                         ((Word *)first)[i] = row[i])
    return true;
}

/* Compilers merge loads into a wider one, which may end beyond its object. It must still be aligned,
 * and what it reads beyond the bytes in use is garbage. */
void ptx_load_used_bytes(Warp *warp, const Instruction *in, Lanes lanes) {
    Row scratch, last;
    const uint64_t *addresses = source_row(warp, in, 0, scratch);
    unsigned size = bits_of(in->type) / 8;
    uint8_t *places[WARP_SIZE];
    FOR_EACH_LANE(lane, lanes) {
        if (addresses[lane] % (size * in->vector))
            locate_vector(warp, in, lane_bit(lane), ACCESS_READ, places);
        last[lane] = addresses[lane] + in->used_bytes - 1;
    }
    ptx_locate(warp, in, last, lanes, 1, ACCESS_READ, places);
    ptx_locate(warp, in, addresses, lanes, 1, ACCESS_READ, places);
    for (unsigned i = 0, offset = 0; i < in->vector; i++, offset += size)
        FOR_EACH_LANE(lane, lanes) {
            uint64_t value = 0;
            for (unsigned at = offset + size; at-- > offset;)
                value = value << 8 | (at < in->used_bytes ? places[lane][at] : GARBAGE);
            dest_row(warp, in, i)[lane] = extend(value, in->sign) & low_bits(in->operands[i].bits);
        }
}

static void load(Warp *warp, const Instruction *in, Lanes lanes) {
    if (is_plain(in, lanes) && (in->space == SPACE_PARAM ? load_parameter : load_coalesced)(warp, in))
        return;
    uint8_t *places[WARP_SIZE];
    locate_vector(warp, in, lanes, ACCESS_READ, places);
    unsigned size = bits_of(in->type) / 8;
    if (needs_lock(in)) ptx_lock_wide_accesses();
    for (unsigned i = 0, offset = 0; i < in->vector; i++, offset += size) {
        uint64_t *row = dest_row(warp, in, i);
        if (in->flags & FLAG_STRONG)
            FOR_EACH_LANE(lane, lanes) row[lane] = load_strongly(places[lane] + offset, size);
        else
            WITH_WORD(size, IN_EACH_LANE(lane, lanes, row[lane] = *(Word *)(places[lane] + offset)))
        if (!in->sign || in->operands[i].bits == 8 * size) continue;
        uint64_t mask = low_bits(in->operands[i].bits);
        FOR_EACH_LANE(lane, lanes) row[lane] = extend(row[lane], in->sign) & mask;
    }
    if (needs_lock(in)) ptx_unlock_wide_accesses();
    if (in->flags & FLAG_STRONG) warp->polled = true;
}

static void note_global_stores(Warp *warp, const Instruction *in, Lanes lanes, uint8_t **places) {
    if (in->flags & FLAG_STRONG) return flush_stores(warp->grid);
    Row scratch;
    const uint64_t *addresses = source_row(warp, in, 0, scratch);
    unsigned size = bits_of(in->type) / 8;
    FOR_EACH_LANE(lane, lanes)
        for (unsigned i = 0; addresses[lane] < PTX_GLOBAL_LIMIT && i < in->vector; i++)
            ptx_note_store(warp->grid, places[lane] + i * size, size);
}

static void store(Warp *warp, const Instruction *in, Lanes lanes) {
    bool noted = warp->grid->overlap.has_dependent && in->space <= SPACE_GLOBAL;
    if (!noted && is_plain(in, lanes) && store_coalesced(warp, in)) return;
    uint8_t *places[WARP_SIZE];
    locate_vector(warp, in, lanes, ACCESS_WRITE, places);
    if (noted) note_global_stores(warp, in, lanes, places);
    unsigned size = bits_of(in->type) / 8;
    if (needs_lock(in)) ptx_lock_wide_accesses();
    for (unsigned i = 0, offset = 0; i < in->vector; i++, offset += size) {
        Row scratch;
        const uint64_t *row = source_row(warp, in, 1 + i, scratch);
        if (in->flags & FLAG_STRONG)
            WITH_WORD(size, FOR_EACH_LANE(lane, lanes) __atomic_store_n(
                                (Word *)(places[lane] + offset), row[lane], __ATOMIC_SEQ_CST))
        else
            WITH_WORD(size, IN_EACH_LANE(lane, lanes, *(Word *)(places[lane] + offset) = row[lane]))
    }
    if (needs_lock(in)) ptx_unlock_wide_accesses();
}

LANEWISE(to_generic) { return (a + window_of(in->space)) & in->mask; }
LANEWISE(from_generic) { return (a - window_of(in->space)) & in->mask; }

LANEWISE(is_in_space) {
    if (in->space == SPACE_GLOBAL) return a < PTX_GLOBAL_LIMIT;
    return a - window_of(in->space) < WINDOW_SIZE;
}

static void is_shared(Warp *warp, const Instruction *in, Lanes lanes) {
    Row scratch;
    const uint64_t *addresses = source_row(warp, in, 0, scratch);
    FOR_EACH_LANE(lane, lanes) {
        uint64_t rank = (addresses[lane] - SHARED_WINDOW) >> RANK_SHIFT;
        dest_row(warp, in, 0)[lane] =
            in->flags & FLAG_CLUSTER ? rank < warp->grid->cluster_size : rank == warp->block->rank;
    }
}

/* Constants have global addresses, so only their variables tell them apart. */
static void is_constant(Warp *warp, const Instruction *in, Lanes lanes) {
    Row scratch;
    const uint64_t *addresses = source_row(warp, in, 0, scratch);
    const PtxModule *module = warp->grid->module;
    FOR_EACH_LANE(lane, lanes) {
        bool found = false;
        for (size_t i = 0; !found && i < module->variables.count; i++) {
            const Variable *variable = &module->variables.items[i];
            found = variable->info.constant && addresses[lane] - variable->address < variable->info.size;
        }
        dest_row(warp, in, 0)[lane] = found;
    }
}

static void fence(Warp *warp, UNUSED const Instruction *in, UNUSED Lanes lanes) {
    __sync_synchronize();
    flush_stores(warp->grid);
    warp->polled = true;
}

LANEWISE(create_policy) { return 0; } /* a policy is opaque, and only ever a hint */

#define MEMORY_TYPES (VALUE_TYPES | T(B8) | T(U8) | T(S8))
#define SPACES "global|local|" SHARED_SPACE "|param|param::entry|param::func"
#define EVICTION                                                                             \
    " L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate?" \
    " L2::evict_normal|L2::evict_first|L2::evict_last?"
#define ACCESS " mmio?" SCOPE EVICTION CACHE_POLICY
#define LOAD \
    SPACES "|const? weak|volatile|relaxed|acquire? ca|cg|cs|lu|cv? nc? L2::64B|L2::128B|L2::256B?" ACCESS
#define STORE SPACES "? weak|volatile|relaxed|release? wb|cg|cs|wt?" ACCESS
#define L2_PRIORITY "L2::evict_last|L2::evict_normal|L2::evict_first|L2::evict_unchanged"

const Form ptx_memory_forms[] = {
    {"ld", LOAD " v2|v4|v8?", MEMORY_TYPES, 0, "Vah", load, 0},
    {"ld", LOAD, T(B128), 0, "Vah", load, 70},
    {"ldu", "global? v2|v4?", MEMORY_TYPES, 0, "Va", load, 0},
    {"ldu", "global?", T(B128), 0, "Va", load, 70},
    {"st", STORE " v2|v4|v8?", MEMORY_TYPES, 0, "avh", store, 0},
    {"st", STORE, T(B128), 0, "avh", store, 70},
    {"cvta", SPACES "|const", T(U64), 0, "Tt", to_generic, 0},
    {"cvta", SPACES "|const to", T(U64), 0, "Tt", from_generic, 0},
    {"cvta", SPACES "|const to?", T(U32), 0, "Tt", NULL, 0},
    {"isspacep", SHARED_SPACE, 0, 0, "Pn", is_shared, 0},
    {"isspacep", SPACES, 0, 0, "Pn", is_in_space, 0},
    {"isspacep", "const", 0, 0, "Pn", is_constant, 0},
    {"membar", "cta|gl|sys", 0, 0, "", fence, 0},
    {"membar", "proxy alias", 0, 0, "", fence, 0},
    {"fence", "sc|acq_rel|acquire|release? cta|cluster|gpu|sys "
              "sync_restrict::shared::cta|sync_restrict::shared::cluster|mbarrier_init?", 0, 0, "", fence, 70},
    {"fence", "proxy alias", 0, 0, "", fence, 70},
    {"fence", "proxy async global|shared::cta|shared::cluster?", 0, 0, "", ptx_do_nothing, 90},
    {"prefetch", "global|local? L1|L2|L2::evict_last|L2::evict_normal", 0, 0, "a", ptx_do_nothing, 0},
    {"prefetchu", "L1", 0, 0, "a", ptx_do_nothing, 0},
    {"applypriority", "global? L2::evict_normal", 0, 0, "au", ptx_do_nothing, 80},
    {"discard", "global? L2", 0, 0, "au", ptx_do_nothing, 80},
    {"createpolicy", "fractional " L2_PRIORITY " " L2_PRIORITY "?", T(B64), 0, "T?u", create_policy, 80},
    {"createpolicy", "range global? " L2_PRIORITY " " L2_PRIORITY "?", T(B64), 0, "Tauu",
     create_policy, 80},
    {"createpolicy", "cvt L2", T(B64), 0, "Tt", create_policy, 80},
    {0},
};
