/* The device's limits, which are an H100's. */
#ifndef GPUISO_EMULATOR_HARDWARE_H
#define GPUISO_EMULATOR_HARDWARE_H

#include <stdint.h>

enum {
    WARP_THREADS = 32,
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_Z = 64,
    MAX_GRID_X = INT32_MAX,
    MAX_GRID_YZ = 65535,
    GREATEST_PRIORITY = -5,

    DEFAULT_SHARED_BYTES = 48 * 1024,
    OPT_IN_SHARED_BYTES = 227 * 1024,
    RESERVED_SHARED_BYTES = 1024, /* the driver's, in each block */

    SM_THREADS = 2048,
    SM_BLOCKS = 32,
    SM_REGISTERS = 65536,
    SM_SHARED_BYTES = OPT_IN_SHARED_BYTES + RESERVED_SHARED_BYTES,

    CLUSTER_CAPABILITY = 90, /* the first with clusters and dependent launch */
    PORTABLE_CLUSTER_BLOCKS = 8,
};

#endif
