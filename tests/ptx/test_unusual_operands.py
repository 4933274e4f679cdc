"""Operands that ptxas accepts and compilers rarely write: they run, or cost only their kernel."""

import contextlib

import numpy as np
import pytest
from instructions import HEADER
from launching import launcher_for
from support.toolchain import assemble

from gpuiso import CompileError, DeviceFaultError, DriverError

pytestmark = pytest.mark.emulator

FUNCTIONS = """
.func (.reg .v4 .b32 o) reverse(.reg .v4 .b32 i) { mov.v4.b32 o, {i.w, i.z, i.y, i.x}; ret; }
.func (.reg .v2 .b32 o) swap(.reg .b32 n, .reg .v2 .b32 i) {
    add.u32 o.x, i.y, n; mov.b32 o.y, i.x; ret; }
.func (.reg .b32 o) high(.reg .b64 i) { mov.b64 {_, o}, i; ret; }
.func (.reg .b128 o) halves(.reg .b128 i) {
    .reg .b64 l, h; mov.b128 {l, h}, i; mov.b128 o, {h, l}; ret; }
.func (.reg .b32 o) first(.reg .b32 n, .param .b8 rest[]) { mov.b32 o, n; ret; }
"""


def module_with(code):
    """The kernel loads each thread's four words into `v`, runs the code, and stores them."""
    return f"""{HEADER}{FUNCTIONS}
        .entry fine() {{ ret; }}
        .entry k(.param .u64 words) {{
            .reg .v4 .b32 v; .reg .v2 .b32 pair; .reg .b128 wide;
            .reg .b16 h; .reg .b32 r; .reg .b64 at; .shared .b32 s[4];
            ld.param.u64 at, [words]; mov.u32 r, %tid.x; mad.wide.u32 at, r, 16, at;
            ld.global.v4.b32 v, [at]; mov.v2.b32 pair, {{v.x, v.y}};
            {code};
            st.global.v4.b32 [at], v; ret; }}"""


@pytest.mark.parametrize(
    ("code", "reference"),
    [
        ("call (v), reverse, (v)", lambda x, y, z, w: [w, z, y, x]),
        (
            "call (pair), swap, (100, pair); mov.b32 v.z, pair.x; mov.b32 v.w, pair.y",
            lambda x, y, z, w: [x, y, y + 100, x],
        ),
        (
            "p: .callprototype (.reg .v4 .b32 _) _ (.reg .v4 .b32 _);"
            ".reg .b64 f; mov.u64 f, reverse; call (v), f, (v), p",
            lambda x, y, z, w: [w, z, y, x],
        ),
        ("call (r), high, (pair); mov.b32 v.w, r", lambda x, y, z, w: [x, y, z, y]),
        (
            "ldu.global.b128 wide, [at]; call (wide), halves, (wide);"
            "st.global.b128 [at], wide; ld.global.v4.b32 v, [at]",
            lambda x, y, z, w: [z, w, x, y],
        ),
        ("call (r), first, (7); mov.b32 v.x, r", lambda x, y, z, w: [7, y, z, w]),
        ("mov.v4.u32 v, %ntid", lambda *_: [40, 1, 1, 0]),
        ("mov.u32 v.x, %ntid.w; mov.u32 v.y, %ntid.r", lambda x, y, z, w: [0, 40, z, w]),
        ("mov.u32 v.x, %envreg31", lambda x, y, z, w: [0, y, z, w]),
    ],
)
def test_these_run(tenant, code, reference):
    assert assemble(module_with(code).encode(), "sm_90")
    words = np.arange(160, dtype=np.uint32).reshape(40, 4)
    expected = [reference(*row) for row in words.tolist()]
    launcher_for(tenant, module_with(code))("k", 1, 40, words)
    assert words.tolist() == expected


@pytest.mark.parametrize(
    "code",
    [
        "ld.shared.b32 r, s[1]",
        "mov.u32 r, s[1]",
        "ld.shared.b32 r, [h]",
        "ld.global.b32 r, [at].unified",
        "mov.b128 wide, v",
        ".local .b32 l<3>; st.local.b32 [l1], r",
        "list: .branchtargets L<2>; brx.idx r, list; L0: L1: ret",
        "fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster",
    ],
)
def test_these_refuse_only_their_kernel(tenant, code):
    assert assemble(module_with(code).encode(), "sm_90")
    launch = launcher_for(tenant, module_with(code))
    launch("fine", 1, 1)
    with pytest.raises(DriverError, match=r"does not support .* line \d+"):
        launch("k", 1, 1, np.zeros(4, np.uint32))


def test_a_vector_must_have_its_parameters_size(tenant):
    with pytest.raises(CompileError, match="does not match"):
        tenant.load_module(module_with("call (v), reverse, (pair)"))


@pytest.mark.parametrize(("offset", "mask", "faults"), [(16, 4095, 0), (16, 8191, 1), (8, 15, 1)])
def test_a_widened_load_needs_only_the_bytes_that_it_uses(tenant, offset, mask, faults):
    kernel = tenant.load_kernel(
        f"""{HEADER}.extern .shared .align 16 .b8 s[]; .entry k(.param .u64 out) {{
        .reg .b32 %r<4>; .reg .b64 %a; ld.param.u64 %a, [out]; st.shared.u32 [s+24], 7;
        .pragma "used_bytes_mask {mask}"; ld.shared.v4.u32 {{%r0, %r1, %r2, %r3}}, [s+{offset}];
        st.global.v2.u32 [%a], {{%r2, %r3}}; }}""",
        "k",
    )
    kernel.launch(out := tenant.zeros(2, "u4"), grid=1, block=1, shared_bytes=28)
    with pytest.raises(DeviceFaultError) if faults else contextlib.nullcontext():
        assert out.to_numpy().tolist() == [7, 0xCDCDCDCD]
