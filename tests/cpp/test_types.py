"""What a kernel's C++ types add to a launch: conversions, warnings, and a check of addresses."""

import ctypes
import re
import warnings

import ml_dtypes
import numpy as np
import pytest

from gpuiso import InvalidHandleError, OwnershipError, Struct, TypeMismatchWarning
from gpuiso._images.compiling import compile_cuda

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
# What each pointer takes in silence, of DTYPES.
POINTERS = {
    "float*": "f4 c8 f4,f4",
    "const float4* __restrict__": "f4 c8 f4,f4",
    "float (*)[4]": "f4 c8 f4,f4",
    "cuDoubleComplex*": "f8 c16",
    "unsigned*": "i4 u4",
    "volatile long long*": "i8",
    "float**": "i8",
    "unsigned short*": "i2 bf16",
    "__half2*": "f2",
    "__nv_bfloat16*": "bf16 i2",
    "__nv_fp8_e4m3*": "fp8 u1",
    "signed char*": "u1 ? fp8",
    "bool*": "u1 ?",
    **dict.fromkeys(["void*", "const char*", "unsigned char*", "Pair*"], "*"),
}
DTYPES = {
    name: name
    for name in ["f2", "f4", "f8", "c8", "c16", "f4,f4", "i2", "i4", "u4", "i8", "u1", "?"]
}
DTYPES.update(bf16=BF16, fp8=FP8)
VALUES = "__half __nv_bfloat16 __nv_fp8_e4m3 __nv_fp8_e5m2 cuComplex cuDoubleComplex __half2 float3"
VALUES += " int2 uchar4 dim3 int unsigned short size_t ptrdiff_t bool char float Pair"
SOURCE = """
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
struct Pair { int a; float b; };
__device__ float variable;
__global__ void range(const float *begin, const float *end) { variable = end - begin; }
__global__ void copy(float *out, const float *in) { *out = __ldcs(in); }
"""
SOURCE += "".join(f"__global__ void take{n}(int, {kind}) {{}}\n" for n, kind in enumerate(POINTERS))
SOURCE += "".join(
    f'extern "C" __global__ void echo_{kind}(void *out, {kind} v) {{ *({kind} *)out = v; }}\n'
    for kind in VALUES.split()
)


@pytest.fixture
def module(tenant):
    return tenant.compile_module(SOURCE)


@pytest.fixture
def echo(tenant, module):
    def send(kind, value, dtype, count=1):
        out = tenant.zeros(count, dtype)
        module.kernel(f"echo_{kind}").launch(out, value, grid=1, block=1)
        return out.to_numpy()[0] if count == 1 else out.to_numpy().tolist()

    return send


def warns(action, *args):
    try:
        action(*args)
    except TypeMismatchWarning:
        return True
    return False


def test_a_buffer_warns_unless_it_can_be_what_the_pointer_means(tenant, module):
    buffers = {name: tenant.empty(4, dtype) for name, dtype in DTYPES.items()}
    for index, (pointer, silent) in enumerate(POINTERS.items()):
        launch = module.kernel(f"take{index}").configure(1, 1)
        passed = {name for name, buffer in buffers.items() if not warns(launch, 0, buffer)}
        assert passed == set(DTYPES if silent == "*" else silent.split()), pointer
        for raw in (tenant.alloc(16), tenant.to_device(b"bytes"), tenant.empty(1, "V8"), None):
            launch(0, raw)


def test_every_form_warns_before_it_launches_and_launches_if_allowed(tenant, module):
    kernel, wrong = module.kernel("take0"), tenant.zeros(4, "f8")
    launcher = kernel.configure(1, 1)
    message = r"argument 2 of kernel 'take0' \(float\*\) points to float32.*holds float64.*view"
    forms = [
        lambda: launcher(0, wrong[1:]),
        lambda: launcher.bind(0, wrong.reshape(2, 2))(),
        lambda: kernel.launch(0, tenant.to_device(wrong), grid=1, block=1),
    ]
    for count, form in enumerate(forms):
        with pytest.raises(TypeMismatchWarning, match=message):
            form()
        assert tenant.stats().launches == count
        with pytest.warns(TypeMismatchWarning) as caught:
            form()
        assert (len(caught), caught[0].filename) == (1, __file__)
    launcher(0, wrong.view("f4"))


def test_a_buffer_that_warns_still_arrives_and_is_checked(tenant, other, module):
    copy, out = module.kernel("copy").configure(1, 1), tenant.zeros((), "f4")
    bits = tenant.to_device(np.float32([3]).view("i4"))
    with pytest.raises(OwnershipError, match="argument 2 of kernel 'copy'"):
        copy(out, other.zeros(1, "i4"))
    with pytest.warns(TypeMismatchWarning):
        bound = copy.bind(out, bits)
    bound()
    assert out.item() == 3
    bits.free()
    with pytest.raises(InvalidHandleError, match="argument 2 of kernel 'copy'"):
        bound()


def test_a_share_warns_unless_the_pointer_is_const(runtime, tenant, other, module):
    copy, out = module.kernel("copy").configure(1, 1), tenant.zeros(1, "f4")
    for theirs in (other.zeros(2, "f4"), other.alloc(8)):
        shared = runtime.share(theirs, tenant)
        copy(out, shared)
        for view in (shared, shared[1:], shared.view("f4")):
            with pytest.raises(TypeMismatchWarning, match=r"argument 1 .* not const.*read-only"):
                copy(view, out)
        copy(tenant.to_device(shared), out)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("short", "i2"), ("int", "i4"), ("unsigned", "u4"), ("ptrdiff_t", "i8"), ("size_t", "u8")],
)
def test_an_integer_warns_if_it_changes_sign(echo, kind, dtype):
    limits = np.iinfo(dtype)
    for value in (limits.min, limits.max, np.int8(1), True):
        assert echo(kind, value, dtype) == value
    beyond = limits.max + 1 if limits.min else -1
    for value in (beyond, np.array(beyond)[()]):
        with pytest.warns(TypeMismatchWarning, match=f"argument 2 of kernel 'echo_{kind}'.*sign"):
            assert echo(kind, value, dtype) == (limits.min or limits.max)
    with pytest.raises(OverflowError):
        echo(kind, 2**limits.bits, dtype)


def test_char_has_no_sign_and_bool_two_values(echo):
    assert [echo("char", value, "u1") for value in (-1, 255)] == [255, 255]
    assert [warns(echo, "bool", value, "u1") for value in (0, True, 2)] == [False, False, True]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("__half", np.float16),
        ("__nv_bfloat16", BF16),
        ("__nv_fp8_e4m3", FP8),
        ("__nv_fp8_e5m2", ml_dtypes.float8_e5m2),
    ],
)
def test_a_small_float_takes_any_real_number_rounded_once(echo, kind, dtype):
    info, bits = ml_dtypes.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    tiny, step, largest = float(info.smallest_subnormal), float(info.eps), float(info.max)
    others = [np.float16(1.5), BF16(1.5), np.float32(-0.1), np.float64(3), np.int64(2), 7]
    edges = [0.0, -0.0, tiny / 2, tiny * 1.5, float(info.tiny), largest, 1 + step / 2, 2 - step / 4]
    for value in (*others, *edges, 1 + 1.5 * step):
        assert echo(kind, value, bits) == np.float32(value).astype(dtype).view(bits), value
    assert echo(kind, 1 + step / 2 + 2**-40, dtype) == 1 + step
    assert np.isnan(echo(kind, float("nan"), dtype))
    assert echo(kind, np.dtype(bits).type(5), bits) == 5
    for value in (2 * largest, 10**400, *([-np.inf] if dtype is FP8 else [])):
        with pytest.raises(OverflowError, match="argument 2"):
            echo(kind, value, bits)
    for value in ("1", 1j, None):
        with pytest.raises(TypeError, match=r"argument 2 .* a real number"):
            echo(kind, value, bits)


@pytest.mark.parametrize(("kind", "dtype"), [("cuComplex", "c8"), ("cuDoubleComplex", "c16")])
def test_a_complex_parameter_takes_any_number(echo, kind, dtype):
    for value in (1 + 2j, 3, 0.5, np.float64(0.25), np.complex64(2j), np.complex128(1 - 1j)):
        assert echo(kind, value, dtype) == value
    assert echo(kind, (1, 2), dtype) == 1 + 2j
    assert warns(echo, kind, np.int64(2), dtype) == (dtype == "c8")  # There it may be its bits.


def test_a_vector_takes_a_tuple_a_list_or_an_array(echo):
    for form in (tuple, list, np.array, np.float16, lambda each: np.array(each, ">f4")):
        assert echo("float3", form([1, 2, 3]), "f4", 3) == [1, 2, 3]
    assert echo("__half2", (0.5, 2), "f2", 2) == [0.5, 2]
    assert echo("int2", np.int64([-1, 2]), "i4", 2) == [-1, 2]
    assert echo("dim3", (4, 5, 6), "u4", 3) == [4, 5, 6]
    assert warns(echo, "uchar4", (0, 0, 0, -1), "u4")
    for kind, value, error, cause in [
        ("float3", (1, 2), TypeError, "3 numbers, not 2"),
        ("float3", 1.0, TypeError, "a tuple or array of 3 real numbers"),
        ("int2", (1, 2.5), TypeError, "2 integers, not float"),
        ("uchar4", (1, 2, 3, 256), OverflowError, "256"),
        ("Pair", (1, 2), TypeError, "a Struct"),
    ]:
        with pytest.raises(error, match=f"argument 2 of kernel 'echo_{kind}'.*{cause}"):
            echo(kind, value, "V16")


def test_bits_of_the_right_size_still_pass_as_they_are(echo):
    pair = np.dtype([("x", "i4"), ("y", "i4")])
    raw = np.int32([1, 2])
    for value in (raw.tobytes(), raw.view(pair), raw.view("u8")[0], Struct(pair, x=1, y=2)):
        assert echo("int2", value, "i4", 2) == [1, 2]
    with pytest.warns(TypeMismatchWarning, match="holds int32, but was given the bits of float64"):
        assert echo("int2", raw.view("f8")[0], "i4", 2) == [1, 2]


def test_an_arguments_own_error_gains_its_place(echo):
    class Broken:
        def __float__(self):
            raise ValueError("only one element converts")

    for kind, value in [("float", Broken()), ("Pair", memoryview(bytes(16))[::2])]:
        with pytest.raises((ValueError, BufferError), match=f"argument 2 of kernel 'echo_{kind}'"):
            echo(kind, value, "V16")


def test_an_integer_for_a_pointer_must_not_be_another_tenants(runtime, tenant, other, module):
    kernel, out = module.kernel("copy"), tenant.zeros((), "f4")
    assert kernel.params[1].kind == "int_or_pointer"
    copy = kernel.configure(1, 1)
    mine, theirs = tenant.to_device(np.float32([1, 2])), other.to_device(np.float32([3, 4]))
    variable = other.compile_module(SOURCE).symbol("variable")
    large = [other.alloc("3MiB") for _ in range(20)]
    copy(out, mine.ptr + 4)
    assert out.item() == 2
    for address in (
        theirs.ptr,
        np.uint64(theirs.ptr + 4),
        variable.ptr,
        *(b[-1].ptr for b in large),
    ):
        for form in (copy, copy.bind):
            with pytest.raises(OwnershipError, match=r"address 0x.*argument 2 of kernel 'copy'"):
                form(out, address)
    shared = runtime.share(theirs[1:], tenant)
    other.synchronize()
    copy(out, shared.ptr)
    assert out.item() == 4
    with pytest.raises(OwnershipError):
        copy(out, theirs.ptr)
    with pytest.raises(OwnershipError):
        copy(out, theirs.ptr + 8)
    module.kernel("range").launch(shared, theirs.ptr + 8, grid=1, block=1)
    module.kernel("echo_size_t").launch(tenant.alloc(8), theirs.ptr, grid=1, block=1)
    addresses = [0, 8, -1, large[0].ptr, variable.ptr]
    other.close()
    for address in addresses:
        copy.bind(out, address)


@pytest.mark.parametrize(
    ("signature", "silent", "loud"),
    [
        ("const float *x", "f4", "f8"),
        ("uint16_t rows[]", "i2", "f2"),
        ("*fp16", "f2", "f4"),
        ([ctypes.POINTER(ctypes.c_double)], "f8", "i8"),
    ],
)
def test_a_signature_gives_a_pointer_its_type(tenant, probes, signature, silent, loud):
    launch = probes.kernel("increment", signature).configure(1, 1)
    assert [warns(launch, tenant.zeros(4, each)) for each in (silent, loud)] == [False, True]


def test_a_ctypes_type_that_numpy_lacks_is_only_unknown(tenant, probes):
    class Opaque(ctypes.Structure):
        pass

    class Holder(ctypes.Structure):
        _fields_ = (("data", ctypes.POINTER(ctypes.c_float)),)

    targets = [Opaque, Holder, ctypes.c_char_p, ctypes.c_wchar, ctypes.POINTER(ctypes.c_float)]
    for item in map(ctypes.POINTER, targets):
        assert not warns(probes.kernel("increment", [item]).configure(1, 1), tenant.zeros(1, "f8"))
    assert probes.kernel("increment", [Holder]).params[0].kind == "bytes"


def test_a_signature_gives_signs_and_conversions(tenant, probes):
    out = tenant.zeros((), "f2")
    probes.kernel("echo_f16", ["void*", np.float16]).launch(out, 0.1, grid=1, block=1)
    assert out.item() == np.float16(0.1)
    for signature in ("void*, unsigned n", ["void*", np.uint32], ["void*", ctypes.c_uint]):
        assert warns(probes.kernel("echo_i32", signature).configure(1, 1), tenant.alloc(4), -1)


def test_a_kernel_without_ptx_types_gets_them_from_its_name(tenant, other, monkeypatch):
    """As a cubin's does. The emulator runs none, so the PTX's types are hidden."""
    source = "__global__ void k(float *out, float a, int n) { *out = a * n; }"
    (image,) = compile_cuda(source, compute_capability=(7, 5), driver_version=99000)
    text = re.sub(rb"\.version \S+", b".version 8.0", image.data)
    monkeypatch.setattr("gpuiso._ptx.signatures._read_params", lambda *_: None)
    kernel, out = tenant.load_kernel(text, "k"), tenant.zeros((), "f4")
    assert {param.kind for param in kernel.params} == {"untyped"}
    for args in [
        (out, 2, 3),
        (out, np.float64(3), np.int64(2)),
        (np.uint64(out.ptr), ctypes.c_float(6), b"\1\0\0\0"),
    ]:
        out.fill(0)
        kernel.launch(*args, grid=1, block=1)
        assert out.item() == 6
    theirs = other.alloc(4)
    with pytest.raises(OwnershipError):
        kernel.launch(ctypes.c_void_p(theirs.ptr), 1, 1, grid=1, block=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel.launch(out, np.int32(2), np.float32(3), grid=1, block=1)
    assert len(caught) == 2
