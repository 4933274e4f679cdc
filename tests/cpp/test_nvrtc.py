"""Compiling CUDA C++, as far as it goes without a driver."""

import sys

import pytest
from support.kernels import KERNELS
from support.toolchain import SAVED_FORMS, assemble

from gpuiso._images.compiling import compile_cuda
from gpuiso._images.nvrtc import load_nvrtc, nvrtc_version
from gpuiso.errors import CompileError, UnsupportedError

pytestmark = pytest.mark.no_gpu

SOURCE = """
template <typename T, int N> __global__ void scale(T *x) { static_assert(N > 0, "N"); *x *= N; }
namespace outer { __global__ void inner(int *x) { *x = 1; } }
extern "C" __global__ void plain(float *x, float value) { *x = value; }
"""


def build(source=SOURCE, entry="plain", options=(), capability=(8, 0), driver=99000):
    images = compile_cuda(
        source, [entry], options, compute_capability=capability, driver_version=driver
    )
    return images, images[0].aliases[entry]


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    monkeypatch.setenv("GPUISO_CACHE_SIZE", "0")


@pytest.mark.parametrize(
    ("entry", "lowered"),
    [
        ("plain", "plain"),
        ("scale<float, 3>", "_Z5scaleIfLi3EEvPT_"),
        ("outer::inner", "_ZN5outer5innerEPi"),
        ("_ZN5outer5innerEPi", "_ZN5outer5innerEPi"),
    ],
)
def test_entries_are_named_as_in_cpp_or_mangled(entry, lowered):
    (image,), name = build(entry=entry)
    assert name == lowered
    assert image.entries[name].params[0].kind == "pointer"


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_source_compiles_like_the_clean_file(form, tmp_path):
    path = tmp_path / "mes données ü.cu"
    path.write_bytes(SAVED_FORMS[form](SOURCE))
    assert build(path) == build()


def test_options_and_headers_beside_the_file_are_used(tmp_path):
    (tmp_path / "value.cuh").write_text("#define VALUE (BASE + 1)\n")
    path = tmp_path / "main.cu"
    path.write_text('#include "value.cuh"\n__global__ void k(int *x) { *x = VALUE; }')
    (image,), _ = build(path, "k", ["-DBASE=123455", "-arch=compute_75"])
    assert b"123456" in image.data
    assert b".target sm_75" in image.data


def test_the_toolkit_headers_are_found():
    source = """#include <cuda_fp16.h>
        #include <cuda/std/cstdint>
        __global__ void k(__half *x, __half h, cuda::std::int16_t i) { x[i] = h; }"""
    (image,), name = build(source, "k")
    assert [param.size for param in image.entries[name].params] == [8, 2, 2]


def test_mma_h_compiles():
    source = """#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(float *x) {
            fragment<accumulator, 16, 16, 16, float> sums;
            fill_fragment(sums, 1);
            store_matrix_sync(x, sums, 16, mem_row_major);
        }"""
    (image,), _ = build(source, "k")
    assert b"wmma.store" in image.data


@pytest.mark.parametrize(
    ("arguments", "summary"),
    [
        ({"source": "\r\n\r\n__global__ void plain() { oops; }"}, r'\(3\): error: .*"oops"'),
        ({"entry": "scale<float, 0>"}, "static assertion failed"),
        ({"options": ["--frobnicate"]}, "--frobnicate"),
        ({"options": ["-dlto"]}, "link-time"),
        ({"source": "// nothing"}, "empty"),
        ({"source": SOURCE + "\0" + SOURCE}, "NUL byte in line 5"),
    ],
)
def test_errors_carry_the_log(arguments, summary):
    with pytest.raises(CompileError, match=summary) as caught:
        build(**arguments)
    assert str(caught.value).rpartition(": ")[2] in caught.value.log


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"source": "kernel.cu"}, ValueError, "file name"),
        ({"source": KERNELS / "ordinary.ptx"}, ValueError, "load_kernel"),
        ({"entry": None}, TypeError, "names must be a list"),
        ({"entry": "plane"}, ValueError, r"its kernels are: plain, outer::inner\(int\*\)"),
        ({"entry": ""}, ValueError, "must name"),
        ({"entry": "plain\0"}, ValueError, "must name"),
        ({"options": "-O3"}, TypeError, "list of strings"),
        ({"options": [3]}, TypeError, "list of strings"),
        ({"options": ["-DA\0"]}, ValueError, "NUL"),
        ({"capability": (3, 0)}, UnsupportedError, "compute capability 3.0"),
    ],
)
def test_misuse_names_the_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        build(**arguments)


def test_a_compiler_of_a_later_minor_version_offers_a_typed_cubin_first(monkeypatch):
    monkeypatch.setattr(load_nvrtc(), "version", (13, 2))
    (cubin, ptx), name = build(driver=13000)
    assert (cubin.kind, ptx.kind) == ("cubin", "ptx")
    assert [param.kind for param in cubin.entries[name].params] == ["pointer", "float"]
    assert b".version 9.0\n" in ptx.data


@pytest.mark.parametrize(("driver", "version"), [(12000, 8.0), (12060, 8.5), (12080, 8.7)])
def test_a_compiler_of_a_later_major_version_offers_older_ptx_first(driver, version, monkeypatch):
    monkeypatch.setattr(load_nvrtc(), "version", (13, 0))
    (ptx, cubin), _ = build(driver=driver)
    assert f".version {version}\n".encode() in ptx.data
    assert cubin.kind == "cubin"
    assert assemble(ptx.data, "sm_80").startswith(b"\x7fELF")


def test_a_device_newer_than_the_compiler_gets_ptx():
    images, _ = build(capability=(99, 0), driver=12000)
    assert [image.kind for image in images] == ["ptx"]


def test_without_nvrtc_the_error_names_the_extra(monkeypatch):
    assert nvrtc_version() >= (12, 0)
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    assert nvrtc_version() is None
    with pytest.raises(UnsupportedError, match=r"gpuiso\[nvrtc\]"):
        build()
