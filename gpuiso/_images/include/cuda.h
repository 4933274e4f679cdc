// NVIDIA's header, for its types. NVRTC refuses even the declaration of a host function, and the
// slot for Windows' calling convention is the only place where they can be marked __device__.
#pragma once
#include <stdint.h>
#include <stdlib.h>

// The types of callbacks have that slot too, as CUDA_CB, and must stay unmarked. A macro is not
// expanded within itself, so CUDA_CB stays as it is there, and becomes __stdcall in CUDAAPI.
#define __GPUISO_MARK_CUDA_CB
#define __GPUISO_MARK___stdcall __device__
#define __GPUISO_PASTE_MARK(slot) __GPUISO_MARK_##slot
#define __GPUISO_MARK(slot) __GPUISO_PASTE_MARK(slot)

#define _WIN32
#define __stdcall __GPUISO_MARK(CUDA_CB)
#include_next <cuda.h>
#undef __stdcall
#undef _WIN32

#undef CUDAAPI
#define CUDAAPI
#undef CUDA_CB
#define CUDA_CB
