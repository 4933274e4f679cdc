"""bfloat16 and float8, tensors on the CPU, and producers whose DLPack refuses a dtype."""

import array
import ctypes

import ml_dtypes
import numpy as np
import pytest
from support.exchange import Exporter
from support.scripts import run_quietly

from gpuiso import OwnershipError

# As dlpack.h numbers them.
CODES = {"bfloat16": 4} | {
    f"float8_{name}": code
    for code, name in enumerate(
        ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"], 7
    )
}
CODE_OFFSET = 52  # in a DLManagedTensorVersioned


def type_code(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint8.from_address(pointer(capsule, b"dltensor_versioned") + CODE_OFFSET)


class CpuTensor:
    """As PyTorch's: its class has the device's interface too, and numpy cannot take its dtype."""

    __cuda_array_interface__ = property()

    def __init__(self, values):
        self.name, self.bits = values.dtype.name, values.view(f"u{values.itemsize}")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("unsupported scalar type")

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = self.bits.__dlpack__(**options)
        type_code(capsule).value = CODES[self.name]
        return capsule


class Refusing:
    def __init__(self, buffer, error, dtype=None):
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__
        self.__dlpack_device__, self.error, self.dtype = buffer.__dlpack_device__, error, dtype

    def __dlpack__(self, **options):
        raise self.error("refused")


@pytest.mark.parametrize("name", CODES)
def test_a_small_float_passes_both_ways(tenant, name):
    x = tenant.empty(3, name)
    x.fill(2)
    assert type_code(capsule := x.__dlpack__(max_version=(1, 1))).value == CODES[name], capsule
    back = tenant.adopt(Exporter(x))
    assert back.dtype == getattr(ml_dtypes, name)
    assert (back.to_numpy().astype("f4").tolist(), back[0].item()) == ([2, 2, 2], 2)
    interface = x.__cuda_array_interface__
    assert (
        np.dtype(interface["typestr"]) == np.dtype(interface["descr"][0][1]) == f"V{x.nbytes // 3}"
    )


def test_a_record_with_a_small_float_has_a_valid_description(tenant):
    record = np.dtype([("a", ml_dtypes.float8_e5m2, (2,)), ("b", "f4")])
    descr = tenant.empty(1, record).__cuda_array_interface__["descr"]
    assert np.dtype(descr) == np.dtype([("a", "V1", (2,)), ("b", "f4")])


SCRIPT = """
    import gpuiso
    from support.exchange import Exporter
    assert not sys.modules.get("ml_dtypes")
    tenant = gpuiso.Runtime().create_tenant("a")
    back = tenant.adopt(Exporter(tenant.adopt(Exporter(tenant.zeros(2, "float8_e5m2")))))
    print(back.dtype, "float8_e5m2[2]" in repr(back))
    for call in (lambda: back.copy_from(tenant.zeros(2, "float8_e4m3fn")), lambda: back.fill(1)):
        try:
            call()
        except TypeError as error:
            print(error)
"""
MIXING = "cannot copy float8_e4m3fn into float8_e5m2: a copy never converts"


def test_ml_dtypes_need_not_have_been_imported():
    assert run_quietly("import sys", SCRIPT).splitlines() == ["float8_e5m2 True", MIXING]


def test_without_ml_dtypes_the_items_are_opaque_but_keep_their_type():
    assert run_quietly("import sys; sys.modules['ml_dtypes'] = None", SCRIPT).splitlines() == [
        "|V1 True",
        MIXING,
        "converting a value to float8_e5m2 needs ml_dtypes; install gpuiso[ml-dtypes]",
    ]


GRID = np.arange(6.0).reshape(2, 3)
BF16 = GRID.astype(ml_dtypes.bfloat16)


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return GRID


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (GRID.tolist(), GRID),
        (2.5, np.float64(2.5)),
        (Convertible(), GRID),
        (array.array("h", [1, 2]), np.int16([1, 2])),
        (Exporter(GRID.T), GRID.T),
        (Exporter(GRID[:0]), GRID[:0]),
        (CpuTensor(BF16), BF16),
        (CpuTensor(BF16[:, ::2]), BF16[:, ::2]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_to_device_and_copy_from_take_the_same_things(tenant, source, expected):
    made, filled = tenant.to_device(source), tenant.zeros(expected.shape, expected.dtype)
    filled.copy_from(source)
    for buffer in (made, filled, tenant.to_device(made)):
        assert (buffer.shape, buffer.dtype) == (expected.shape, expected.dtype)
        assert buffer.to_numpy().tobytes() == expected.tobytes()


def test_and_refuse_the_same_things(tenant, other):
    x = tenant.zeros(1, "f8")
    for take in (tenant.to_device, x.copy_from):
        for source, error, cause in [
            (Exporter(x), TypeError, "on a device already"),
            (Refusing(x, BufferError), TypeError, "on a device already"),
            (other.zeros(1, "f8"), OwnershipError, "belongs to"),
            ({}, TypeError, "Python objects"),
        ]:
            with pytest.raises(error, match=cause):
                take(source)


@pytest.mark.parametrize("error", [BufferError, TypeError])
@pytest.mark.parametrize("dtype", ["M8[ns]", "S3", "i4,f4", "bfloat16"])
def test_the_array_interface_stands_in_for_a_refused_dtype(tenant, dtype, error):
    x = tenant.zeros(3, dtype)
    back = tenant.adopt(Refusing(x, error, f"library.{dtype}"))
    assert (back.ptr, back.dtype) == (x.ptr, x.dtype)


@pytest.mark.parametrize(("dtype", "error"), [("c8", BufferError), ("f4", RuntimeError)])
def test_but_not_for_a_refusal_of_another_kind(tenant, dtype, error):
    x = tenant.zeros(3, dtype)
    with pytest.raises(error, match="refused"):
        tenant.adopt(Refusing(x, error))
