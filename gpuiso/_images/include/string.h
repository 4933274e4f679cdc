// NVRTC itself has memcpy and memset, the only functions here that device code can call.
#pragma once
#include "stddef.h"
