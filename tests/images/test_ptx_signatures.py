"""Parameter lists and launch bounds, as read from PTX."""

import pytest
from support.kernels import KERNELS

from gpuiso._base.params import Entry, Param
from gpuiso._images.compiling import compile_cuda
from gpuiso._images.image import read_image
from gpuiso.errors import CompileError

pytestmark = pytest.mark.no_gpu

HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n"


def entry(params, body="ret;", directives=""):
    return read_image(f"{HEADER}.entry k({params}) {directives} {{\n{body}\n}}").entries["k"]


def kinds(params):
    return " ".join(param.kind for param in params)


def test_ordinary_kernels_have_their_c_signatures():
    entries = read_image(KERNELS / "ordinary.ptx").entries
    assert len(entries) == 10  # The device function is not one of them.
    assert entries["saxpy"].params == (
        Param("saxpy_param_0", "int", 4, 0),
        Param("saxpy_param_1", "float", 4, 4),
        Param("saxpy_param_2", "pointer", 8, 8),
        Param("saxpy_param_3", "pointer", 8, 16),
    )
    assert entries["affine_struct"].params == (Param("affine_struct_param_0", "bytes", 32, 0),)
    # Its first pointer is only handed to a function.
    assert kinds(entries["kth_smallest"].params) == "int_or_pointer pointer int int int"


@pytest.mark.parametrize(
    ("capability", "options", "first"),
    [
        ((7, 5), [], "pointer"),
        ((9, 0), ["-lineinfo"], "pointer"),
        ((12, 0), [], "pointer"),
        ((7, 5), ["-G"], "int_or_pointer"),
        ((12, 0), ["-G"], "pointer"),
    ],
)
def test_types_are_read_from_nvrtc_for_every_generation(capability, options, first):
    source = KERNELS / "parameters.cu"
    images = compile_cuda(source, [], options, compute_capability=capability, driver_version=13000)
    params, _, max_threads, *_ = images[0].entries["every_type"]
    assert kinds(params) == f"{first} float float int int bytes bytes bytes int int_or_pointer"
    assert [param.size for param in params] == [8, 4, 8, 1, 2, 2, 4, 16, 4, 8]
    assert [param.offset for param in params] == [0, 8, 16, 24, 26, 28, 32, 48, 64, 72]
    assert max_threads == 96
    assert images[0].entries["store_only"].params[1].kind == "float"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_types_are_read_from_triton(tmp_path, monkeypatch):
    import triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    @triton.jit
    def mixed(out, f, d, h, b, n):
        triton.language.store(out + n, f + d + h + b)

    types = {"out": "*fp32", "f": "fp32", "d": "fp64", "h": "fp16", "b": "i1", "n": "i64"}
    target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
    compiled = triton.compile(triton.compiler.ASTSource(mixed, types), target=target)
    params, block, *_ = read_image(compiled.asm["ptx"]).entries["mixed"]
    assert kinds(params[:6]) == "pointer float float bytes int int_or_pointer"
    assert block == read_image(compiled.asm["cubin"]).entries["mixed"].required_block == (128, 1, 1)


LOAD_A, LOAD_B = "ld.param.u64 %x, [a];", "ld.param.u64 %x, [b];"
CVTA = "cvta.to.global.u64 %g, %x;"


@pytest.mark.parametrize(
    ("body", "pointers"),
    [
        (f"{LOAD_A} {CVTA}", "a"),
        (f"ld.param.b64 %x,[ a + 0 ];\n.loc 1 2 3\n{CVTA}", "a"),
        (f"{LOAD_A} cvta.to.global.u64 %x, %x; {LOAD_B} add.u64 %y, %x, 1;", "a"),
        (f"{LOAD_A} add.u64 %y, %x, 1; {LOAD_B} {CVTA}", "b"),
        (f"{LOAD_A} {CVTA} {LOAD_B} {CVTA}", "ab"),
        (f"ld.param.u64 %z, [a]; mov.u64 %y, %z; L: mov.b64 %x, %y; M: @!%p {CVTA}", "a"),
        (f"{LOAD_A} add.u64 %x, %x, %base; {CVTA}", ""),
        (f"{LOAD_A} ld.global.u64 %x, [%table]; {CVTA}", ""),
        (f"{LOAD_A} ld.global.v2.u64 {{%y, %x}}, [%table]; {CVTA}", ""),
        (f"{LOAD_A} call (%x), find, (); {CVTA}", ""),
        (f"{LOAD_A} @%p mov.u64 %x, %other; {CVTA}", ""),
        (f"mov.u64 %x, %other; bra L; {LOAD_A} bra END; L: {CVTA} END: ret;", ""),
        (f"mov.u64 %x, %other; {{ .reg .u64 %x; {LOAD_A} }} {CVTA}", ""),
        (f"ld.param.u64 %y, [a]; mov.u64 %x, %y+8; {CVTA}", ""),
        (f"{LOAD_A} cvta.to.global.u64 %g, %x1;", ""),
        (f"{LOAD_A} cvta.shared.u64 %g, %x;", ""),
        (f"{LOAD_A} // {CVTA}\n /* {CVTA} */", ""),
        (f"{LOAD_A} }} .func f() {{ {CVTA}", ""),
    ],
)
def test_only_a_value_that_reaches_cvta_unchanged_is_a_pointer(body, pointers):
    params = entry(".param .u64 a, .param .u64 b", body).params
    assert "".join(param.name for param in params if param.kind == "pointer") == pointers


@pytest.mark.parametrize(
    ("bits", "body", "kind"),
    [
        (32, "ld.param.f32 %x, [a];", "float"),
        (32, "ld.param.b32 %x, [a]; mul.f32 %y, %x, %x;", "float"),
        (64, "ld.param.b64 %x, [a]; cvt.rn.f32.f64 %y, %x;", "float"),
        (32, "ld.param.u32 %x, [a];", "int"),
        (32, "ld.param.b32 %x, [a]; cvt.rn.f32.s32 %y, %x;", "int"),
        (64, "ld.param.b64 %x, [a]; st.global.f64 [%x], %y;", "int_or_pointer"),
        (64, f"ld.param.b64 %x, [a]; {CVTA}", "pointer"),
        (32, "ld.param.b32 %x, [a]; st.global.b32 [%y], %x;", "untyped"),
        (64, "ld.param.b64 %x, [a]; st.global.b64 [%y], %x;", "untyped"),
        (32, "ld.param.u32 %x, [a]; add.f32 %y, %x, %x;", "untyped"),
        (16, "ld.param.b16 %x, [a]; cvt.f32.f16 %y, %x;", "untyped"),
    ],
)
def test_bare_bits_get_a_type_only_from_their_uses(bits, body, kind):
    assert kinds(entry(f".param .b{bits} a", body).params) == kind


@pytest.mark.parametrize(
    ("declaration", "kind", "size", "offset"),
    [
        (".param .u64 .ptr .global .align 16 a", "pointer", 8, 8),
        (".param.u64.ptr.align 1 a", "pointer", 8, 8),
        (".param .u64 .ptr .shared .align 4 a", "int_or_pointer", 8, 8),
        (".param .align 0x10 .b8 a[010]", "bytes", 8, 16),
        (".param .b8 .align 4 a [ 12 ]", "bytes", 12, 4),
        (".param .f32 a[3]", "bytes", 12, 4),
        (".param .f16 a", "bytes", 2, 2),
        (".param /* , .param .u8 b */ .s16\n a // ) \n", "int", 2, 2),
    ],
)
def test_each_way_to_declare_a_parameter(declaration, kind, size, offset):
    assert entry(f".param .u8 first, {declaration}").params[1:] == (Param("a", kind, size, offset),)


def test_launch_bounds_are_read():
    assert entry("", directives=".reqntid 8, 4") == Entry((), (8, 4, 1), None)
    assert entry("", directives='.pragma "x"; .maxntid 8,4,2 .minnctapersm 2')[1:3] == (None, 64)


def test_only_defined_entries_are_listed():
    image = read_image(f"""{HEADER}
        .file 1 "C:\\kernels/*.entry in_string() {{}}\\"
        // .entry in_line_comment() {{ ret; }}
        /* " .entry in_block_comment() {{ ret; }} */
        .extern .entry declared(.param .u32 n);
        .global .u32 table[2] = {{1, 2}};
        .visible .entry bare {{ ret; }}
    """)
    assert image.entries == {"bare": Entry(())}


@pytest.mark.parametrize("params", [".param .u33 a", ".param .u8 a,", ".param .b8 a[0]", "("])
def test_an_unreadable_parameter_list_is_left_for_the_driver_to_judge(params):
    assert entry(params).params is None


def test_a_broken_body_is_left_for_the_driver_to_judge():
    assert kinds(entry(".param .f32 a", "frobnicate {{ ] @ /* ").params) == "float"


def test_parameters_beyond_any_device_are_refused():
    assert entry(".param .b8 a[32764]").params[0].size == 32764
    for params in (".param .b8 a[32765]", ".param .u8 a," * 40_000):
        with pytest.raises(CompileError, match=r"'k' pass the limit of 32764"):
            entry(params)


@pytest.mark.parametrize("brackets", ["{}", "()"])
def test_absurd_nesting_is_refused(brackets):
    opening, closing = brackets
    assert entry("", opening * 127 + closing * 127).params == ()
    with pytest.raises(CompileError, match="more than 128 deep"):
        entry("", opening * 128 + closing * 128)


@pytest.mark.parametrize(
    "unit", [" ", "a", "$", "@", "@ ", "[]", "/*", '"', ".entry ", ".entry k()", ".loc ", "a;", "9"]
)
@pytest.mark.parametrize(
    "template",
    [
        ".entry k(.param .u64 a) {{ ld.param.u64 a, [a]; {0} }}",
        ".entry k(.param .u64 a) {{ ld.param.u64 a, [a{0}; add.u64 b, a{0} }}",
        ".entry k(.param .u64{0}?) .maxntid{0}? {{ }}",
    ],
)
def test_long_runs_do_not_make_reading_quadratic(template, unit):
    # Linear reading takes a moment; quadratic reading would run into the suite's timeout.
    ptx = HEADER + ".entry first() { ret; }" + template.format(unit * (200_000 // len(unit)))
    assert "first" in read_image(ptx).entries
