"""Kernels and variables are found by their C++ names, and errors show those."""

import numpy as np
import pytest
from support.toolchain import assemble, bundle

from gpuiso import CompileError, InvalidHandleError, LaunchConfigError, TypeMismatchWarning
from gpuiso._images.image import read_image
from gpuiso._images.names import demangle

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Pair { using type = float; int a, b; };
enum Mode { SLOW, FAST };
namespace cfg {
    __constant__ float gain;
    __device__ short table[3][2] = {{1, 2}, {3, 4}, {5, 6}};
    namespace inner { __global__ void k(int *out) { *out = 1 + gain; } }
    extern "C" __global__ void plain(int *out) { *out = 2; }
}
namespace { __global__ void hidden(int *out) { *out = 3; } __device__ bool flag; }
static __global__ void local(int *out) { *out = 4; }
__global__ void over(int *out) { *out = 5; }
__global__ void over(int *out, const float *__restrict__) { *out = 6; }
__global__ void over(int *out, float *) { *out = 7; }
__global__ void over(int *out, size_t) { *out = 8; }
template <class T, unsigned N, bool B = true> __global__ void t(int *out) { *out = N + sizeof(T); }
template <Mode M> __global__ void mode(int *out) { *out = 20 + M; }
template <class T> __global__ void dependent(typename T::type *out) { *out = 1; }
template <class T> __device__ T each = 9;
__device__ float4 vectors[2];
__device__ __half small[4];
__device__ __nv_bfloat16 brain;
__device__ const float *pointers[2];
__device__ Pair record;
__managed__ int managed;
namespace cfg { extern "C" { __device__ double unmangled[2]; } }
template <class T> __global__ void summed(decltype(T() + T()) *out) {}
template <class T, int N> __global__ void rows(T (*out)[N + 1]) {}
template __global__ void summed<float>(float *);
template __global__ void rows<float, 2>(float (*)[3]);
template <auto N> __global__ void width(int *out) { *out = sizeof(N); }
template __global__ void width<1>(int *);
template __global__ void width<1L>(int *);
"""
NAMES = ["t<unsigned, 10>", "t<__half, 10, false>", "mode<FAST>", "dependent<Pair>", "each<double>"]


@pytest.fixture
def module(tenant, compiler):
    return tenant.compile_module(SOURCE, names=NAMES, compiler=compiler)


def test_kernels_are_found_however_cpp_spells_them(module, run):
    for name, args, expected in [
        ("cfg::inner::k", [], 1),
        (":: cfg :: inner::k", [], 1),
        ("_ZN3cfg5inner1kEPi", [], 1),
        ("plain", [], 2),
        ("cfg::plain", [], 2),
        ("hidden", [], 3),
        ("local", [], 4),
        ("over(int*)", [], 5),
        ("over(int *out, const float *__restrict__ in)", [None], 6),
        ("void over(int* const, float const*)", [None], 6),
        ("over(int32_t*, float* in)", [None], 7),
        ("over(int*, const std::size_t n)", [0], 8),
        ("over(int*, long unsigned int)", [0], 8),
        ("t<unsigned,10>", [], 14),
        ("t<uint32_t, 10u, true>", [], 14),
        ("t<half, 10, false>(int*)", [], 12),
        ("mode< FAST >", [], 21),
        ("width<1>", [], 4),
        ("width<1l>", [], 8),
    ]:
        assert run(module.kernel(name), *args) == expected, name
    assert module.kernel("over(int *)") is module.kernel("_Z4overPi")


def test_variables_have_their_dtype_and_shape(module, run):
    for name, dtype, shape in [
        ("cfg::gain", "float32", ()),
        ("cfg::table", "int16", (3, 2)),
        ("flag", "bool", ()),
        ("each<double>", "float64", ()),
        ("vectors", "float32", (2, 4)),
        ("small", "float16", (4,)),
        ("brain", "bfloat16", ()),
        ("pointers", "uint64", (2,)),
        ("managed", "int32", ()),
        ("cfg::unmangled", "float64", (2,)),
        ("record", "uint8", (8,)),
    ]:
        variable = module.symbol(name)
        assert (variable.dtype.name, variable.shape) == (dtype, shape), name
    assert module.symbol("cfg::table")[2].to_numpy().tolist() == [5, 6]
    module.symbol("cfg::gain").fill(2)
    assert run(module.kernel("cfg::inner::k")) == 3


def test_types_are_known_where_the_mangled_name_lacks_them(module, run):
    for name in ("plain", "dependent<Pair>", "summed<float>", "rows<float, 2>"):
        with pytest.raises(TypeMismatchWarning, match="holds float64"):
            run(module.kernel(name), dtype="f8")


def test_errors_show_cpp_names(tenant):
    module = tenant.compile_module(SOURCE, names=NAMES)
    with pytest.raises(ValueError, match=r"overloaded.*over\(int\*, const float\*\)"):
        module.kernel("over")
    with pytest.raises(
        ValueError, match=r"no kernel 't<int, 1>'.*t<unsigned int, 10u, true>.*names="
    ):
        module.kernel("t<int, 1>")
    with pytest.raises(ValueError, match=r"no kernel 'k'.*cfg::inner::k\(int\*\)") as caught:
        module.kernel("k")
    assert "_Z" not in str(caught.value)
    with pytest.raises(ValueError, match=r"variable 'gain'.*cfg::gain"):
        module.symbol("gain")
    kernel = module.kernel("cfg::inner::k")
    with pytest.raises(TypeError, match=r"kernel 'cfg::inner::k' takes 1 argument\(s\) \(int\*\)"):
        kernel.launch(grid=1, block=1)
    with pytest.raises(LaunchConfigError, match="kernel 'cfg::inner::k'"):
        kernel.configure(0, 1)
    kernel.unload()
    with pytest.raises(InvalidHandleError, match="'cfg::inner::k'"):
        kernel.unload()


def test_compile_takes_the_same_names(tenant, run):
    for name, expected in [("over(int *out)", 5), ("t<int64_t, 1>", 9), ("plain", 2)]:
        assert run(tenant.compile(SOURCE, name)) == expected
    with pytest.raises(CompileError, match=r"overloaded.*over\(int\*\)"):
        tenant.compile(SOURCE, "over")


def test_a_name_that_is_wrong_is_given_its_cause(tenant, compiler):
    source = "template <class T> __global__ void k(T *) {}"
    with pytest.raises(ValueError, match=r"""'k<flaot>' \(identifier "flaot" is undefined"""):
        tenant.compile_module(source, names=["k<int>", "k<flaot>"], compiler=compiler)
    with pytest.raises(TypeError, match="names must be a list"):
        tenant.compile_module(source, names="k<int>")


def test_the_module_of_a_compiled_kernel_has_variables_of_raw_bytes(tenant):
    module = tenant.compile(SOURCE, "local").module
    assert module.symbol("cfg::table")[4:6].to_numpy().view("i2").tolist() == [3]
    module.symbol("vectors").copy_from(np.ones(4))


def test_loaded_images_take_cpp_names_too(tenant, run):
    ptx = tenant.compile_module(SOURCE, names=NAMES, options=["-arch=compute_75"]).ptx
    assert run(tenant.load_kernel(ptx, "t<unsigned, 10, true>")) == 14
    module = tenant.load_module(ptx)
    assert (module.ptx, tenant.load_module(bundle(ptx.encode())).ptx) == (ptx, None)
    assert module.symbol("cfg::gain").shape == (4,)
    with pytest.raises(TypeMismatchWarning):
        run(module.kernel("over(int*)"), dtype="f4")


@pytest.mark.no_gpu
def test_a_cubin_lists_its_variables():
    ptx = b".version 8.0\n.target sm_75\n.address_size 64\n.visible .const .u32 _ZN1a1bE;\n"
    assert "_ZN1a1bE" in read_image(assemble(ptx)).variables


@pytest.mark.no_gpu
def test_a_name_that_stands_for_gigabytes_stays_mangled():
    def doubling(count):
        parts = [np.base_repr(index, 36) for index in range(count)]
        return "_Z1k1PIiiE" + "".join(f"S_IS{part}_S{part}_E" for part in parts)

    assert demangle(doubling(1)) == "k(P<int, int>, P<P<int, int>, P<int, int> >)"
    assert demangle(doubling(35)) == doubling(35)
