"""Each kind of access works up to its last element, and is caught one beyond."""

import numpy as np
import pytest
from bugs import FAULTY, fault_of, line_of, ptx_of, summary

from gpuiso import Struct, UnsupportedError

OUT = "out_of_bounds"
PAIR = np.dtype([("i", "i4"), ("first", "u8"), ("second", "u8")], align=True)
# The last good value of i, the bad ones, and the fault's kind and argument.
CASES = {
    "store": (63, [64, -1, -(2**31), 2**31 - 1], OUT, 0),
    "far_store": (0, [1, -1], OUT, 0),
    "unsigned_store": (63, [64, 2**32 - 1], OUT, 0),
    "load": (63, [64, -1], OUT, 0),
    "atomic": (63, [64], OUT, 0),
    "vector": (15, [16], OUT, 0),
    "triple": (20, [21, -1], OUT, 0),
    "misaligned": (252, [1, 250], "misaligned", 0),
    "walk": (64, [65, -1], OUT, 0),
    "by_reference": (63, [64, -1, 70], OUT, 0),
    "in_function": (63, [64, -1], OUT, 0),
    "shared": (63, [64, -1], OUT, None),
    "dynamic": (63, [64, -1], OUT, None),
    "local": (63, [64, -1], OUT, None),
    "constant": (63, [64, -1], OUT, None),
    "variable": (63, [64, -1], OUT, None),
    "generic": (63, [64, -1], OUT, None),
    "prints": (63, [64], OUT, 0),
    "traps": (63, [64], "trap", None),
    "asserts": (63, [64], "assert", None),
    "not_in_mask": (63, [64], "trap", None),
    "bad_call": (63, [64], OUT, None),
}


@pytest.fixture(params=["-lineinfo", "-G"])
def module(request, tenant):
    return tenant.load_module(ptx_of(FAULTY, request.param))


def test_the_last_element_is_allowed_and_the_next_is_not(tenant, module):
    whole = tenant.zeros(3 * 64, "i4")
    for name, (good, bad, kind, argument) in CASES.items():
        launch = module.kernel(name).configure(1, 1, shared_bytes=256)
        launch(whole[64:128], good)
        tenant.synchronize()
        for i in bad:
            whole.fill(7), whole[64:128].fill(0)
            launch(whole[64:128], i)
            assert summary(fault_of(tenant)) == (name, kind, line_of(name), argument), i
            before, inside, after = whole.to_numpy().reshape(3, 64)
            assert {*before, *after} == {7}, (name, i)
            assert {*inside} <= {0, 1}, (name, i)  # No store landed, and no load saw a 7.
        whole.fill(0)


def test_the_argument_that_an_address_came_from_is_the_one_that_bounds_it(tenant, module):
    whole = tenant.zeros(12, "i4")
    small, large = whole[:4], whole[4:]
    many = Struct([("each", "u8", 4)], each=[None, whole[:2], whole[8:], None])
    for name, good, bad, argument in [
        ("second", (large, small, 3), (large, small, 4), 1),
        ("either", (small, large, 1, 7), (small, large, 0, 4), 0),
        ("field", [Struct(PAIR, i=3, first=whole, second=small)], None, 0),
        ("indexed_field", (many, 2, 3), (many, 1, 2), 0),
        ("parameter", (small, 63, bytes(256)), (small, 64, bytes(256)), 2),
    ]:
        launch = module.kernel(name).configure(1, 1)
        launch(*good)
        tenant.synchronize()
        whole.fill(0), whole[11].fill(5)
        launch(*bad or [Struct(PAIR, i=4, first=whole[11:], second=small)])
        assert summary(fault_of(tenant)) == (name, OUT, line_of(name), argument)
        assert not whole.to_numpy()[:11].any()


def test_matrices_and_asynchronous_copies_are_bounded(runtime, tenant, module):
    if runtime.info.compute_capability < (8, 0):
        pytest.skip("needs sm_80")
    x = tenant.zeros(15 * 20 + 16, "f4")
    for name, threads, good, bad, kind in [
        ("fragment", 32, (x, 20), (x[:-1], 20), OUT),
        ("fragment", 32, (x, 16), (x, 17), "misaligned"),
        ("copy", 1, (x[:6], 4, 8), (x[:6], 4, 12), OUT),
        ("copy", 1, (x, 1 << 20, 0), (x, 1, 16), "misaligned"),
        ("matrix", 32, (x, 60), (x, 64), OUT),
        ("matrix", 32, (x, 4), (x, 2), "misaligned"),
    ]:
        launch = module.kernel(name).configure(1, threads, shared_bytes=256)
        launch(*good)
        tenant.synchronize()
        x.fill(0)
        launch(*bad)
        assert summary(fault_of(tenant))[:3] == (name, kind, line_of(name))
        assert not x.to_numpy().any()
    module.kernel("fragment").launch(x, 16, grid=1, block=16)
    assert "part of a warp" in str(fault_of(tenant))


def test_nothing_fits_in_none_or_in_an_empty_buffer(tenant, module):
    for nothing in (None, tenant.zeros(4, "i4")[2:2]):
        module.kernel("store").launch(nothing, 0, grid=1, block=1)
        assert fault_of(tenant).kind == OUT


def test_a_misaligned_view_is_not_taken_for_a_small_one(tenant, module):
    module.kernel("store").launch(tenant.zeros(64, "u1")[1:], 0, grid=1, block=1)
    assert summary(fault_of(tenant)) == ("store", "misaligned", line_of("store"), 0)


def test_a_share_can_be_read_but_not_written(runtime, tenant, other, module):
    weights = other.to_device(np.int32([5, 6]))
    share, out = runtime.share(weights, tenant), tenant.zeros(1, "i4")
    module.kernel("second").launch(share, out, 0, grid=1, block=1)
    assert out.item() == 5
    for name in ("store", "atomic", "in_function", "by_reference"):
        module.kernel(name).launch(share[1:], 0, grid=1, block=1)
        assert summary(fault_of(tenant)) == (name, "read_only", line_of(name), 0)
    module.kernel("field").launch(Struct(PAIR, i=0, first=out, second=share), grid=1, block=1)
    assert fault_of(tenant).kind == "read_only"
    assert weights.to_numpy().tolist() == [5, 6]


def test_another_librarys_array_is_bounded_however_it_comes(tenant, library):
    whole = library.array([0] * 8, "i4")
    launch, part = tenant.load_kernel(ptx_of(FAULTY), "store").configure(1, 1), whole.view((4,))
    forms = [launch, launch, lambda *args: launch.bind(*args)()]
    if hasattr(part, "__cuda_array_interface__"):
        forms.append(lambda array, i: launch(tenant.adopt(array), i))
    for form in forms:
        form(part, 3)
        tenant.synchronize()
        form(part, 4)
        assert fault_of(tenant).argument == 0
    assert whole.read() == [0, 0, 0, 666, 0, 0, 0, 0]


@pytest.mark.parametrize("option", ["-lineinfo", "-G"])
def test_a_pointer_in_memory_is_bounded_by_the_reservation(tenant, reserved, other, option):
    with pytest.raises(UnsupportedError, match=r"'chase'.*reserve=True"):
        tenant.load_kernel(ptx_of(FAULTY, option), "chase")
    chase = reserved.load_module(ptx_of(FAULTY, option)).kernel("chase")
    own, theirs, counts = (
        reserved.zeros(2, "i4"),
        other.zeros(2, "i4"),
        chase.module.symbol("counts"),
    )
    for target, i in ((own, 1), (counts, 63)):
        chase.launch(reserved.to_device(np.uint64([target.ptr])), i, grid=1, block=1)
        assert target.view("i4")[i].item() == 666
    for address, i in ((theirs.ptr, 0), (0, 0), (own.ptr, 1 << 19), (counts.ptr, 64)):
        chase.launch(reserved.to_device(np.uint64([address])), i, grid=1, block=1)
        assert summary(fault_of(reserved)) == ("chase", OUT, line_of("chase"), None)
    assert not theirs.to_numpy().any()


def test_an_address_given_as_a_number_needs_a_reservation(tenant, reserved, other):
    def store_at(owner, buffer):
        pair = Struct(PAIR, i=0, first=owner.to_device(np.int32([9])), second=buffer.ptr)
        owner.load_kernel(ptx_of(FAULTY), "field").launch(pair, grid=1, block=1)

    store_at(reserved, own := reserved.zeros((), "i4"))
    assert own.item() == 9
    for owner, buffer in ((tenant, tenant.zeros((), "i4")), (reserved, other.zeros((), "i4"))):
        store_at(owner, buffer)
        assert "given as a number" in str(fault_of(owner))
        assert buffer.item() == 0


def test_a_fenced_reservation_cannot_move(runtime, reserved):
    with pytest.raises(UnsupportedError, match="bounded by its reservation"):
        runtime.set_limits(reserved, memory_limit="4MiB", max_in_flight=1)
    runtime.set_limits(reserved, memory_limit="2MiB", max_in_flight=1)


def test_lanes_that_stop_between_matrix_instructions_take_their_warp_along(tenant, module):
    module.kernel("between_matrices").launch(tenant.zeros(1, "i4"), 140, grid=1, block=32)
    assert fault_of(tenant).line == line_of("between_matrices")


def test_the_lesser_of_two_pointers_keeps_its_own_bounds(tenant, module):
    whole = tenant.zeros(3, "i4")
    for pair in ((whole[:2], whole[2:]), (whole[2:], whole[:2])):
        whole.fill(0)
        module.kernel("lesser").launch(*pair, grid=1, block=1)
        assert whole.to_numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("qualifier", ["", "__restrict__"])
def test_a_load_that_the_compiler_widens_needs_only_the_bytes_that_it_uses(tenant, qualifier):
    source = f"""__global__ void widened(const float *{qualifier} x, float *sum) {{
        float4 four = *(const float4 *)x;
        *sum = four.x + four.y + four.z + four.w + x[4] + x[5] * x[6];
    }}"""
    kernel, total = tenant.compile(source, "widened"), tenant.zeros((), "f4")
    x = tenant.to_device(np.arange(7, dtype="f4"))
    assert kernel.module.ptx.count(".v4.") == 2
    kernel.launch(x, total, grid=1, block=1)
    assert total.item() == 40
    kernel.launch(x[:6], total, grid=1, block=1)
    assert fault_of(tenant).kind == OUT


def test_a_choice_that_is_worked_out_early_is_not_trusted_too_soon(tenant):
    ptx = """.version 8.0\n.target sm_75\n.address_size 64
    .entry k(.param .s32 n) { .reg .b32 given, i, j, shifted, at, start, to; .reg .pred p, q;
        .shared .b32 s[2]; ld.param.s32 given, [n]; and.b32 i, given, 0x3fffffff;
    L:  mov.b32 j, i; setp.gt.s32 p, j, 1; shl.b32 shifted, j, 2; selp.b32 at, 0, shifted, p;
        mov.u32 start, s; add.s32 to, at, start; st.shared.u32 [to], 1;
        sub.s32 i, i, 1; setp.gt.s32 q, i, -2; @q bra L; }"""
    tenant.load_kernel(ptx, "k").launch(1, grid=1, block=1)
    assert fault_of(tenant).kind == OUT


@pytest.mark.parametrize("version", ["8.0", "8.3"])
def test_a_load_is_widened_beyond_a_variable_only_where_ptx_can_say_so(tenant, version):
    ptx = f""".version {version}\n.target sm_75\n.address_size 64
    .global .align 16 .u64 seven = 7;
    .entry k(.param .u64 out) {{ .reg .u64 to, used, spare; ld.param.u64 to, [out];
        ld.global.v2.u64 {{used, spare}}, [seven]; st.global.u64 [to], used; }}"""
    tenant.load_kernel(ptx, "k").launch(out := tenant.zeros((), "u8"), grid=1, block=1)
    assert fault_of(tenant).kind == OUT if version == "8.0" else out.item() == 7
