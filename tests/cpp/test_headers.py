"""The C and C++ headers that NVRTC lacks. What these tests expect is what nvcc gives."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
from support.toolchain import run_tool

import gpuiso
from gpuiso.errors import CompileError, DeviceFaultError

INCLUDE = Path(gpuiso.__file__).parent / "_images" / "include"


def build(tenant, source, *options):
    return tenant.compile(source, "k", options=options)


HEADERS = sorted(
    str(path.relative_to(INCLUDE))
    for path in INCLUDE.rglob("*")
    if path.is_file() and not path.name.startswith("gpuiso_")
)
C_HEADERS = [name for name in HEADERS if name.endswith(".h")]
NVIDIA_HEADERS = [
    "cooperative_groups.h",
    "cooperative_groups/memcpy_async.h",
    "cooperative_groups/reduce.h",
    "cub/block/block_reduce.cuh",
    "cub/warp/warp_scan.cuh",
    "cuComplex.h",
    "cuda/atomic",
    "cuda/barrier",
    "cuda/pipeline",
    "cuda/std/chrono",
    "cuda_bf16.h",
    "cuda_fp16.h",
    "cuda_fp8.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "device_launch_parameters.h",
    "math_constants.h",
    "mma.h",
]
# Fails the compile if the prelude is there to make up for what a header lacks.
NO_PRELUDE = '#ifdef RAND_MAX\n#error "the first compile failed"\n#endif\n'
SAME = """
template <class A, class B> struct Same { static const bool value = false; };
template <class A> struct Same<A, A> { static const bool value = true; };
#define IS(type, ...) Same<type, decltype(__VA_ARGS__)>::value
"""


def includes(names):
    return "".join(f"#include <{name}>\n" for name in names)


def program(head, expressions):
    """Give a kernel that stores the expressions, which may use f = 2, d = 2 and i = 3."""
    stores = "".join(f"out[{n}] = ({text});\n" for n, text in enumerate(expressions))
    return f"{head}{SAME}__global__ void k(double *out, float f, double d, int i) {{\n{stores}}}"


def run(tenant, kernel, expressions):
    out = tenant.zeros(len(expressions), np.float64)
    kernel.launch(out, 2.0, 2.0, 3, grid=1, block=1)
    return dict(zip(expressions, out.to_numpy().tolist(), strict=True))


def check(tenant, head, expected, *options):
    assert run(tenant, build(tenant, program(head, expected), *options), expected) == expected


C_HEAD = includes(["cfloat", "cinttypes", "climits", "cmath", "cstddef", "cstdlib", "cstring"])
C_HEAD += """
struct Record { char tag; double values[3]; };
enum { LAST = offsetof(Record, values[2]) };
constexpr float LOWEST = -INFINITY;
__device__ float NOTHING = NAN;
#if UINT64_C(1) << 40 < SIZE_MAX && INT_MAX < LONG_MAX && CHAR_MIN < CHAR_MAX
enum { IN_DIRECTIVES = 1 };
#endif
__device__ int bits(float x) { int n; std::memcpy(&n, &x, 4); return n; }
namespace open {
using namespace std;
__device__ double mix(float f, int i) {
    return sqrt(f * f) + abs(-i) + min(f, 1.f) + max(i, 1) + isnan(f) + isinf(i) + pow(f, i);
}
}
"""
C_VALUES = {
    "IS(long, int64_t()) && IS(long, intptr_t()) && IS(long, std::int_fast16_t())": 1,
    "IS(unsigned long, uint64_t()) && IS(signed char, std::int8_t())": 1,
    "IS(long, INT64_MIN) && IS(unsigned long, SIZE_MAX) && IS(unsigned, UINT32_C(1))": 1,
    "IS(long, LONG_MAX) && IS(unsigned long long, ULLONG_MAX) && IS(int, UINT16_MAX)": 1,
    "IS(float, FLT_MAX) && IS(float, INFINITY) && IS(float, NAN) && IS(double, HUGE_VAL)": 1,
    "IS(float, std::sqrt(f)) && IS(double, std::sqrt(i)) && IS(double, sqrt(i))": 1,
    "IS(float, std::abs(f)) && IS(long, std::abs(1L)) && IS(int, std::abs(i))": 1,
    "IS(float, pow(f, f)) && IS(double, pow(f, i)) && IS(double, std::pow(f, i))": 1,
    "IS(double, fmax(f, 0)) && IS(double, std::fma(f, f, i)) && IS(float, ldexp(f, i))": 1,
    "IS(bool, std::isnan(f)) && IS(long, std::lround(i))": 1,
    "IN_DIRECTIVES": 1,
    "LAST": 24,
    "alignof(std::max_align_t)": 16,
    "sizeof(PRId64 PRIu32)": 4,
    "INT64_MIN": -(2**63),
    "INT32_MIN": -(2**31),
    "UINT32_MAX + 1": 0,
    "FLT_MAX": np.finfo("f4").max,
    "FLT_MIN": np.finfo("f4").tiny,
    "FLT_EPSILON": np.finfo("f4").eps,
    "DBL_MAX": sys.float_info.max,
    "DBL_MIN": sys.float_info.min,
    "DBL_EPSILON": sys.float_info.epsilon,
    "M_PI": math.pi,
    "M_E": math.e,
    "M_SQRT2": math.sqrt(2),
    "M_LN2": math.log(2),
    "LOWEST": -math.inf,
    "HUGE_VAL": math.inf,
    "bits(NOTHING)": 0x7FC00000,
    "std::sqrt(f)": float(np.sqrt(np.float32(2))),
    "std::sqrt(i)": math.sqrt(3),
    "std::abs(-f / 4)": 0.5,
    "isfinite(pow(f * 1e30f, i))": 1,
    "fmax(f, (1 << 24) + i)": 2**24 + 3,
    "std::copysign(i, -f)": -3,
    "isnan(f * NAN)": 1,
    "isinf(-d * HUGE_VAL)": 1,
    "signbit(-f) + signbit(-d) + std::signbit(-i)": 3,
    "open::mix(f, i)": 17,
}

CPP_HEAD = """
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <concepts>
#include <cuda_fp16.h>
#include <functional>
#include <limits>
#include <new>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
struct Fixed { int raw; };
namespace std {
template <> struct numeric_limits<Fixed> { static constexpr int digits = 12; };
}
__device__ int total(std::span<const int> x) { return std::accumulate(x.begin(), x.end(), 0); }
namespace open {
using namespace std;
template <class T> __device__ T pass(T &&x) { return forward<T>(x); }
__device__ double mix(float f, int i) {
    auto [a, b] = make_tuple(pass(i), f);
    pair<int, int> first{a, 1}, second = move(first);
    swap(second.first, second.second);
    complex<float> z(f, 1);
    return min(a, 5) + max({b, 7.f, 1.f}) + second.second + real(z * z) + abs(-f) + sqrt(f * f);
}
}
"""
CPP_VALUES = {
    "std::is_same_v<std::make_unsigned_t<int64_t>, size_t>": 1,
    "std::is_same_v<std::tuple_element_t<1, std::tuple<int, char>>, char>": 1,
    "std::tuple_size_v<std::array<int, 5>>": 5,
    "std::is_floating_point_v<__half> || std::integral<float>": 0,
    "IS(const int &, std::min(i, i)) && IS(float, std::abs(std::complex<float>()))": 1,
    "IS(std::complex<double>, std::pow(d, std::complex<double>()))": 1,
    "std::numeric_limits<float>::lowest()": np.finfo("f4").min,
    "std::numeric_limits<const int64_t>::min()": -(2**63),
    "std::numeric_limits<const Fixed>::digits": 12,
    "std::numeric_limits<__half>::is_specialized": 0,
    "std::isnan(__half(f))": 0,
    "std::min(f, NAN)": 2,
    "std::isnan(std::max(NAN, f))": 1,
    "std::clamp(i, 5, 9)": 5,
    "std::get<1>(std::make_pair(i, f))": 2,
    "std::apply(std::minus<>(), std::tuple(i, d))": 1,
    "total(std::array{i, 4, 5})": 12,
    "std::gcd(i * 4, 18)": 6,
    "std::bit_cast<unsigned>(f)": 0x40000000,
    "std::bit_ceil(uint64_t(i)) + std::popcount(unsigned(i))": 6,
    "std::optional<int>().value_or(i)": 3,
    "std::numbers::pi": math.pi,
    "std::numbers::sqrt2_v<float>": float(np.sqrt(np.float32(2))),
    "std::norm(std::conj(std::complex<double>(d, i)))": 13,
    "*new (&i) int(i)": 3,
    "open::mix(f, i)": 20,
}


@pytest.mark.parametrize("dialect", ["c++11", "c++17", "c++20"])
def test_the_c_library(tenant, dialect):
    check(tenant, NO_PRELUDE + C_HEAD, C_VALUES, f"-std={dialect}")


def test_the_cpp_library(tenant):
    check(tenant, NO_PRELUDE + CPP_HEAD, CPP_VALUES, "-std=c++20")


def test_nvcc_gives_the_c_library_the_same_values(tenant, tmp_path):
    source, ptx = tmp_path / "k.cu", tmp_path / "k.ptx"
    source.write_text(program(C_HEAD, C_VALUES))
    run_tool("nvcc", "-ptx", "--expt-relaxed-constexpr", source, "-o", ptx)
    assert run(tenant, tenant.load_kernel(ptx, "_Z1kPdfdi"), C_VALUES) == C_VALUES


@pytest.mark.parametrize(
    "head",
    [
        NO_PRELUDE + includes(["cstdint", *HEADERS, *NVIDIA_HEADERS, *HEADERS]),
        includes([*NVIDIA_HEADERS, *reversed(HEADERS)]),
    ],
    ids=["before", "after"],
)
def test_every_header_goes_with_nvidias(tenant, head):
    expected = {
        "IS(long, int64_t()) && IS(long, cuda::std::int64_t()) && IS(long, INT64_MAX)": 1,
        "IS(unsigned long, __mbarrier_t()) && IS(long, LONG_MAX)": 1,
        "IS(double, std::pow(f, i)) && IS(float, cuda::std::pow(f, f))": 1,
        "std::max(-INFINITY, f) + cuda::std::numeric_limits<int8_t>::max()": 129,
        "sizeof(CUtensorMap)": 128,
    }
    check(tenant, head, expected)


@pytest.mark.parametrize("name", C_HEADERS)
def test_a_c_header_needs_no_other(tenant, name):
    check(tenant, NO_PRELUDE + includes([name, name]), {"i": 3})


def test_nvidias_headers_alone_keep_their_types(tenant):
    head = includes(["cuda/std/cstdint", "cuda_pipeline.h"])
    check(tenant, head, {"IS(long long, int64_t()) && IS(unsigned long long, uintptr_t())": 1})


def test_what_nvcc_gives_without_an_include(tenant):
    expected = {
        "IS(long, int64_t()) && IS(unsigned, uint()) && IS(unsigned long, ulong())": 1,
        "sizeof(ushort) + sizeof(uint32_t) + sizeof(ssize_t)": 14,
        "INT_MAX": 2**31 - 1,
        "M_PI": math.pi,
        "-INFINITY": -math.inf,
        "std::isnan(NAN)": 1,
        "std::sqrt(i)": math.sqrt(3),
        "FLT_MAX": 5,
    }
    check(tenant, "enum { FLT_MAX = 5 };  // nvcc leaves this name free.\n", expected)


def test_kernels_are_mangled_as_by_nvcc(tenant):
    source = "#include <stdint.h>\n__global__ void k(int64_t *, uint64_t, int8_t, uintptr_t) {}"
    assert build(tenant, source).entry == "_Z1kPlmam"


def test_a_host_header_stays_missing(tenant):
    with pytest.raises(CompileError, match='cannot open source file "vector"'):
        build(tenant, "#include <vector>\n__global__ void k() {}")


def test_printf_takes_the_formats_of_inttypes(emulator, tenant, capfd):
    source = r"""#include <cinttypes>
        #include <cstdio>
        __global__ void k(int64_t n) { std::printf("%" PRId64 " %" PRIx32 "\n", n, 255u); }"""
    build(tenant, source).launch(-(2**40), grid=1, block=1)
    tenant.synchronize()
    assert capfd.readouterr().out == f"{-(2**40)} ff\n"


def test_assert_follows_ndebug_at_each_inclusion(emulator, tenant):
    source = """#include <assert.h>
        __device__ void off(int n) { assert(n == 0); }
        #undef NDEBUG
        #include <cassert>
        __global__ void k(int n) { off(n); assert(n < 2); }"""
    kernel = build(tenant, source, "-DNDEBUG")
    kernel.launch(1, grid=1, block=1)
    tenant.synchronize()
    kernel.launch(2, grid=1, block=1)
    with pytest.raises(DeviceFaultError, match="CUDA_ERROR_ASSERT"):
        tenant.synchronize()
    assert "n < 2" in emulator.fault()


def test_pow_remains_free_as_a_name(tenant):
    head = "struct Power { __device__ int pow(int n) { return 1 << n; } };\n#include <math.h>\n"
    check(tenant, head, {"Power().pow(i)": 8, "pow(f, i)": 8})
