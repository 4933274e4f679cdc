// Includes <cuda/std/cstdint>, with the types on which it disagrees with nvcc renamed.
// Its include guard then keeps it from declaring them again.
#pragma once
#define int64_t __gpuiso_int64_t
#define uint64_t __gpuiso_uint64_t
#define int_least64_t __gpuiso_int_least64_t
#define uint_least64_t __gpuiso_uint_least64_t
#define int_fast16_t __gpuiso_int_fast16_t
#define uint_fast16_t __gpuiso_uint_fast16_t
#define int_fast32_t __gpuiso_int_fast32_t
#define uint_fast32_t __gpuiso_uint_fast32_t
#define int_fast64_t __gpuiso_int_fast64_t
#define uint_fast64_t __gpuiso_uint_fast64_t
#define intptr_t __gpuiso_intptr_t
#define uintptr_t __gpuiso_uintptr_t
#define intmax_t __gpuiso_intmax_t
#define uintmax_t __gpuiso_uintmax_t
#include <cuda/std/cstdint>
#undef int64_t
#undef uint64_t
#undef int_least64_t
#undef uint_least64_t
#undef int_fast16_t
#undef uint_fast16_t
#undef int_fast32_t
#undef uint_fast32_t
#undef int_fast64_t
#undef uint_fast64_t
#undef intptr_t
#undef uintptr_t
#undef intmax_t
#undef uintmax_t

namespace cuda {
namespace std {
inline namespace _LIBCUDACXX_ABI_NAMESPACE {
using ::int64_t; using ::uint64_t; using ::int_least64_t; using ::uint_least64_t;
using ::int_fast16_t; using ::uint_fast16_t; using ::int_fast32_t; using ::uint_fast32_t;
using ::int_fast64_t; using ::uint_fast64_t; using ::intptr_t; using ::uintptr_t; using ::intmax_t;
using ::uintmax_t;
}
}
}
