"""Cooperative launches: the limit of the grid, and cooperative_groups' grid.sync()."""

import pytest
from bindings_client import HAZARDS, fails, packed
from test_emulated_contexts import create_context

pytestmark = [pytest.mark.emulator, pytest.mark.usefixtures("together")]


def rotated(blocks, rounds):
    return [(block + rounds) % blocks + rounds for block in range(blocks)]


@pytest.mark.parametrize(("block", "per_sm"), [(32, 32), (1024, 2)])
def test_a_full_grid_synchronizes_and_a_larger_one_is_refused(cuda, block, per_sm):
    assert cuda.attribute("COOPERATIVE_LAUNCH") == 1
    function, blocks = cuda.function("rotate"), per_sm * 132
    assert cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, block, 0) == per_sm
    words = cuda.words(blocks)
    with fails(720):
        cuda.launch_ex(function, words, 2, grid=blocks + 1, block=block, cooperative=1)
    cuda.launch_ex(function, words, 2, grid=blocks, block=block, cooperative=1)
    cuda.cuCtxSynchronize()
    assert cuda.read(words, blocks).tolist() == rotated(blocks, 2)


def test_the_older_call_is_the_same_launch(cuda):
    function, words = cuda.function("rotate"), cuda.words(24)
    parameters, _kept = packed([words, 5])
    cuda.cuLaunchCooperativeKernel(function, 2, 3, 4, 40, 1, 1, 0, 0, parameters)
    cuda.cuCtxSynchronize()
    assert cuda.read(words, 24).tolist() == rotated(24, 5)
    assert cuda.emulator.launch_count() == 1
    with fails(720):  # Shared memory leaves room for four blocks in an SM.
        cuda.cuLaunchCooperativeKernel(function, 132, 5, 1, 40, 1, 1, 48 * 1024, 0, parameters)


def test_without_the_attribute_a_grid_sync_traps(cuda):
    cuda.launch_ex("rotate", cuda.words(2), 1, grid=2, cooperative=0)
    with fails(719):
        cuda.cuCtxSynchronize()
    assert "trapped" in cuda.emulator.fault()


def test_a_green_context_holds_fewer_blocks(cuda):
    words, stream = cuda.words(17), cuda.green_stream(8)
    with fails(720):
        cuda.launch_ex("rotate", words, 1, grid=17, block=1024, stream=stream, cooperative=1)
    cuda.launch_ex("rotate", words, 1, grid=16, block=1024, stream=stream, cooperative=1)
    cuda.cuStreamSynchronize(stream)
    assert cuda.read(words, 16).tolist() == rotated(16, 1)


@pytest.mark.emulator(mps=1)
def test_so_does_a_context_with_affinity(cuda):
    create_context(cuda, sm_count=4)
    cuda.load(HAZARDS)
    cuda.launch_ex("count", grid=4 * 32, cooperative=1)
    with fails(720):
        cuda.launch_ex("count", grid=4 * 32 + 1, cooperative=1)


def test_a_node_stays_cooperative_through_replays_and_updates(cuda):
    words, stream = cuda.words(16), cuda.green_stream(8)
    executable, (node,) = cuda.capture(
        stream, lambda: cuda.launch_ex("rotate", words, 3, grid=5, stream=stream, cooperative=1)
    )
    for _ in range(2):
        cuda.cuMemsetD32Async(words, 0, 16, stream)
        cuda.replay(executable, stream)
        assert cuda.read(words, 5).tolist() == rotated(5, 3)
    cuda.update(executable, node, "rotate", words, 1, grid=16)
    with fails(720):
        cuda.update(executable, node, "rotate", words, 2, grid=17, block=1024)
    cuda.replay(executable, stream)
    assert cuda.read(words, 16).tolist() == rotated(16, 1)


def test_with_clusters_the_limit_is_the_clusters_that_fit(cuda):
    words, stream = cuda.words(48), cuda.green_stream(24)
    shape = {"block": 1024, "stream": stream, "cluster": 8, "cooperative": 1}
    with fails(720):
        cuda.launch_ex("rotate", words, 1, grid=40, **shape)
    cuda.launch_ex("rotate", words, 1, grid=32, **shape)
    cuda.cuStreamSynchronize(stream)
    assert cuda.read(words, 32).tolist() == rotated(32, 1)
