// The overloads of <cmath>. All are templates, so NVRTC's functions win where they match exactly.
#pragma once
namespace __gpuiso {
// The type that an argument is computed in. Anything but a number takes an overload out.
__device__ float __real(float *);
__device__ double __real(double *);
template <class _T, class = decltype(_T() % _T()), class = char[__is_class(_T) ? -1 : 1]>
__device__ double __real(_T *);

template <class _T, class _U = _T, class _V = _T>
using __common = decltype(__gpuiso::__real((_T *)0) + __gpuiso::__real((_U *)0) +
                          __gpuiso::__real((_V *)0));
}

#define __GPUISO_EXPORT(name) \
    namespace std {           \
    using ::name;             \
    using ::name##f;          \
    }
#define __GPUISO_UNARY(name)                                            \
    template <class _T, class _R = __gpuiso::__common<_T>>              \
    __device__ inline auto name(_T __x) -> decltype(::name(_R())) {     \
        return ::name(_R(__x));                                         \
    }                                                                   \
    __GPUISO_EXPORT(name)
#define __GPUISO_BINARY(name)                                            \
    template <class _T, class _U, class _R = __gpuiso::__common<_T, _U>> \
    __device__ inline _R name(_T __x, _U __y) {                          \
        return ::name(_R(__x), _R(__y));                                 \
    }                                                                    \
    __GPUISO_EXPORT(name)
#define __GPUISO_SCALING(name, exponent)                   \
    template <class _T, class _R = __gpuiso::__common<_T>> \
    __device__ inline _R name(_T __x, exponent __n) {      \
        return ::name(_R(__x), __n);                       \
    }                                                      \
    __GPUISO_EXPORT(name)

__GPUISO_UNARY(acos) __GPUISO_UNARY(acosh) __GPUISO_UNARY(asin) __GPUISO_UNARY(asinh)
__GPUISO_UNARY(atan) __GPUISO_UNARY(atanh) __GPUISO_UNARY(cbrt) __GPUISO_UNARY(ceil)
__GPUISO_UNARY(cos) __GPUISO_UNARY(cosh) __GPUISO_UNARY(erf) __GPUISO_UNARY(erfc)
__GPUISO_UNARY(exp) __GPUISO_UNARY(exp2) __GPUISO_UNARY(expm1) __GPUISO_UNARY(fabs)
__GPUISO_UNARY(floor) __GPUISO_UNARY(ilogb) __GPUISO_UNARY(lgamma) __GPUISO_UNARY(llrint)
__GPUISO_UNARY(llround) __GPUISO_UNARY(log) __GPUISO_UNARY(log10) __GPUISO_UNARY(log1p)
__GPUISO_UNARY(log2) __GPUISO_UNARY(logb) __GPUISO_UNARY(lrint) __GPUISO_UNARY(lround)
__GPUISO_UNARY(nearbyint) __GPUISO_UNARY(rint) __GPUISO_UNARY(round) __GPUISO_UNARY(sin)
__GPUISO_UNARY(sinh) __GPUISO_UNARY(sqrt) __GPUISO_UNARY(tan) __GPUISO_UNARY(tanh)
__GPUISO_UNARY(tgamma) __GPUISO_UNARY(trunc)
__GPUISO_BINARY(atan2) __GPUISO_BINARY(copysign) __GPUISO_BINARY(fdim) __GPUISO_BINARY(fmax)
__GPUISO_BINARY(fmin) __GPUISO_BINARY(fmod) __GPUISO_BINARY(hypot) __GPUISO_BINARY(nextafter)
__GPUISO_BINARY(remainder)
__GPUISO_SCALING(frexp, int *) __GPUISO_SCALING(ldexp, int)
__GPUISO_SCALING(scalbln, long) __GPUISO_SCALING(scalbn, int)

template <class _T, class _U, class _V, class _R = __gpuiso::__common<_T, _U, _V>>
__device__ inline _R fma(_T __x, _U __y, _V __z) {
    return ::fma(_R(__x), _R(__y), _R(__z));
}
template <class _T, class _U, class _R = __gpuiso::__common<_T, _U>>
__device__ inline _R remquo(_T __x, _U __y, int *__quotient) {
    return ::remquo(_R(__x), _R(__y), __quotient);
}
__GPUISO_EXPORT(fma) __GPUISO_EXPORT(remquo)

// NVRTC computes pow(float, int) in float and nvcc in double. No overload can beat that exact
// match, so the name is led to a set without it.
__device__ inline float __gpuiso_pow(float __x, float __y) { return ::powf(__x, __y); }
__device__ inline double __gpuiso_pow(double __x, double __y) { return ::pow(__x, __y); }
template <class _T, class _U, class _R = __gpuiso::__common<_T, _U>>
__device__ inline _R __gpuiso_pow(_T __x, _U __y) {
    return ::__gpuiso_pow(_R(__x), _R(__y));
}
namespace std {
using ::__gpuiso_pow;
}
#ifndef pow
#define pow __gpuiso_pow
#endif

// NVRTC's own return int, so std gets these alone. Being one entity in both namespaces, they are
// not ambiguous after `using namespace std`. The second form takes what converts, such as __half.
#define __GPUISO_PREDICATE(name)                                                      \
    namespace __gpuiso {                                                              \
    template <class _T, class _R = __common<_T>>                                      \
    __device__ inline bool name(_T __x) { return ::name(_R(__x)); }                   \
    template <class = void>                                                           \
    __device__ inline bool name(float __x) { return ::name(__x); }                    \
    }                                                                                 \
    using __gpuiso::name;                                                             \
    namespace std {                                                                   \
    using __gpuiso::name;                                                             \
    }
__GPUISO_PREDICATE(isfinite) __GPUISO_PREDICATE(isinf) __GPUISO_PREDICATE(isnan)
__GPUISO_PREDICATE(signbit)
