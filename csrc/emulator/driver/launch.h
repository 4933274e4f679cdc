/* What the files about functions and their launches share. */
#ifndef GPUISO_EMULATOR_LAUNCH_H
#define GPUISO_EMULATOR_LAUNCH_H

#include "driver.h"

/* ---- function.c ---- */

CUresult function_load(CUfunction handle); /* sleeps; leaves a bad handle to the caller */
int function_attribute(const Function *function, CUfunction_attribute attribute);
int function_max_threads(const Function *function);
int function_max_dynamic_shared(const Function *function);

/* ---- launch.c ---- */

/* Finds a CUfunction or a CUkernel, and the stream. Sleeps if it has to load the function, and
 * then adds one to `loads`, unless that is NULL. */
CUresult launch_target(CUfunction handle, CUstream stream_handle, uint64_t *loads,
                       Function **function, Stream **stream);
CUresult launch_mode(const CUlaunchConfig *config, const Stream *stream, LaunchMode *mode);
CUresult launch_check_block(const CUlaunchConfig *config, unsigned *threads);
/* Checks a launch, and makes its op. The config's stream and attributes are not used. */
CUresult kernel_op_new(Function *function, const CUlaunchConfig *config, LaunchMode mode,
                       void **params, void **extra, Op **op);

/* ---- graph.c ---- */

CUresult node_load(const CUDA_KERNEL_NODE_PARAMS *params); /* sleeps, so it comes first */
/* Checks a kernel node whose function must be in `space`, and makes its op. */
CUresult node_op_new(const CUDA_KERNEL_NODE_PARAMS *params, Space space, LaunchMode mode, Op **op);

/* ---- cluster.c ---- */

/* The cluster that a launch gets, or zeros, and its number of blocks, or 0. */
CUresult cluster_choose(const Function *function, const uint32_t asked[3], uint32_t cluster[3],
                        unsigned *size);
unsigned clusters_resident(unsigned size, unsigned blocks_per_sm, unsigned sm_count);

/* ---- occupancy.c ---- */

unsigned blocks_per_sm(const Function *function, unsigned threads, size_t dynamic_shared);

#endif
