// NVIDIA's header, kept from declaring uint64_t against <stdint.h>.
#include "gpuiso_cuda_helpers.h"
#include_next <cuda_awbarrier.h>
