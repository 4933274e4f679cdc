"""Cooperative, cluster and dependent launches, and occupancy."""

import array
import collections
from contextlib import nullcontext

import numpy as np
import pytest
from support.peers import ON_GPU, ON_HARDWARE
from support.toolchain import assemble

from gpuiso import ClosedError, LaunchConfigError, TypeMismatchWarning, UnsupportedError

COOPERATING = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ __noinline__ void meet() { cg::this_grid().sync(); }
__global__ void rotate(int *a) {
    int next = a[(blockIdx.x + 1) % gridDim.x];
    meet();
    if (threadIdx.x == 0) a[blockIdx.x] = next;
}
__global__ void rank(int *a) {
    if (!a) __trap();
    atomicAdd(a, cg::this_grid().thread_rank());
}
__device__ void pass() {}
__device__ void (*steps[])() = {pass, meet};
__global__ void indirect(int step) { steps[step](); }
"""
HOPPER = """
#include <cooperative_groups.h>
__device__ void swap(int *out) {
    __shared__ int own;
    auto cluster = cooperative_groups::this_cluster();
    own = blockIdx.x;
    cluster.sync();
    int opposite = cluster.num_blocks() - 1 - cluster.block_rank();
    out[blockIdx.x] = *cluster.map_shared_rank(&own, opposite);
    cluster.sync();
}
__global__ void any(int *out) { swap(out); }
__global__ void __cluster_dims__(2) pairs(int *out) { swap(out); }
__global__ void produce(int *x, int value) {
    asm volatile("griddepcontrol.launch_dependents;");
    *x = value;
}
__global__ void write_early(volatile int *x, int value) {
    *x = value;
    asm volatile("griddepcontrol.wait;" ::: "memory");
}
__global__ void copy_late(int *out, volatile int *in) {
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    for (long long start = clock64(); clock64() - start < DELAY;) {}
    *out = *in;
}
__global__ void consume(volatile int *x, int *seen) {
    seen[0] = *x;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    seen[1] = *x;
}
"""
EXPLICIT = ".version 8.0\n.target sm_90\n.address_size 64\n.entry k() .explicitcluster { ret; }"


@pytest.fixture
def hopper(runtime, tenant):
    if runtime.info.compute_capability < (9, 0):
        pytest.skip("needs compute capability 9.0")
    return tenant.compile_module(HOPPER, options=[f"-DDELAY={10**8 if ON_GPU else 0}"])


@pytest.mark.parametrize("options", [[], ["-G"], ["-G -DCG_DEBUG"]])
def test_a_kernel_that_syncs_its_grid_runs_in_every_form(tenant, options):
    module = tenant.compile_module(COOPERATING, options=options)
    kernel, a = module.kernel("rotate"), tenant.to_device(np.arange(8, dtype="i4"))
    kernel.launch(a, grid=8, block=32)
    kernel.configure(8, 32, dependent=True)(a)
    bound = kernel.configure(8, 32, cooperative=True).bind(a)
    bound.repeat(2)
    with tenant.capture() as graph:
        bound()
    graph.launch()
    module.kernel("indirect").launch(1, grid=2, block=1)
    assert a.to_numpy().tolist() == [5, 6, 7, 0, 1, 2, 3, 4]
    too_many = kernel.max_active_blocks(32) + 1
    with pytest.raises(LaunchConfigError, match=r"grid.sync\(\).*cooperative.*max_active_blocks"):
        kernel.launch(a, grid=too_many, block=32)
    if "CG_DEBUG" not in str(options):  # With that, this_grid() itself syncs.
        module.kernel("rank").configure(100 * too_many, 32)


@pytest.mark.parametrize("isolation", ["stream_isolated", "context_isolated"])
def test_a_cooperative_grid_may_fill_the_tenants_sms_and_no_more(runtime, isolation):
    try:
        tenant = runtime.create_tenant("small", isolation=isolation, sm_count=8)
    except UnsupportedError as error:
        pytest.skip(str(error))
    kernel = tenant.compile(COOPERATING, "rotate")
    most = kernel.max_active_blocks((32, 8))
    assert most % tenant.sm_count == 0 < most <= 8 * tenant.sm_count
    a = tenant.to_device(np.arange(most, dtype="i4"))
    kernel.configure(most, 256, cooperative=True)(a)
    assert a.to_numpy().tolist() == [*range(1, most), 0]
    with pytest.raises(LaunchConfigError, match=f"hold {most} of them"):
        kernel.configure((most + 1, 1), 256, cooperative=True)


@pytest.mark.skipif(not ON_GPU, reason="the emulator runs no cubin")
def test_a_cubin_syncs_its_grid_when_asked_and_has_its_names_types(runtime, tenant):
    ptx = tenant.compile_module(COOPERATING, options=["-arch=compute_75"]).ptx
    cubin = assemble(ptx.encode(), "sm_{}{}".format(*runtime.info.compute_capability))
    rotate = tenant.load_kernel(cubin, "rotate").configure(4, 32, cooperative=True)
    a = tenant.to_device(np.arange(4, dtype="i4"))
    rotate(a)
    assert a.to_numpy().tolist() == [1, 2, 3, 0]
    with pytest.warns(TypeMismatchWarning):
        rotate(a.view("f4"))


def test_occupancy_falls_with_threads_and_shared_memory(tenant, vec_add):
    assert vec_add.max_active_blocks(32) > vec_add.max_active_blocks(1024) > 0
    largest = vec_add.attributes.max_dynamic_shared_bytes
    assert vec_add.max_active_blocks(32, largest) == tenant.sm_count
    with pytest.raises(LaunchConfigError, match="block="):
        vec_add.max_active_blocks(2048)
    with pytest.raises(LaunchConfigError, match="shared_bytes"):
        vec_add.max_active_blocks(32, "1GiB")
    tenant.close()
    with pytest.raises(ClosedError):
        vec_add.max_active_blocks(32)


@pytest.mark.parametrize("size", [1, 4, 8, 16])
def test_a_clusters_blocks_read_each_others_shared_memory(tenant, hopper, size):
    out = tenant.zeros(32, "i4")
    try:
        launcher = hopper.kernel("any").configure(32, 1, cluster=size, cooperative=size == 4)
    except LaunchConfigError:
        if size > 8 and ON_GPU:
            pytest.skip("this GPU has only portable clusters")
        raise
    with tenant.capture() as graph:
        launcher(out)
    for launch in (lambda: launcher(out), graph.launch):
        out.fill(0)
        launch()
        assert (out.to_numpy().reshape(-1, size)[:, ::-1].ravel() == np.arange(32)).all()


def test_a_compiled_cluster_applies_by_itself(tenant, hopper):
    out, pairs = tenant.zeros(4, "i4"), hopper.kernel("pairs")
    pairs.launch(out, grid=4, block=1)
    assert out.to_numpy().tolist() == [1, 0, 3, 2]
    assert 0 == pairs.max_active_blocks(1) % 2 < pairs.max_active_blocks(1)
    with pytest.raises(LaunchConfigError, match=r"multiple of cluster=\(2, 1, 1\)"):
        pairs.launch(out, grid=3, block=1)


def test_a_cluster_that_cannot_run_is_refused_beforehand(tenant, hopper):
    for kernel, grid, cluster, cause in [
        (hopper.kernel("any"), 6, 4, "multiple of"),
        (hopper.kernel("any"), (4, 3), (2, 2), "multiple of"),
        (hopper.kernel("any"), 64, 64, "8 is the most"),
        (hopper.kernel("any"), (2**30, 4), (2**30, 4), "8 is the most"),
        (hopper.kernel("any"), 4, 0, "cluster=0"),
        (hopper.kernel("pairs"), 4, 4, "compiled for cluster="),
        (tenant.load_kernel(EXPLICIT, "k"), 4, None, "compiled for clusters"),
    ]:
        with pytest.raises(LaunchConfigError, match=cause):
            kernel.configure(grid, 1, cluster=cluster)
    with pytest.raises(TypeError, match=r"configure\(\) takes it"):
        hopper.kernel("any").launch(None, grid=2, block=1, cluster=2)


@pytest.mark.emulator(compute_capability=(8, 6))
def test_an_earlier_device_refuses_clusters_and_goes_without_the_overlap(probes, counter):
    kernel = probes.kernel("increment")
    with pytest.raises(UnsupportedError, match=r"needs compute capability 9.0.*has 8.6"):
        kernel.configure(2, 1, cluster=2)
    kernel.configure(1, 1, cluster=1, dependent=True).bind(counter).repeat(2)
    assert counter.item() == 2


def test_only_a_kind_takes_the_extended_call(emulator, probes, counter):
    kernel = probes.kernel("increment")
    for kind in ({}, {"cluster": 1}, {"cooperative": True}, {"dependent": True}):
        emulator.reset_calls()
        kernel.configure(1, 1, **kind)(counter)
        calls = emulator.calls("cuLaunchKernel"), emulator.calls("cuLaunchKernelEx")
        assert calls == ((0, 1) if kind else (1, 0))


def test_a_dependent_kernel_that_waits_sees_the_previous_ones_writes(tenant, hopper):
    x, seen = tenant.zeros(1, "i4"), tenant.zeros((50, 2), "i4")
    produce = hopper.kernel("produce").configure(1, 1)
    consume = hopper.kernel("consume").configure(1, 1, dependent=True)

    def chain():
        for step, row in enumerate(seen):
            produce(x, step + 1)
            consume(x, row)

    with tenant.capture() as graph:
        chain()
    for launch in (chain, graph.launch):
        seen.fill(0)
        launch()
        assert seen.to_numpy()[:, 1].tolist() == list(range(1, 51))


@pytest.mark.parametrize("side", [False, True])
def test_a_dependent_overlaps_once_its_buffers_have_settled(emulator, tenant, hopper, side):
    stream = tenant.create_stream() if side else tenant.stream
    x, seen = tenant.zeros(1, "i4"), tenant.zeros((2, 2), "i4")
    consume = hopper.kernel("consume").configure(1, 1, dependent=True, stream=stream)
    tenant.synchronize()
    with emulator.hold(stream):
        for step, row in enumerate(seen):
            hopper.kernel("produce").launch(x, step + 1, grid=1, block=1, stream=stream)
            consume(x, row)
    assert seen.to_numpy().tolist() == [[0 if side else 1, 1], [1, 2]]


def test_a_kernel_that_never_waits_does_not_overlap(emulator, tenant, hopper):
    x, out = tenant.zeros(1, "i4"), tenant.zeros(1, "i4")
    copy = hopper.kernel("copy_late").configure(1, 1, dependent=True)
    copy(out, x)
    with emulator.hold(tenant.stream):
        hopper.kernel("produce").launch(x, 5, grid=1, block=1)
        copy(out, x)
    assert out.item() == 5


@pytest.mark.parametrize("times", [1, 2])
def test_a_dependent_never_writes_to_memory_that_an_earlier_kernel_still_reads(
    request, tenant, hopper, times
):
    old, out = tenant.to_device(np.int32([7])), tenant.zeros(1, "i4")
    overwrite = hopper.kernel("write_early").configure(1, 1, dependent=True)
    overwrite(old, 7)
    copy_late = hopper.kernel("copy_late")
    # On a GPU, the kernel's own delay keeps it running.
    with nullcontext() if ON_HARDWARE else request.getfixturevalue("emulator").hold(tenant.stream):
        copy_late.launch(out, old, grid=1, block=1)
        address = old.ptr
        old.free()
        new = tenant.empty(1, "i4")
        assert new.ptr == address
        bound = overwrite.bind(new[:], 9)
        bound.repeat(0)
        with tenant.capture():
            bound()
        bound.repeat(times)
    assert (out.item(), new.item()) == (7, 9)


@pytest.mark.emulator(driver_version=12020)
def test_a_driver_that_cannot_capture_the_overlap_goes_without(tenant, hopper):
    x = tenant.zeros(1, "i4")
    bound = hopper.kernel("write_early").configure(1, 1, dependent=True).bind(x, 3)
    with tenant.capture() as graph:
        bound.repeat(2)
    graph.launch()
    assert x.item() == 3


def test_any_sequence_of_integers_is_a_shape(vec_add):
    forms = [np.array, np.uint8, collections.deque, lambda each: array.array("i", each)]
    for given in (*(form([2, 3]) for form in forms), range(2, 4), (np.int64(2), np.array(3))):
        assert "grid=(2, 3, 1), block=(2, 3, 1)" in repr(vec_add.configure(given, given))
    for given in (np.array(2), np.array([2])):
        assert "grid=(2, 1, 1)" in repr(vec_add.configure(given, 1))
    for given in ("2", b"\2", {2}, {0: 2}, 2.0, np.ones(2), np.ones((2, 2), int), None, iter([2])):
        with pytest.raises(TypeError, match="block must be an integer or a sequence"):
            vec_add.configure(1, given)
    for given in ([], range(1, 10**9)):
        with pytest.raises(LaunchConfigError, match=r"grid=.*one to three"):
            vec_add.configure(given, 1)
