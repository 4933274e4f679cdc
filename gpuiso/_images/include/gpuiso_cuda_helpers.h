// Under NVRTC these two declare a uint64_t of their own. Otherwise they take that of <stdint.h>.
#if defined(__GPUISO_STDINT) && defined(__CUDACC_RTC__)
#undef __CUDACC_RTC__
#include <cuda_pipeline_helpers.h>
#if __CUDA_ARCH__ >= 700
#include <cuda_awbarrier_helpers.h>
#endif
#define __CUDACC_RTC__ 1
#endif
