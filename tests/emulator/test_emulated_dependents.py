"""Programmatic dependent launch: a dependent runs as far ahead of its primary as it may."""

import pytest
from bindings_client import driver, fails

pytestmark = pytest.mark.emulator
with_kernels = pytest.mark.usefixtures("together")

NEVER, FIRST, LAST, AFTER_FENCE = range(4)  # When `produce` triggers.


class Pair:
    """A primary that raises words from 0 to 1, and a dependent that reads them twice."""

    def __init__(self, cuda, grid=3, block=40):
        self.cuda, self.count, self.stream = cuda, grid * block, cuda.stream()
        self.words, self.out = cuda.words(self.count), cuda.words(2 * self.count)
        self.shape = {"grid": grid, "block": block, "stream": self.stream}

    def produce(self, trigger=FIRST):
        self.cuda.launch_ex("produce", self.words, trigger, **self.shape)

    def consume(self, waits=1, dependent=1):
        self.cuda.launch_ex(
            "consume", self.words, self.out, waits, **self.shape, dependent=dependent
        )

    def seen(self):
        """Give the distinct values before the wait, and those after it."""
        self.cuda.cuStreamSynchronize(self.stream)
        out = self.cuda.read(self.out, 2 * self.count)
        return set(out[::2].tolist()), set(out[1::2].tolist())


@with_kernels
@pytest.mark.parametrize(
    ("trigger", "waits", "dependent", "before", "after"),
    [
        (FIRST, 1, 1, 0, 1),
        (FIRST, 0, 1, 0, 0),
        (FIRST, 0, 0, 1, 1),
        (LAST, 1, 1, 0, 1),
        (NEVER, 1, 1, 0, 1),
        (NEVER, 0, 1, 0, 0),
    ],
)
def test_only_the_wait_shows_the_primarys_writes(cuda, trigger, waits, dependent, before, after):
    pair = Pair(cuda)
    with cuda.emulator.hold(pair.stream):
        pair.produce(trigger)
        pair.consume(waits, dependent)
    assert pair.seen() == ({before}, {after})
    assert set(cuda.read(pair.words, pair.count).tolist()) == {1}


@with_kernels
def test_a_fence_before_the_trigger_shows_them_too(cuda):
    pair = Pair(cuda, block=32)
    with cuda.emulator.hold(pair.stream):
        pair.produce(AFTER_FENCE)
        pair.consume(waits=0)
    assert pair.seen() == ({1}, {1})


@with_kernels
@pytest.mark.parametrize("trigger", [NEVER, FIRST])
def test_grids_too_large_to_be_resident_overlap_in_part(cuda, trigger):
    pair = Pair(cuda, grid=300, block=1024)
    with cuda.emulator.hold(pair.stream):
        pair.produce(trigger)
        pair.consume(waits=0)
    assert pair.seen() == ({0, 1}, {0, 1})
    with cuda.emulator.hold(pair.stream):
        pair.produce(trigger)
        pair.consume()
    assert pair.seen()[1] == {2}


@with_kernels
@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("between", ["fill", "copy", "wait"])
def test_it_overtakes_nothing_but_a_kernel(cuda, between, captured):
    pair, other, event = Pair(cuda), cuda.words(2), cuda.cuEventCreate(0)

    def enqueue():
        cuda.cuEventRecord(event, pair.stream)
        pair.produce()
        if between == "fill":
            cuda.cuMemsetD32Async(other, 0, 1, pair.stream)
        elif between == "copy":
            cuda.cuMemcpyDtoDAsync(other, other + 4, 4, pair.stream)
        else:
            cuda.cuStreamWaitEvent(pair.stream, event, 0)
        pair.consume(waits=0)

    if captured:
        cuda.replay(cuda.capture(pair.stream, enqueue)[0], pair.stream)
    else:
        with cuda.emulator.hold(pair.stream):
            enqueue()
    assert pair.seen() == ({1}, {1})


@with_kernels
def test_later_work_waits_for_both(cuda):
    pair, other, copy = Pair(cuda), cuda.stream(), cuda.words(1)
    with cuda.emulator.hold(pair.stream):
        pair.produce()
        pair.consume(waits=0)
        cuda.cuStreamWaitEvent(other, cuda.record(pair.stream), 0)
        cuda.cuMemcpyDtoDAsync(copy, pair.words, 4, other)
        pair.consume(waits=0, dependent=0)
    cuda.cuStreamSynchronize(other)
    assert (cuda.read(copy), pair.seen()) == (1, ({1}, {1}))


@with_kernels
def test_a_graph_overlaps_them_whatever_other_streams_add_and_after_updates(cuda):
    pair, side, other = Pair(cuda), cuda.stream(), cuda.words(1)

    def enqueue():
        cuda.cuStreamWaitEvent(side, cuda.record(pair.stream), 0)
        pair.produce()
        cuda.cuMemsetD32Async(other, 9, 1, side)
        pair.consume()
        cuda.cuStreamWaitEvent(pair.stream, cuda.record(side), 0)

    executable, (_, dependent, primary) = cuda.capture(pair.stream, enqueue)
    cuda.replay(executable, pair.stream)
    assert (pair.seen(), cuda.read(other)) == (({0}, {1}), 9)
    cuda.update(executable, primary, "produce", pair.words, LAST, grid=3, block=40)
    cuda.update(executable, dependent, "consume", pair.words, pair.out, 0, grid=3, block=40)
    cuda.replay(executable, pair.stream)
    assert pair.seen() == ({1}, {1})
    assert cuda.read(pair.words) == 2


@with_kernels
@pytest.mark.parametrize(("syncs", "mode"), [(0, {}), (1, {"cluster": 2}), (2, {"cooperative": 1})])
def test_a_chain_that_waits_keeps_its_order(cuda, syncs, mode):
    words, stream = cuda.words(6 * 64), cuda.held_stream()
    for digit in range(1, 9):
        shape = {"grid": 6, "block": 64, "stream": stream}
        cuda.launch_ex("relay", words, digit, syncs, **shape, **mode, dependent=1)
    cuda.finish(stream)
    assert set(cuda.read(words, 6 * 64).tolist()) == {12345678}


@with_kernels
def test_a_dependent_can_overtake_two_kernels(cuda):
    pair, other = Pair(cuda), cuda.words(1)
    with cuda.emulator.hold(pair.stream):
        pair.produce()
        cuda.launch_ex("relay", other, 1, 0, stream=pair.stream, dependent=1)
        pair.consume()
    assert pair.seen() == ({0}, {1})


@with_kernels
def test_a_dependent_that_polls_does_not_starve_its_primary(cuda):
    pair = Pair(cuda)
    with cuda.emulator.hold(pair.stream):
        pair.produce()
        cuda.launch_ex("await_word", pair.words, grid=500, stream=pair.stream, dependent=1)
        pair.consume(dependent=0)
    assert pair.seen() == ({1}, {1})


@with_kernels
def test_a_fault_names_the_dependent(cuda):
    pair = Pair(cuda)
    with cuda.emulator.hold(pair.stream):
        pair.produce()
        cuda.launch_ex("await_word", 0, stream=pair.stream, dependent=1)
    with fails(700):
        cuda.cuStreamSynchronize(pair.stream)
    assert "await_word" in cuda.emulator.fault()


@pytest.mark.emulator(compute_capability=89)
def test_it_needs_capability_9(cuda):
    cuda.launch_ex("count", dependent=0)
    with fails(801):
        cuda.launch_ex("count", dependent=1)
    assert b"capability 9.0" in cuda.cuGetErrorString(driver.CUresult(801))


@pytest.mark.emulator(driver_version=12020)
def test_capturing_it_needs_driver_12_3(cuda):
    stream = cuda.stream()
    cuda.launch_ex("count", stream=stream, dependent=1)
    with fails(900):
        cuda.capture(stream, lambda: cuda.launch_ex("count", stream=stream, dependent=1))
    with fails(901):
        cuda.cuStreamEndCapture(stream)
