"""How much of a quota can be used, and which loops run without the driver."""

import random

import pytest

from bench.quota_traces import TRACES, run

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture(params=[False, True], ids=["on demand", "reserved"])
def limited(request, runtime):
    return runtime.create_tenant("a", memory_limit=64 * MIB, reserve=request.param)


@pytest.mark.emulator
@pytest.mark.parametrize("trace", TRACES)
def test_a_refusal_comes_only_with_most_of_the_quota_in_play(runtime, trace):
    assert run(runtime, trace, seed=0)[0] >= 0.85


@pytest.mark.parametrize("size", [4, 100 * KIB, MIB, 5 * MIB])
def test_a_survivor_does_not_tie_down_a_large_segment(limited, size):
    halves = limited.alloc(32 * MIB), limited.alloc(32 * MIB)
    del halves
    _survivor = limited.alloc(size)
    assert limited.alloc(58 * MIB).nbytes == 58 * MIB


@pytest.mark.parametrize(
    ("scratch", "survivor"),
    [(20 * KIB, 256), (200 * KIB, 256), (200 * KIB, 8 * KIB), (2 * MIB, 100 * KIB)],
)
def test_small_survivors_do_not_scatter_among_scratch(limited, scratch, survivor):
    chance, kept = random.Random(0), []
    for _ in range(3):
        temporaries = []
        for _ in range(40 * MIB // scratch):
            temporaries.append(limited.alloc(scratch))
            if chance.random() < scratch / (8 * MIB):
                kept.append(limited.alloc(survivor))
        del temporaries
        limited.alloc(58 * MIB).free()
    assert len(kept) > 5


def test_a_reservation_is_whole_again_after_small_buffers(runtime):
    tenant = runtime.create_tenant("a", memory_limit=64 * MIB, reserve=True)
    for size in (256, 8 * KIB, 200 * KIB):
        tenant.alloc(size).free()
        assert tenant.alloc(64 * MIB).nbytes == tenant.stats().bytes_reserved


@pytest.mark.parametrize(
    "steps",
    [
        [[64 * MIB]],
        [[256, 20 * KIB, 200 * KIB, 3 * MIB, 40 * MIB]],
        [[20 * MIB], [30 * MIB], [40 * MIB]],  # which cannot all be cached side by side
        [[22 * MIB], [44 * MIB]],
        [[10 * MIB], [60 * MIB]],
        [[n * MIB] for n in range(20, 33)],
        [[10 * MIB, 4], [11 * MIB, 9 * MIB], [300 * KIB] * 20],
    ],
)
def test_a_steady_loop_makes_no_driver_call(emulator, limited, steps):
    def lap():
        for sizes in steps:
            for buffer in [limited.alloc(size) for size in sizes]:
                buffer.free()

    lap(), lap(), limited.synchronize()
    emulator.reset_calls()
    lap(), lap()
    assert emulator.calls() == {}


def test_a_loop_that_fitted_once_goes_on_fitting(limited):
    for _ in range(5):
        for sizes in [32 * MIB, 32 * MIB], [2 * MIB, 40 * MIB], [33 * MIB], [4, 60 * MIB]:
            assert len([limited.alloc(size) for size in sizes]) == len(sizes)


def test_one_eviction_does_not_make_a_survivor_pass_for_part_of_a_loop(limited):
    for size in (2, 31, 32):
        limited.alloc(size * MIB).free()
    _survivor = limited.alloc(2 * MIB)
    assert limited.alloc(60 * MIB).nbytes == 60 * MIB


def test_the_longest_unused_segment_goes_first(emulator, runtime):
    tenant = runtime.create_tenant("a", memory_limit=64 * MIB)
    for size in (30, 10, 20, 5):  # Only the last needs room.
        tenant.alloc(size * MIB).free()
    assert tenant.stats().bytes_reserved == 35 * MIB
