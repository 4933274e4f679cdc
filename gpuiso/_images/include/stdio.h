// NVRTC itself has printf, the only function here that device code can call.
#pragma once
#define EOF (-1)
