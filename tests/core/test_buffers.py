"""Buffers: copies, views, fills and handles."""

import numpy as np
import pytest

from gpuiso import DeviceMemEntry, InvalidHandleError, OwnershipError

GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
HOST_ARRAYS = {
    "plain": GRID,
    "sliced": GRID[::2, 1::2],
    "reversed": GRID[::-1],
    "transposed": GRID.T,
    "fortran": np.asfortranarray(GRID),
    "big-endian": GRID.astype(">f8"),
    "broadcast and read-only": np.broadcast_to(GRID[0], (3, 6)),
    "0-d": np.array(2.5),
    "empty": np.empty((0, 3), np.float32),
    "records": np.array([(1, 2.5), (3, 4.5)], [("a", ">i2"), ("b", "<f8")]),
    "dates": np.array(["2020-02-29"], "M8[D]"),
    "complex": np.array([1 + 2j]),
    "bool": GRID > 5,
}


@pytest.mark.parametrize("array", HOST_ARRAYS.values(), ids=HOST_ARRAYS)
def test_host_arrays_arrive_with_their_values(tenant, array):
    buffer = tenant.to_device(array)
    assert (buffer.shape, buffer.nbytes) == (array.shape, array.nbytes)
    assert buffer.dtype == array.dtype.newbyteorder("=")
    assert buffer.to_numpy().tolist() == array.tolist()
    second = tenant.zeros(array.shape, array.dtype)
    second.copy_from(array)
    back = np.zeros_like(array)
    second.copy_to(back)
    assert back.tolist() == array.tolist()


def test_a_copy_to_a_strided_array_leaves_the_gaps(tenant):
    host = np.full(6, -1)
    tenant.to_device([1, 2, 3]).copy_to(host[::2])
    assert host.tolist() == [1, -1, 2, -1, 3, -1]


def test_a_large_copy_arrives_whole(tenant):
    host = np.arange(9 << 20, dtype=np.uint32)
    assert np.array_equal(tenant.to_device(host).to_numpy(), host)


def test_raw_bytes_go_wherever_they_fit(tenant):
    raw, typed, back = tenant.alloc(4), tenant.empty(1, np.float32), bytearray(4)
    assert (raw.shape, raw.dtype) == ((4,), np.uint8)
    raw.copy_from(np.float32(1.5))
    raw.copy_to(typed)
    assert typed.to_numpy() == 1.5
    typed.copy_from(b"abcd")
    typed.copy_to(back)
    assert back == b"abcd"


def test_bad_copies_are_refused_and_change_nothing(tenant):
    x = tenant.to_device(np.arange(4, dtype=np.float32))
    for call, error, cause in [
        (lambda: x.copy_from(np.zeros(4, np.int32)), TypeError, "int32 into float32"),
        (lambda: x.copy_from(np.zeros(5, np.float32)), ValueError, "20 bytes into 16"),
        (lambda: x.copy_from(tenant.zeros(4, np.int32)), TypeError, "never converts"),
        (lambda: x.copy_from(b"short"), ValueError, "sizes must be equal"),
        (lambda: x.copy_from([1, 2, 3, 4]), TypeError, "int64 into float32"),
        (lambda: x.copy_to(bytes(16)), ValueError, "read-only"),
        (lambda: x[:3].copy_from(x[1:]), ValueError, "overlap"),
        (lambda: x.fill_bytes(256), ValueError, "0 to 255"),
        (lambda: x.to_numpy(stream=0), TypeError, "adopt_stream"),
        (lambda: tenant.to_device(np.array([None])), TypeError, "Python objects"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert x.to_numpy().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("method", "args", "error"),
    [
        ("alloc", (-1,), ValueError),
        ("alloc", (1.5,), TypeError),
        ("alloc", (2**64,), OverflowError),
        ("empty", ((2, -1), "f4"), ValueError),
        ("empty", ((2**32, 2**32), "f4"), OverflowError),
        ("zeros", (1.0, "f4"), TypeError),
        ("zeros", (1, object), TypeError),
    ],
)
def test_bad_sizes_never_reach_the_driver(emulator, tenant, method, args, error):
    emulator.reset_calls()
    with pytest.raises(error):
        getattr(tenant, method)(*args)
    assert emulator.calls() == {}
    assert tenant.stats().buffers == 0


def test_a_view_shares_its_bases_memory_handle_and_fate(tenant):
    base = tenant.to_device(GRID)
    view = base[1:][-2:99]
    assert (view.shape, view.ptr - base.ptr, view.handle) == ((2, 6), 48, base.handle)
    view.fill_bytes(0)
    assert base.to_numpy().tolist() == [*GRID[:2].tolist(), [0] * 6, [0] * 6]
    assert base[3:1].to_numpy().shape == (0, 6)
    base.free()
    with pytest.raises(InvalidHandleError, match="has been freed"):
        view.to_numpy()


def test_a_view_keeps_its_base(tenant):
    view = tenant.to_device(GRID)[3:]
    tenant.zeros(GRID.shape, GRID.dtype)
    assert view.to_numpy().tolist() == GRID[3:].tolist()
    del view
    assert tenant.stats().bytes_in_use == 0


@pytest.mark.parametrize("index", [True, slice(0, 4, 2), (slice(1), slice(1))])
def test_only_contiguous_slices_are_views(tenant, index):
    with pytest.raises((TypeError, ValueError), match=r"slice|step"):
        tenant.to_device(GRID)[index]


def test_a_copy_refuses_another_tenants_buffer(tenant, other):
    mine, theirs = tenant.to_device([1]), other.to_device([2])
    for call in (mine.copy_from, mine.copy_to):
        with pytest.raises(OwnershipError, match=f"'alice'.*tenant id {other.id}"):
            call(theirs)
    assert (mine.to_numpy(), theirs.to_numpy()) == (1, 2)
    assert (tenant.stats().rejections, other.stats().rejections) == (2, 0)


def test_a_handle_keeps_its_buffer_until_it_is_freed(runtime, tenant):
    handle = int(float(tenant.to_device(b"abc").to_handle()))  # As JavaScript would keep it.
    assert runtime.memory.lookup(handle, tenant.id) == DeviceMemEntry(owner=tenant.id, size=3)
    assert tenant.buffer(handle).to_numpy().tobytes() == b"abc"
    runtime.memory.free(handle, tenant.id)
    assert tenant.stats().bytes_in_use == 0


def test_unknown_stale_and_foreign_handles_look_alike(runtime, tenant, other, vec_add):
    live, foreign = tenant.alloc(1), other.alloc(1)
    stale = tenant.alloc(1).handle
    forged = [0, 1, -1, 2**53, 2**64 + live.handle, live.handle + 2**26, live.handle + 2**53]
    for handle in [stale, foreign.handle, vec_add.id, *forged]:
        for call in (runtime.memory.lookup, runtime.memory.free):
            with pytest.raises(InvalidHandleError) as caught:
                call(handle, tenant.id)
            assert str(caught.value) == f"tenant id {tenant.id} has no buffer {handle}"
    with pytest.raises(InvalidHandleError):
        runtime.memory.lookup(live.handle, other.id + 1)
    assert (tenant.stats().buffers, other.stats().buffers) == (1, 1)


def test_a_freed_handle_never_comes_back(tenant):
    first = tenant.alloc(1)
    first.free()
    handles = {tenant.alloc(1).handle for _ in range(10_000)}
    assert len(handles - {first.handle}) == 10_000
    assert max(handles) < 2**53
    _reusing_its_slot = tenant.alloc(1)
    with pytest.raises(InvalidHandleError):
        first.free()
    assert tenant.stats().buffers == 1


def test_the_registry_grows(runtime, tenant):
    buffers = [tenant.alloc(n % 200) for n in range(20_000)]
    sizes = [runtime.memory.lookup(buffer.handle, tenant.id).size for buffer in buffers]
    assert sizes == [n % 200 for n in range(20_000)]
