"""What an image is charged, against what NVIDIA's assembler makes of it."""

import pytest
from support.kernels import ORDINARY
from support.toolchain import SAVED_FORMS, assemble, bundle

from gpuiso import CompileError, Runtime
from gpuiso._images.image import read_image

pytestmark = pytest.mark.no_gpu

HEADER = ".version 8.3\n.target sm_75\n.address_size 64\n"
BODY = """.visible .entry k(.param .u64 .ptr .global .align 8 p) {
    .reg .u64 %rd<90000>; .reg .u32 %r<2>; .shared .b8 on_chip[40000]; INSIDE
    ld.param.u64 %rd1, [p]; cvta.to .global .u64 %rd1, %rd1;
    ld .global .u32 %r1, [%rd1+900000]; st.global.u32 [%rd1], %r1; ret; }"""
MANY = ",".join(["1"] * 5000)


def footprint(image):
    return read_image(image).footprint


@pytest.mark.parametrize(
    ("declaration", "nbytes"),
    [
        ("", 0),
        ("/* .global .b8 a[50000]; */", 0),
        (".visible .global .align 4 .b8 a[50000], b[10000];", 60000),
        (".visible.global.b8 a[0xC350];", 50000),
        (".global .b8%a[50000];", 50000),
        (".align 4 .global .u16 a[0b11][010][1000U];", 48000),
        (".global\n.v4\n.f32\na\n[\n3000\n]\n;", 48000),
        (".global .f16x2 a[WARP_SZ][400];", 51200),
        (".common .global .b128 a[3000];", 48000),
        (".extern .global .b8 a[50000];", 50000),
        (".global .attribute(.managed) .align 4 .u32 a[10000];", 40000),
        (".const .f64 a[5000];", 40000),
        (f".global .u64 a[] = {{{MANY}}}, b[1000] = {{1}};", 48000),
        (".global .u32 a[][5000] = {{1, 2, 3}, {4}};", 40000),
    ],
    ids=lambda value: str(value)[:40],
)
def test_variables_count_however_they_are_declared(declaration, nbytes):
    ptx = (HEADER + declaration + BODY.replace("INSIDE", "")).encode()
    for image in (ptx, assemble(ptx), assemble(ptx, "sm_120"), bundle(ptx, assemble(ptx))):
        assert nbytes < footprint(image) < nbytes + 2000


def test_so_do_those_inside_a_kernel_and_the_gaps_that_alignment_leaves():
    assert 50000 < footprint(HEADER + BODY.replace("INSIDE", ".global .b8 a[50000];")) < 51000
    spaced = (HEADER + ".global .align 65536 .b8 a;.global .align 65536 .b8 b;").encode()
    assert footprint(spaced) >= footprint(assemble(spaced)) > 65536


@pytest.mark.parametrize(
    "declaration",
    [".b8 a[8*1024]", ".b8 a[(8)]", ".b8 .align 4 a", ".v2 .align 8 .b32 a", ".bf16 a"],
)
def test_the_forms_that_are_not_read_load_nowhere(emulator, declaration):
    ptx = f"{HEADER}.global {declaration};".encode()
    with pytest.raises(AssertionError, match="Parsing error"):
        assemble(ptx)
    with Runtime(driver=emulator.path) as runtime, pytest.raises(CompileError, match="line 4"):
        runtime.create_tenant("a").load_module(ptx)


def test_the_estimate_for_code_is_of_the_right_size():
    ptx = ORDINARY.read_bytes()
    assert 0.3 < footprint(ptx) / footprint(assemble(ptx)) < 3


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_how_the_file_was_saved_changes_nothing(form):
    assert footprint(SAVED_FORMS[form](ORDINARY.read_text())) == footprint(ORDINARY)
