/* Special registers. */
#include "ptx/run/machine.h"

typedef enum {
    ZERO, TID, NTID, CTAID, NCTAID, LANEID, WARPID, NWARPID, SMID, NSMID, LANEMASK, TIME,
    DYNAMIC_SHARED, TOTAL_SHARED, WORKSPACE, GRIDID,
    CLUSTERID, NCLUSTERID, CLUSTER_CTAID, CLUSTER_NCTAID, RANK, CLUSTER_SIZE, EXPLICIT_CLUSTER,
} Quantity;

typedef struct {
    const char *names;
    Quantity quantity;
} Special;

/* The argument of each is the element. The fourth is always zero. */
static const Special VECTORS[] = {
    {"%tid", TID},
    {"%ntid", NTID},
    {"%ctaid", CTAID},
    {"%nctaid", NCTAID},
    {"%clusterid", CLUSTERID},
    {"%nclusterid", NCLUSTERID},
    {"%cluster_ctaid", CLUSTER_CTAID},
    {"%cluster_nctaid", CLUSTER_NCTAID},
};

/* The argument of each is its position among the names. */
static const Special SCALARS[] = {
    {"%cluster_ctarank", RANK},
    {"%cluster_nctarank", CLUSTER_SIZE},
    {"%is_explicit_cluster", EXPLICIT_CLUSTER},
    {"%envreg2 %envreg1", WORKSPACE}, /* its address's low half, and its high half */
    {"%laneid", LANEID},
    {"%warpid", WARPID},
    {"%nwarpid", NWARPID},
    {"%smid", SMID},
    {"%nsmid", NSMID},
    {"%lanemask_lt %lanemask_eq %lanemask_le %lanemask_gt %lanemask_ge", LANEMASK},
    {"%clock_hi %globaltimer_hi %clock %clock64 %globaltimer %globaltimer_lo", TIME},
    {"%dynamic_smem_size", DYNAMIC_SHARED},
    {"%total_smem_size %aggr_smem_size", TOTAL_SHARED},
    {"%gridid", GRIDID},
    {"%envreg0 %envreg3 %envreg4 %envreg5 %envreg6 %envreg7 %envreg8 %envreg9 %envreg10 %envreg11 "
     "%envreg12 %envreg13 %envreg14 %envreg15 %envreg16 %envreg17 %envreg18 %envreg19 %envreg20 "
     "%envreg21 %envreg22 %envreg23 %envreg24 %envreg25 %envreg26 %envreg27 %envreg28 %envreg29 "
     "%envreg30 %envreg31 %pm0 %pm1 %pm2 %pm3 %pm4 %pm5 %pm6 %pm7 %pm0_64 %pm1_64 %pm2_64 %pm3_64 "
     "%pm4_64 %pm5_64 %pm6_64 %pm7_64 %current_graph_exec %reserved_smem_offset_begin "
     "%reserved_smem_offset_end %reserved_smem_offset_cap %reserved_smem_offset_0 "
     "%reserved_smem_offset_1",
     ZERO},
};

bool ptx_find_special_element(Name vector, unsigned element, uint32_t *index) {
    for (size_t i = 0; i < COUNT_OF(VECTORS); i++) {
        if (!name_is(vector, VECTORS[i].names)) continue;
        *index = element < 3 ? VECTORS[i].quantity << 8 | element : ZERO << 8;
        return true;
    }
    return false;
}

bool ptx_find_special(Name name, uint32_t *index) {
    Name suffix = name, vector = ptx_split(&suffix, '.');
    int element = ptx_position(suffix, name_of("x y z w r g b a"), ' ');
    if (element >= 0) return ptx_find_special_element(vector, element % 4, index);
    for (size_t i = 0; i < COUNT_OF(SCALARS); i++) {
        int position = ptx_position(name, name_of(SCALARS[i].names), ' ');
        if (position < 0) continue;
        *index = SCALARS[i].quantity << 8 | position;
        return true;
    }
    return false;
}

static uint64_t lane_mask(unsigned lane, unsigned which) {
    Lanes equal = lane_bit(lane), less = equal - 1;
    return (Lanes[]){less, equal, less | equal, ~(less | equal), ~less}[which];
}

static unsigned sm_id(const PtxLaunch *launch, unsigned index) {
    return launch->sm_ids ? launch->sm_ids[index] : index;
}

static uint64_t uniform_value(const Warp *warp, Quantity quantity, unsigned which) {
    const PtxLaunch *launch = &warp->grid->launch;
    unsigned sm_count = launch->sm_count;
    switch (quantity) {
    case GRIDID: return launch->id;
    case NTID: return launch->block[which];
    case CTAID: return warp->block->id[which];
    case NCTAID: return launch->grid[which];
    case CLUSTERID: return warp->block->cluster->id[which];
    case NCLUSTERID: return launch->grid[which] / launch->cluster[which];
    case CLUSTER_CTAID: return warp->block->id[which] % launch->cluster[which];
    case CLUSTER_NCTAID: return launch->cluster[which];
    case RANK: return warp->block->rank;
    case CLUSTER_SIZE: return warp->grid->cluster_size;
    case EXPLICIT_CLUSTER: return warp->grid->explicit_cluster;
    case WORKSPACE: return launch->cooperative ? (uint32_t)(WORKSPACE_ADDRESS >> 32 * which) : 0;
    case WARPID: return warp->index;
    case NWARPID: return 64;
    case SMID: return sm_id(launch, warp->block->serial % sm_count);
    case NSMID: return sm_id(launch, sm_count - 1) + 1;
    case TIME: return ptx_now() >> (which < 2 ? 32 : 0); /* the clock runs at 1 GHz */
    case DYNAMIC_SHARED: return launch->dynamic_shared_bytes;
    case TOTAL_SHARED: return warp->grid->shared_bytes;
    default: return 0;
    }
}

void ptx_read_special(const Warp *warp, uint32_t index, Row values) {
    Quantity quantity = index >> 8;
    unsigned which = index & 0xFF;
    if (quantity == TID) {
        memcpy(values, warp->thread_id[which], sizeof(Row));
    } else if (quantity == LANEID || quantity == LANEMASK) {
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            values[lane] = quantity == LANEID ? lane : lane_mask(lane, which);
    } else {
        fill_row(values, uniform_value(warp, quantity, which));
    }
}
