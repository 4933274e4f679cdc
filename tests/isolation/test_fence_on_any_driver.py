"""What the fence assumes of a device, asked of whichever driver runs the tests."""

import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from support.threads import PATIENCE, in_background, until

from gpuiso import KernelFaultError
from hardware.fence import KERNELS, MOST_BLOCKS, SM80_KERNELS, Progress

MILLISECONDS = 20_000  # Until a kernel gives up by itself, and says that it was overdue.
TRIPS = 100_000  # Enough for several polls.


@pytest.fixture
def tenant(runtime):
    return runtime.create_tenant("alice", fenced=True)


@pytest.fixture
def module(tenant):
    return tenant.load_module(KERNELS)


@pytest.fixture
def watch(tenant, module, raw):
    """Give a kernel's launch, and a look at its progress that does not wait for it."""
    raw.set_context(raw.primary_context())

    def prepare(entry, grid, block):
        progress = tenant.zeros(3, np.uint64)
        launch = module.kernel(entry).configure(grid, block).bind(progress, MILLISECONDS)
        address = progress.ptr
        tenant.synchronize()
        return launch, lambda: progress_at(raw, address)

    return prepare


def progress_at(raw, address):
    return Progress(*np.frombuffer(raw.read(address, 24), np.uint64))


def assert_computes(*tenants):
    for tenant in tenants:
        products = tenant.zeros((2, 64, 4), np.float32)
        tenant.load_kernel(KERNELS, "multiply").launch(products, -1, grid=2, block=64)
        assert (products.to_numpy() == 8).all()


@contextmanager
def reports_a_trap(kernel):
    with pytest.raises(KernelFaultError) as caught:
        yield
    assert (caught.value.kernel, caught.value.kind) == (kernel, "trap")


def test_a_cancel_ends_more_spinning_blocks_than_fit(tenant, other, module, watch):
    launch, progress = watch("spin", 4 * module.kernel("spin").max_active_blocks(256), 256)
    launch()
    until(lambda: progress().begun)
    tenant.cancel(PATIENCE)
    assert not progress().overdue
    assert_computes(tenant, other)


@pytest.mark.parametrize("call", ["load", "free"])
def test_a_cancel_gets_past_another_threads_driver_call(tenant, other, raw, watch, call):
    launch, progress = watch("spin", 1, 1)
    address = raw.alloc(4 << 20) if call == "free" else None

    def free():
        raw.set_context(raw.primary_context())
        raw.free(address)

    launch()
    until(lambda: progress().begun)
    outcome = in_background(free if address else lambda: other.load_kernel(KERNELS, "spin"))
    time.sleep(0.05)  # A driver that blocks in this call gives no sign of it.
    tenant.cancel(PATIENCE)
    outcome.result(PATIENCE)
    assert not progress().overdue
    assert_computes(tenant, other)


def test_a_huge_grid_without_loops_drains_and_what_is_behind_it_is_dropped(runtime, tenant, watch):
    launch, progress = watch("dawdle", 1 << 14 if runtime.info.emulated else MOST_BLOCKS, 1)
    launch_behind, progress_behind = watch("spin", 1, 1)
    launch()
    launch_behind()
    until(lambda: progress().begun)
    tenant.cancel(PATIENCE)
    assert not progress_behind().overdue
    assert_computes(tenant)


def test_a_close_with_a_timeout_ends_a_spinning_kernel(tenant, other, raw, module):
    raw.set_context(raw.primary_context())
    address = raw.alloc(24)  # Not the tenant's, so that it outlasts the close.
    raw.fill(address, 0, 24)
    interface = {"version": 3, "shape": (3,), "typestr": "<u8", "data": (address, False)}
    assert progress_at(raw, address) == (0, 0, 0)
    progress = tenant.adopt(SimpleNamespace(__cuda_array_interface__=interface))
    module.kernel("spin").launch(progress, MILLISECONDS, grid=1, block=1)
    until(lambda: progress_at(raw, address).begun)
    with suppress(TimeoutError):  # A busy machine may be slow to wind it up.
        tenant.close(timeout=0)
    tenant.close()
    assert not progress_at(raw, address).overdue
    raw.free(address)
    assert_computes(other)


@pytest.mark.parametrize("culprit", [0, 37])
def test_a_trap_before_mma_stops_only_its_own_warp(tenant, other, module, culprit):
    products = tenant.zeros((4, 2, 32, 4), np.float32)
    module.kernel("multiply").launch(products, culprit, grid=4, block=64)
    with reports_a_trap("multiply"):
        tenant.synchronize()
    by_warp = products.to_numpy().swapaxes(0, 1)
    assert (by_warp[culprit // 32] == 0).all()
    assert (by_warp[1 - culprit // 32] == 8).all()
    assert_computes(tenant, other)


def test_copies_pending_at_a_trap_reach_no_later_block(runtime, tenant, other):
    if runtime.info.compute_capability < (8, 0):
        pytest.skip("cp.async needs compute capability 8.0")
    grid = 16 if runtime.info.emulated else 1 << 15
    source, counts = tenant.zeros(grid * 128, np.uint32), tenant.zeros(2, np.uint32)
    tenant.load_kernel(SM80_KERNELS, "abandon_copies").launch(source, counts, grid=grid, block=128)
    with reports_a_trap("abandon_copies"):
        tenant.synchronize()
    assert counts.to_numpy().tolist() == [grid * 64, 0]
    assert_computes(tenant, other)


@pytest.mark.parametrize("form", ["launches", "replays", "nodes"])
def test_a_fault_that_is_not_yet_reported_stops_no_later_grid(tenant, module, form):
    launches, count = tenant.zeros((), np.uint64), tenant.zeros((), np.uint64)
    launch = module.kernel("trap_once").configure(1, 1).bind(launches, count, TRIPS)
    nodes = 3 if form == "nodes" else 1
    with tenant.capture() as graph:
        for _ in range(nodes):
            launch()
    for _ in range(3 // nodes):
        launch() if form == "launches" else graph.launch()
    with reports_a_trap("trap_once"):
        tenant.synchronize()
    assert count.item() == 2 * TRIPS
