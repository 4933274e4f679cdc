// What nvcc gives a file that includes nothing, but for the slow <algorithm>, <limits>,
// <type_traits> and <utility>. Coming first, it also settles int64_t and pow before others can.
#pragma once
#include "stdint.h"

#include "assert.h"
#include "cmath"
#include "cstddef"
#include "cstdlib"
#include "limits.h"
#include "stdio.h"
#include "string.h"
#include "sys/types.h"
#include "time.h"
