// For the headers that give libcu++'s names to std. They go one by one, since with a
// using-directive sqrt, move and others would be ambiguous after `using namespace std`.
#pragma once
#ifndef _CUDA_STD_CSTDINT
#include "stdint.h"  // Ahead of libcu++, so that a later <stdint.h> costs no second compile.
#endif
#include "initializer_list"

#define __GPUISO_USE(name) using ::cuda::std::name;

namespace std {
using ::ptrdiff_t;
using ::size_t;
typedef decltype(nullptr) nullptr_t;
}
