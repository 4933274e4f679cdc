"""Contexts own what is made in them, with MPS, execution affinity and green contexts."""

import os

import pytest
from bindings_client import HAZARDS, driver, fails, on_another_thread

pytestmark = pytest.mark.emulator

SM = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
SM_COUNT = driver.CUexecAffinityType.CU_EXEC_AFFINITY_TYPE_SM_COUNT


def create_context(cuda, sm_count=None):
    if sm_count is None:
        return cuda.cuCtxCreate(None, 0, 0)
    affinity = driver.CUexecAffinityParam()
    affinity.type = SM_COUNT
    affinity.param.smCount.val = sm_count
    parameters = driver.CUctxCreateParams()
    parameters.execAffinityParams = [affinity]
    parameters.numExecAffinityParams = 1
    return cuda.cuCtxCreate(parameters, 0, 0)


def split(cuda, groups, size, resource=None):
    resource = resource or cuda.cuDeviceGetDevResource(0, SM)
    parts, count, remainder = cuda.cuDevSmResourceSplitByCount(groups, resource, 0, size)
    return parts[:count], remainder


def create_green(cuda, *resources, flags=1):
    descriptor = cuda.cuDevResourceGenerateDesc(list(resources), len(resources))
    return cuda.cuGreenCtxCreate(descriptor, 0, flags)


@pytest.mark.usefixtures("unstarted")
def test_calls_need_initialisation_and_then_a_context(cuda):
    with fails(3):
        cuda.cuDeviceGetCount()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(0)
    with fails(201):
        cuda.cuMemAlloc(4)


@pytest.mark.emulator(devices=0)
@pytest.mark.usefixtures("unstarted")
def test_initialisation_fails_without_a_device(cuda):
    with fails(100):
        cuda.cuInit(0)


def test_each_thread_starts_with_an_empty_stack(cuda):
    assert int(on_another_thread(cuda.cuCtxGetCurrent)) == 0
    with fails(201):
        on_another_thread(cuda.cuCtxPopCurrent)
    assert cuda.cuCtxGetCurrent() == cuda.primary


def test_create_pushes_set_replaces_and_destroy_pops(cuda):
    first, second = create_context(cuda), create_context(cuda)
    assert cuda.cuCtxPopCurrent() == second
    assert cuda.cuCtxGetCurrent() == first
    cuda.cuCtxSetCurrent(second)
    cuda.cuCtxDestroy(second)
    assert cuda.cuCtxGetCurrent() == cuda.primary


def test_a_context_destroyed_by_another_thread_stays_dead_though_its_handle_returns(cuda):
    context = create_context(cuda)
    identity = cuda.cuCtxGetId(context)
    on_another_thread(lambda: cuda.cuCtxDestroy(context))
    assert on_another_thread(lambda: create_context(cuda)) == context
    assert cuda.cuCtxGetId(context) != identity
    with fails(709):
        cuda.cuMemAlloc(4)


def test_handles_and_memory_fail_in_another_context(cuda):
    word, stream, event = cuda.word(), cuda.stream(), cuda.cuEventCreate(0)
    kernel = cuda.function("count")
    create_context(cuda)
    with fails(400):
        cuda.launch(kernel)
    with fails(400):
        cuda.cuMemsetD8Async(cuda.word(), 0, 4, stream)
    with fails(400):
        cuda.cuEventRecord(event, cuda.stream())
    with fails(400):
        cuda.cuModuleUnload(cuda.module)
    with fails(1):
        cuda.cuMemsetD8(word, 0, 4)
    with fails(1):
        cuda.cuMemFree(word)
    cuda.logged("not a live allocation of this context")
    cuda.cuStreamWaitEvent(cuda.stream(), event, 0)  # The one thing that may cross.


def test_a_kernels_write_to_another_contexts_memory_lands_and_is_logged(cuda):
    word = cuda.word()
    create_context(cuda)
    cuda.module = cuda.cuModuleLoadData(HAZARDS)
    cuda.launch("store", word, 5)
    cuda.cuCtxSynchronize()
    cuda.logged("another context's memory")
    cuda.cuCtxPopCurrent()
    assert cuda.read(word) == 5


@pytest.mark.emulator(devices=2)
def test_a_kernel_cannot_reach_another_devices_memory(cuda):
    word = cuda.word()
    cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(1))
    cuda.module = cuda.cuModuleLoadData(HAZARDS)
    cuda.launch("store", word, 1)
    with fails(700):
        cuda.cuCtxSynchronize()


@pytest.mark.emulator(devices=2)
def test_only_a_peer_copy_with_the_right_contexts_reaches_another_device(cuda):
    source, far = cuda.word(7), cuda.cuDevicePrimaryCtxRetain(1)
    cuda.cuCtxSetCurrent(far)
    target = cuda.word()
    with fails(1):
        cuda.cuMemcpyDtoDAsync(target, source, 4, 0)
    with fails(1):
        cuda.cuMemcpyPeerAsync(target, cuda.primary, source, far, 4, 0)
    with fails(1):
        cuda.cuMemcpyPeerAsync(target, far, source, cuda.primary, 1 << 20, 0)
    with fails(201):
        cuda.cuMemcpyPeerAsync(target, far, source, 0, 4, 0)
    cuda.cuMemcpyPeerAsync(target, far, source, cuda.primary, 4, 0)
    assert cuda.read(target) == 7


def test_the_last_release_resets_the_primary_context(cuda):
    word, stream = cuda.word(), cuda.stream()
    cuda.cuDevicePrimaryCtxRetain(0)
    cuda.cuDevicePrimaryCtxRelease(0)
    assert cuda.read(word) == 0
    cuda.cuDevicePrimaryCtxRelease(0)
    assert cuda.emulator.live_handles() == []
    with fails(709):
        cuda.cuMemAlloc(4)
    with fails(201):
        cuda.cuDevicePrimaryCtxRelease(0)
    assert cuda.cuDevicePrimaryCtxRetain(0) == cuda.primary
    with fails(400):
        cuda.cuStreamQuery(stream)
    cuda.logged("not a live stream")
    with fails(1):
        cuda.read(word)


def test_destroying_a_context_frees_all_but_pool_memory(cuda):
    before = cuda.emulator.live_handles()
    context = create_context(cuda)
    cuda.record(cuda.stream())
    cuda.word()
    cuda.pinned_words(1)
    cuda.cuModuleLoadData(HAZARDS)
    pooled = cuda.cuMemAllocAsync(8, 0)
    cuda.cuCtxDestroy(context)
    assert cuda.emulator.live_handles() == [*before, f"device memory {int(pooled):#x} (8 bytes)"]


def test_destroying_a_busy_context_is_logged_and_spares_the_others(cuda):
    context = create_context(cuda)
    cuda.module = cuda.cuModuleLoadData(HAZARDS)
    cuda.launch("spin", cuda.word(), stream=cuda.stream())
    cuda.launch("give_up", stream=cuda.held_stream())
    cuda.cuCtxDestroy(context)
    cuda.logged("cuCtxDestroy: the context still has work queued")
    cuda.emulator.release()
    assert cuda.read(cuda.word(6)) == 6


@pytest.mark.emulator(max_contexts=2)
def test_the_context_limit_counts_the_primary_one(cuda):
    context = create_context(cuda)
    with fails(2):
        create_context(cuda)
    cuda.cuCtxDestroy(context)
    create_context(cuda)


def test_affinity_needs_mps(cuda):
    assert cuda.attribute("MPS_ENABLED") == cuda.cuDeviceGetExecAffinitySupport(SM_COUNT, 0) == 0
    with fails(224):
        create_context(cuda, sm_count=8)


@pytest.mark.emulator(mps=1)
def test_affinity_rounds_up_under_mps(cuda):
    assert cuda.attribute("MPS_ENABLED") == cuda.cuDeviceGetExecAffinitySupport(SM_COUNT, 0) == 1
    create_context(cuda, sm_count=7)
    granted = cuda.cuCtxGetExecAffinity(SM_COUNT)  # Held: its fields point into it.
    assert granted.param.smCount.val == 8
    with fails(1):
        create_context(cuda, sm_count=133)


@pytest.mark.emulator(mps=1)
def test_mps_takes_48_contexts(cuda):
    for _ in range(47):
        create_context(cuda)
    with fails(808):
        create_context(cuda)


@pytest.mark.emulator(mps="/daemon/listens/here")
@pytest.mark.usefixtures("unstarted")
@pytest.mark.parametrize(("directory", "client"), [("/daemon/listens/here", 1), ("/nowhere", 0)])
def test_a_process_joins_mps_at_initialisation_if_it_finds_the_daemon(cuda, directory, client):
    os.environ["CUDA_MPS_PIPE_DIRECTORY"] = directory
    cuda.cuInit(0)
    os.environ["CUDA_MPS_PIPE_DIRECTORY"] = "/daemon/listens/here"
    assert cuda.attribute("MPS_ENABLED") == client


def test_a_split_rounds_up_into_disjoint_groups(cuda):
    groups, remainder = split(cuda, 100, 17)
    assert [group.sm.smCount for group in groups] == [24] * 5
    create_green(cuda, *groups[:2])
    create_green(cuda, *groups[2:], remainder)
    first, second = cuda.emulator.sm_partitions()
    assert (len(first), len(second), len(first | second)) == (48, 84, 132)


@pytest.mark.emulator(compute_capability=80, sm_count=108)
def test_partition_sizes_follow_the_architecture(cuda):
    assert [split(cuda, 1, size)[0][0].sm.smCount for size in (0, 1, 5)] == [4, 4, 6]
    with fails(1):
        split(cuda, 1, 109)


def test_separate_splits_overlap_and_do_not_combine(cuda):
    (first,), _ = split(cuda, 1, 8)
    (second, third), _ = split(cuda, 2, 8)
    for resources in ([first, third], [second, second]):
        with fails(915):
            create_green(cuda, *resources)
    create_green(cuda, first)
    create_green(cuda, second)
    assert len(set(cuda.emulator.sm_partitions())) == 1


def test_a_group_splits_again_only_through_a_green_context(cuda):
    (group,), _ = split(cuda, 1, 32)
    with fails(915):
        split(cuda, 2, 16, group)
    resource = cuda.cuGreenCtxGetDevResource(create_green(cuda, group), SM)
    assert len(split(cuda, 4, 16, resource)[0]) == 2


def test_green_contexts_and_streams_require_their_flags(cuda):
    groups, _ = split(cuda, 1, 8)
    with fails(1):
        create_green(cuda, *groups, flags=0)
    with fails(1):
        cuda.cuGreenCtxStreamCreate(create_green(cuda, *groups), 0, 0)


def test_a_green_stream_shares_the_primary_contexts_objects(cuda):
    green = create_green(cuda, *split(cuda, 1, 8)[0])
    word, stream = cuda.word(), cuda.cuGreenCtxStreamCreate(green, 1, -1)
    assert cuda.cuStreamGetCtx(stream) == cuda.cuCtxFromGreenCtx(green)
    assert cuda.cuStreamGetCtx_v2(stream) == (cuda.primary, green)
    cuda.launch("store", word, 8, stream=stream)
    cuda.cuEventSynchronize(cuda.record(stream))
    assert cuda.read(word) == 8


def test_streams_that_outlive_their_green_context_leak(cuda):
    green = create_green(cuda, *split(cuda, 1, 8)[0])
    stream = cuda.cuGreenCtxStreamCreate(green, 1, 0)
    cuda.cuGreenCtxDestroy(green)
    with fails(709):
        cuda.cuStreamDestroy(stream)
    assert f"stream {int(stream):#x}" in cuda.emulator.live_handles()


def test_a_green_context_on_two_threads_is_logged(cuda):
    context = cuda.cuCtxFromGreenCtx(create_green(cuda, *split(cuda, 1, 8)[0]))
    cuda.cuCtxPushCurrent(context)
    on_another_thread(lambda: cuda.cuCtxPushCurrent(context))
    cuda.logged("current to two threads")
