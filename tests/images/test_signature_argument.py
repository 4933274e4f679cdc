"""What `signature=` accepts, and how it is held against a kernel."""

import ctypes

import numpy as np
import pytest

from gpuiso._base.params import Param
from gpuiso._base.signature import parse_signature

pytestmark = pytest.mark.no_gpu


class Pair(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("count", ctypes.c_int))


def test_a_string_gives_names_kinds_sizes_and_offsets():
    assert parse_signature("(bool on, const float *__restrict__ x, int, double scale)").params == (
        Param("on", "int", 1, 0),
        Param("x", "pointer", 8, 8),
        Param("param_2", "int", 4, 16),
        Param("scale", "float", 8, 24),
    )


@pytest.mark.parametrize(
    ("item", "kind", "size", "alignment"),
    [
        ("float", "float", 4, 4),
        ("float64", "float", 8, 8),
        ("unsigned", "int", 4, 4),
        ("unsigned n", "int", 4, 4),
        ("unsigned char", "int", 1, 1),
        ("short int", "int", 2, 2),
        ("unsigned long long n", "int", 8, 8),
        ("std::size_t", "int", 8, 8),
        ("void**", "pointer", 8, 8),
        ("float x[]", "pointer", 8, 8),
        ("Tile<float, 3>* const tile", "pointer", 8, 8),
        ("*fp32", "pointer", 8, 8),
        ("__half", "bytes", 2, 2),
        ("float3", "bytes", 12, 4),
        ("float4", "bytes", 16, 16),
        ("uchar4", "bytes", 4, 4),
        (np.float32, "float", 4, 4),
        (np.float16, "bytes", 2, 2),
        (np.bool_, "int", 1, 1),
        (np.dtype("u8"), "int", 8, 8),
        (np.complex64, "bytes", 8, 8),
        (np.dtype([("x", "u8"), ("n", "i4", 2)]), "bytes", 16, 8),
        (np.dtype([("x", "u8"), ("n", "u1")]), "bytes", 9, 1),
        (ctypes.c_double, "float", 8, 8),
        (ctypes.c_char, "int", 1, 1),
        (ctypes.c_void_p, "pointer", 8, 8),
        (ctypes.POINTER(ctypes.c_float), "pointer", 8, 8),
        (Pair, "bytes", 16, 8),
        (Param("p", "bytes", 12, 4), "bytes", 12, 4),
    ],
    ids=str,
)
def test_each_way_to_write_a_type(item, kind, size, alignment):
    assert parse_signature(["char", item]).params[1][1:] == (kind, size, alignment)


@pytest.mark.parametrize("signature", ["", "void", "()", []])
def test_a_kernel_may_take_nothing(signature):
    assert parse_signature(signature).params == ()


def test_commas_in_a_template_separate_nothing():
    params = parse_signature("Tile<int, 3>*, int").params
    assert [param.kind for param in params] == ["pointer", "int"]


@pytest.mark.parametrize(
    ("signature", "error", "cause"),
    [
        ("int, flaot", ValueError, "parameter 1 .*'flaot'"),
        ("int,, int", ValueError, "parameter 1"),
        ("int float", ValueError, "not a known type"),
        ("float* int", ValueError, "not a known type"),
        ("float* x float* y", ValueError, "not a known type"),
        ("long double", ValueError, "not a known type"),
        ("unsigned float", ValueError, "not a known type"),
        ("Affine p", ValueError, "numpy dtype"),
        ("Span<float*> s", ValueError, "not a known type"),
        ("Tile<int*, int", ValueError, "angle brackets"),
        (["float*, int*"], ValueError, "not a known type"),
        ([float], TypeError, "np.float32 or np.float64"),
        ([np.dtype(object)], TypeError, "cannot take"),
        ([np.float32(1)], TypeError, "must be a C declaration"),
        ([Param("p", "float", 3, 0)], ValueError, "no valid kind"),
        ([np.dtype("V32765")], ValueError, "limit is 32764"),
        ({"int"}, TypeError, "not set"),
    ],
    ids=str,
)
def test_a_bad_signature_names_the_cause(signature, error, cause):
    with pytest.raises(error, match=cause):
        parse_signature(signature)


FOUND = (
    Param("a", "int_or_pointer", 8, 0),
    Param("b", "float", 4, 8),
    Param("c", "untyped", 4, 12),
)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ("float*, float", "lists 2 .* 'k' has 3, of 8, 4, 4 bytes"),
        ("float*, float, double", "parameter 2 .* 8 bytes, .* 4 bytes"),
        ("float*, int, int", "parameter 1 .* as int .* has float"),
        ("double, float, int", "parameter 0 .* as float"),
    ],
)
def test_a_signature_may_refine_the_kernel_but_not_contradict_it(wrong, cause):
    parse_signature("float*, float, int").check(FOUND, "k")
    parse_signature("size_t, float, float").check(FOUND, "k")
    with pytest.raises(ValueError, match=cause):
        parse_signature(wrong).check(FOUND, "k")
