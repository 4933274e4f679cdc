// Whether libcu++ can be included: CUDA 13's refuses dialects before C++17, CUDA 12's does not.
#pragma once
#if __has_include(<cuda/std/__cuda/cstdint_prelude.h>) || \
    (__cplusplus >= 201703L && __has_include(<cuda/std/cstdint>))
#define __GPUISO_LIBCUXX
#endif
