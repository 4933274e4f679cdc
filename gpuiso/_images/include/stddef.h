// NVRTC itself has size_t, ptrdiff_t and NULL.
#pragma once
typedef decltype(nullptr) nullptr_t;
typedef struct alignas(16) {
    char __bytes[32];
} max_align_t;

#undef offsetof  // libcu++'s is no constant expression.
#define offsetof(type, ...) ((::size_t)__INTADDR__(&((type *)0)->__VA_ARGS__))
