// NVRTC itself has malloc, free, abs, labs and llabs.
#pragma once
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
