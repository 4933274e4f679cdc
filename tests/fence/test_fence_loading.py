"""What the fence refuses, what it leaves alone, and its cache."""

import re

import pytest
from support.kernels import ORDINARY, REPORTING
from support.toolchain import SAVED_FORMS, assemble, bundle

from gpuiso import UnsupportedError
from gpuiso._ptx.fence import rewrite

HEADER = ".version 8.3\n.target sm_90\n.address_size 64\n"
REGISTERS = ".reg .b32 %r<4>; .reg .b64 %a<4>; .reg .pred %p; .shared .align 8 .b8 s[64];"
FINE = ".entry fine(.param .u64 p) { .reg .b64 %a; ld.param.u64 %a, [p]; st.u32 [%a], 7; }"


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("frobnicate.b32 %r0, %r1;", "instruction frobnicate.b32"),
        ("bar.sync 1, 64;", "with a count"),
        ("bar.arrive 1, 64;", "with a count"),
        ("mbarrier.init.shared.b64 [s], 1;", "mbarrier.init"),
        ("alloca.u64 %a0, 64;", "stack could overflow"),
        ("ld.shared::cluster.u32 %r0, [%r1];", "another block's shared memory"),
        ("st.async.shared.u32 [s], %r0, [s+8];", "instruction st.async"),
        ("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%a0, {%r0}];", "tex.1d"),
        ("ld.shared.u32 %r0, s[%r1];", "operand s[%r1]"),
        ("add.u32 %r0, %r0, [s];", "operands are not the usual ones"),
        ("call again;", "recursive"),
        ("call (%a0), malloc, (%a1);", "malloc is not in the module"),
        (".reg .v2 .b32 %v;", "directive .reg"),
        ("{ .shared .b8 s[4096]; }", "second declaration of s"),
    ],
)
def test_a_kernel_is_refused_by_instruction_and_line_and_the_others_load(tenant, statement, words):
    ptx = f"""{HEADER}.extern .func (.param .b64 r) malloc(.param .b64 n);
    .func again() {{ call again; }} .entry k() {{ {REGISTERS} .loc 1 12 3
    {statement} }} {FINE} .file 1 "k.cu"
    """
    module, line = tenant.load_module(ptx), 5 if "again" in statement else 6
    for load in (lambda: module.kernel("k"), lambda: tenant.load_kernel(ptx, "k")):
        with pytest.raises(
            UnsupportedError, match=f"kernel 'k'.* line {line} of the PTX"
        ) as caught:
            load()
        assert words in str(caught.value)
    module.kernel("fine").launch(x := tenant.zeros((), "u4"), grid=1, block=1)
    assert x.item() == 7


def test_frames_that_together_pass_the_stack_are_refused(tenant):
    frame = ".local .b8 l[300000];"
    ptx = f"{HEADER}.func f() {{ {frame} }} .entry k() {{ {frame} call f; }}"
    with pytest.raises(UnsupportedError, match="local arrays of 600000 bytes"):
        tenant.load_kernel(ptx, "k")


def test_a_module_that_cannot_be_read_is_refused_whole(tenant):
    for ptx, words in [
        (f"{HEADER}#define st ld\n{FINE}", "directive #define"),
        (HEADER.replace("8.3", "10.0") + FINE, "newer"),
        (HEADER.replace("64", "32") + FINE, "address_size"),
        (tenant.load_module(HEADER + FINE).ptx, "as fenced PTX has"),
    ]:
        with pytest.raises(UnsupportedError, match=f"'alice' is fenced.*{words}"):
            tenant.load_module(ptx)


def test_binaries_are_refused(tenant):
    ptx = ORDINARY.read_bytes()
    for kind, image in (("cubin", assemble(ptx)), ("fatbin", bundle(ptx))):
        with pytest.raises(UnsupportedError, match=f"only PTX, not a {kind}"):
            tenant.load_kernel(image, "vec_add")


def test_a_kernel_shows_only_its_own_parameters(tenant, other):
    fenced, plain = (each.load_kernel(ORDINARY, "saxpy") for each in (tenant, other))
    assert (tenant.fenced, other.fenced) == (True, False)
    assert fenced.params == plain.params
    assert fenced.module.entries == plain.module.entries
    assert fenced.module.ptx != plain.module.ptx


def test_printf_prints_the_same(tenant, other, capfd):
    def printed(owner):
        kernel = owner.load_kernel(REPORTING, "print_values")
        kernel.launch(count := owner.zeros((), "i4"), grid=1, block=1)
        kernel.module.kernel("print_threads").launch(grid=1, block=1)
        return count.item(), capfd.readouterr().out

    assert printed(tenant) == (expected := printed(other))
    assert "text" in expected[1]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_how_the_file_was_saved_changes_nothing(tenant, form):
    text = f"{HEADER}{FINE}\n"
    clean = tenant.load_module(text).ptx
    assert tenant.load_module(SAVED_FORMS[form](text)).ptx.startswith(clean.rstrip())


def test_a_module_is_rewritten_once_for_every_tenant(runtime, tenant, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUISO_CACHE_DIR", str(tmp_path))
    runs, fence = [], rewrite.fence
    monkeypatch.setattr(rewrite, "fence", lambda *args: (runs.append(1), fence(*args))[1])
    first = tenant.load_module(ORDINARY).ptx
    assert runtime.create_tenant("erin", fenced=True).load_module(ORDINARY).ptx == first
    assert len(runs) == 1
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert tenant.load_module(ORDINARY).ptx == first
    assert len(runs) == 2


def test_blanks_change_nothing(tenant):
    def instructions(ptx):
        return "".join(tenant.load_module(ptx).ptx.split())

    unset = "{ .reg .b64 %u; st.shared.u32 [%u], 1; }"
    ptx = f".func f() {{ L: bra L; }} .func g() {{ call f; }} .entry k() {{ call g; {unset} }}"
    assert instructions(HEADER + ptx) == instructions(HEADER + re.sub(r"([{};:]) ", r"\1", ptx))
