"""Stream capture and graphs, with errors 900 to 908."""

import numpy as np
import pytest
from bindings_client import driver, fails, on_another_thread

pytestmark = pytest.mark.emulator

GLOBAL, THREAD_LOCAL, RELAXED = map(driver.CUstreamCaptureMode, range(3))
NONE, ACTIVE, INVALIDATED = map(driver.CUstreamCaptureStatus, range(3))


def begin(cuda, mode=RELAXED, flags=1):
    stream = cuda.cuStreamCreate(flags)
    cuda.cuStreamBeginCapture(stream, mode)
    return stream


def instantiate(cuda, stream):
    graph = cuda.cuStreamEndCapture(stream)
    executable = cuda.cuGraphInstantiate(graph, 0)
    cuda.cuGraphDestroy(graph)
    return executable


def fork(cuda, stream):
    branch = cuda.stream()
    cuda.cuStreamWaitEvent(branch, cuda.record(stream), 0)
    return branch


def assert_invalidated(cuda, stream):
    assert cuda.cuStreamIsCapturing(stream) == INVALIDATED
    with fails(901):
        cuda.launch("count", stream=stream)
    with fails(901):
        cuda.cuStreamEndCapture(stream)
    assert cuda.cuStreamIsCapturing(stream) == NONE
    cuda.cuStreamSynchronize(stream)


def test_captured_work_runs_only_when_replayed(cuda):
    counter, _ = cuda.cuModuleGetGlobal(cuda.module, b"counter")
    copied, filled, stream = cuda.word(), cuda.word(), begin(cuda)
    cuda.launch("count", stream=stream)
    cuda.cuMemcpyDtoDAsync(copied, counter, 4, stream)
    cuda.cuMemsetD32Async(filled, 5, 1, stream)
    graph = instantiate(cuda, stream)
    cuda.cuCtxSynchronize()
    assert [cuda.read(word) for word in (counter, copied, filled)] == [40, 0, 0]
    with cuda.emulator.hold(stream):
        for _ in range(3):
            cuda.cuGraphLaunch(graph, stream)
        cuda.cuGraphExecDestroy(graph)
    cuda.cuStreamSynchronize(stream)
    assert [cuda.read(word) for word in (counter, copied, filled)] == [43, 43, 5]


def test_launches_of_one_graph_never_overlap(cuda):
    stream = begin(cuda)
    cuda.launch("count", stream=stream)
    graph, held = instantiate(cuda, stream), cuda.held_stream()
    cuda.cuGraphLaunch(graph, held)
    cuda.cuGraphLaunch(graph, stream)
    cuda.word()
    assert cuda.busy(stream)
    cuda.emulator.release(held)
    cuda.cuStreamSynchronize(stream)


def test_a_graph_keeps_neither_its_memory_nor_its_module(cuda):
    word, stream = cuda.word(), begin(cuda)
    cuda.launch("store", word, 1, stream=stream)
    graph = instantiate(cuda, stream)
    cuda.emulator.hold(stream)
    cuda.cuGraphLaunch(graph, stream)
    cuda.cuMemFree(word)
    cuda.logged("queued work still needs the memory")
    cuda.cuModuleUnload(cuda.module)
    cuda.logged("queued work still needs module")
    with fails(1):
        cuda.cuGraphLaunch(graph, stream)
    cuda.logged("has been unloaded")
    with fails(700):
        cuda.finish(stream)


def test_begin_and_end_must_pair_on_a_stream_of_ones_own(cuda):
    with fails(900):
        cuda.cuStreamBeginCapture(0, RELAXED)
    with fails(401):
        cuda.cuStreamBeginCapture(begin(cuda), RELAXED)
    with fails(401):
        cuda.cuStreamEndCapture(cuda.stream())


def test_waiting_for_a_capture_invalidates_it(cuda):
    for code, call in [
        (900, cuda.cuStreamQuery),
        (900, cuda.cuStreamSynchronize),
        (900, lambda stream: cuda.cuCtxSynchronize()),
        (907, lambda stream: cuda.cuEventQuery(cuda.record(stream))),
        (907, lambda stream: cuda.cuEventSynchronize(cuda.record(stream))),
    ]:
        stream = begin(cuda)
        with fails(code):
            call(stream)
        assert_invalidated(cuda, stream)


@pytest.mark.parametrize(
    ("mode", "here", "elsewhere"), [(0, 900, 900), (1, 900, 0), (2, 0, 0)], ids=str
)
def test_the_mode_decides_which_threads_may_allocate(cuda, mode, here, elsewhere):
    def allocate():
        cuda.cuCtxSetCurrent(cuda.primary)
        return driver.cuMemAlloc(4)[0]

    stream = begin(cuda, driver.CUstreamCaptureMode(mode))
    assert cuda.cuThreadExchangeStreamCaptureMode(RELAXED) == GLOBAL
    assert allocate() == 0
    cuda.cuThreadExchangeStreamCaptureMode(GLOBAL)
    assert (allocate(), on_another_thread(allocate)) == (here, elsewhere)
    assert cuda.cuStreamIsCapturing(stream) == (INVALIDATED if here else ACTIVE)


def test_two_captures_cannot_merge(cuda):
    first, second = begin(cuda), begin(cuda)
    with fails(902):
        cuda.cuStreamWaitEvent(first, cuda.record(second), 0)
    assert_invalidated(cuda, first)
    assert_invalidated(cuda, second)


def test_a_capture_ends_where_it_began(cuda):
    with fails(903):
        cuda.cuStreamEndCapture(fork(cuda, begin(cuda)))


@pytest.mark.parametrize("rejoin", [False, True])
def test_a_forked_stream_must_rejoin(cuda, rejoin):
    word, stream = cuda.word(), begin(cuda)
    branch = fork(cuda, stream)
    too_early = cuda.record(branch)
    cuda.launch("store", word, 4, stream=branch)
    cuda.cuStreamWaitEvent(stream, cuda.record(branch) if rejoin else too_early, 0)
    if rejoin:
        cuda.cuGraphLaunch(instantiate(cuda, stream), stream)
    else:
        with fails(904):
            cuda.cuStreamEndCapture(stream)
    cuda.cuCtxSynchronize()
    assert cuda.read(word) == (4 if rejoin else 0)


def test_a_capture_cannot_wait_for_outside_work(cuda):
    outside, stream = cuda.record(cuda.stream()), begin(cuda)
    with fails(905):
        cuda.cuStreamWaitEvent(stream, outside, 0)
    assert_invalidated(cuda, stream)


def test_a_blocking_capture_makes_the_legacy_stream_unusable(cuda):
    begin(cuda)
    cuda.launch("count")
    stream = begin(cuda, flags=0)
    with fails(906):
        cuda.cuStreamIsCapturing(0)
    assert cuda.cuStreamIsCapturing(stream) == ACTIVE
    with fails(906):
        cuda.launch("count")
    assert_invalidated(cuda, stream)


def test_only_a_relaxed_capture_ends_on_another_thread(cuda):
    relaxed, strict = begin(cuda), begin(cuda, THREAD_LOCAL)
    assert int(on_another_thread(lambda: cuda.cuStreamEndCapture(relaxed)))
    with fails(908):
        on_another_thread(lambda: cuda.cuStreamEndCapture(strict))


def storing(cuda, address, value):
    """Give a kernel node's parameters, and what they point to."""
    cells = np.uint64([address, value])
    pointers = np.uint64([cells.ctypes.data, cells.ctypes.data + 8])
    params = driver.CUDA_KERNEL_NODE_PARAMS()
    params.func, params.kernelParams = cuda.function("store"), pointers.ctypes.data
    params.gridDimX = params.gridDimY = params.gridDimZ = 1
    params.blockDimX = params.blockDimY = params.blockDimZ = 1
    return params, (cells, pointers)


def test_a_node_update_changes_only_that_executables_later_launches(cuda):
    first, second, stream = cuda.word(), cuda.word(), begin(cuda)
    cuda.launch("store", first, 1, stream=stream)
    graph = cuda.cuStreamEndCapture(stream)
    (node,), _ = cuda.cuGraphGetNodes(graph, 1)
    updated, untouched = (cuda.cuGraphInstantiate(graph, 0) for _ in range(2))
    cuda.emulator.hold(stream)
    cuda.cuGraphLaunch(updated, stream)
    params, _kept = storing(cuda, second, 2)
    cuda.cuGraphExecKernelNodeSetParams(updated, node, params)
    cuda.cuGraphLaunch(untouched, stream)
    cuda.finish(stream)
    assert (cuda.read(first), cuda.read(second)) == (1, 0)
    cuda.cuGraphLaunch(updated, stream)
    cuda.cuStreamSynchronize(stream)
    assert cuda.read(second) == 2


def test_a_node_update_needs_a_live_kernel_node_of_that_graph(cuda):
    word, stream = cuda.word(), cuda.stream()
    graphs = []
    for enqueue in (
        lambda: cuda.launch("count", stream=stream),
        lambda: cuda.cuMemsetD32Async(word, 0, 1, stream),
    ):
        cuda.cuStreamBeginCapture(stream, RELAXED)
        enqueue()
        graphs.append(cuda.cuStreamEndCapture(stream))
    kernel, fill = (cuda.cuGraphGetNodes(graph, 1)[0][0] for graph in graphs)
    of_kernel, of_fill = (cuda.cuGraphInstantiate(graph, 0) for graph in graphs)
    params, _kept = storing(cuda, word, 2)
    for node in (kernel, fill):
        with fails(1):
            cuda.cuGraphExecKernelNodeSetParams(of_fill, node, params)
    cuda.cuGraphDestroy(graphs[0])
    with fails(1):
        cuda.cuGraphExecKernelNodeSetParams(of_kernel, kernel, params)
    cuda.logged("graph node")


def test_a_node_runs_on_the_sms_of_the_stream_that_captured_it(cuda):
    whole, green = cuda.stream(), cuda.green_stream(8)
    body = ".reg .b32 r; .reg .pred p; mov.u32 r, %smid; setp.ge.u32 p, r, 8; @p trap;"
    confined = cuda.empty_kernel(body=body)
    inside, _ = cuda.capture(green, lambda: cuda.launch_ex(confined, grid=20, stream=green))
    outside, _ = cuda.capture(whole, lambda: cuda.launch_ex(confined, grid=20, stream=whole))
    cuda.replay(inside, whole)
    with fails(719):
        cuda.replay(outside, green)


def test_an_added_node_copies_its_arguments_and_follows_only_its_dependencies(cuda):
    ordered, unordered, graph = cuda.word(), cuda.word(), cuda.cuGraphCreate(0)

    def add(address, value, *after):
        params, (cells, _kept) = storing(cuda, address, value)
        node = cuda.cuGraphAddKernelNode(graph, after, len(after), params)
        cells[:] = 0
        return node

    first = add(ordered, 1)
    last = add(ordered, 3, add(ordered, 2, first), first)
    add(unordered, 1), add(unordered, 2)
    executable = cuda.cuGraphInstantiate(graph, 0)
    add(ordered, 4, last)
    with fails(1):
        add(ordered, 5, first, first)
    graph = cuda.cuGraphCreate(0)
    with fails(1):
        add(ordered, 5, first)
    with fails(1):
        cuda.cuGraphCreate(1)
    cuda.replay(executable, cuda.stream())
    assert (cuda.read(ordered), cuda.read(unordered)) == (3, 1)


def test_a_disabled_node_keeps_its_parameters_and_queued_launches_keep_the_node(cuda):
    word, stream = cuda.word(), cuda.stream()
    executable, (node,) = cuda.capture(stream, lambda: cuda.launch("store", word, 1, stream=stream))
    cuda.emulator.hold(stream)
    cuda.cuGraphLaunch(executable, stream)
    cuda.cuGraphNodeSetEnabled(executable, node, 0)
    cuda.update(executable, node, "store", word, 2)
    cuda.cuGraphLaunch(executable, stream)
    cuda.finish(stream)
    assert cuda.read(word) == 1
    cuda.cuGraphNodeSetEnabled(executable, node, 7)
    cuda.replay(executable, stream)
    assert cuda.read(word) == 2


def test_launch_count_counts_kernels_when_they_are_replayed(cuda):
    word, stream = cuda.word(), cuda.stream()
    cuda.emulator.reset_calls()

    def enqueue():
        cuda.launch("count", stream=stream), cuda.launch("count", stream=stream)
        cuda.cuMemsetD32Async(word, 0, 1, stream)

    executable, (_, node, _) = cuda.capture(stream, enqueue)
    assert cuda.emulator.launch_count() == 0
    cuda.replay(executable, stream)
    cuda.cuGraphNodeSetEnabled(executable, node, 0)
    cuda.emulator.count_launches_only(True)
    cuda.cuGraphLaunch(executable, stream)
    cuda.emulator.count_launches_only(False)
    assert (cuda.emulator.launch_count(), cuda.emulator.calls("cuGraphLaunch")) == (3, 2)
