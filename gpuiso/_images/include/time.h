// NVRTC itself has clock and clock_t.
#pragma once
typedef long long time_t;  // nvcc's is long, but libcu++ declares this one.
#define CLOCKS_PER_SEC 1000000L
