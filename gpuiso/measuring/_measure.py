"""Times work on the host, there and back, and on the GPU. Candidates take turns, run by run."""

from __future__ import annotations

import contextlib
import math
import random
import sys
import time
from collections.abc import Callable, Mapping

from gpuiso import BoundLaunch, Tenant
from gpuiso._base.options import check_count, check_positive
from gpuiso.measuring._candidate import Candidate, Work, check_callable
from gpuiso.measuring._comparison import Comparison
from gpuiso.measuring._flushing import Flusher
from gpuiso.measuring._measurement import Measurement
from gpuiso.measuring._progress import Progress

_USUAL_RUNS = 100
_WARMUP_SHARE = 0.2  # of a duration


def measure(
    work: Work | None = None,
    *,
    tenant: Tenant | None = None,
    setup: Callable[[], object] | None = None,
    duration: float | None = None,
    runs: int | None = None,
    warmup: int = 10,
    flush_l2: bool = False,
    bound_launch: BoundLaunch | None = None,
) -> Measurement:
    """Times a bound launch, a graph, or with `tenant` any callable that gives that tenant work.

    It runs `warmup + 2 * runs` times, each on idle streams and after an untimed `setup()`. `runs`
    is 100, or as many as fit in `duration` seconds. `flush_l2` empties the L2 cache before each.
    `bound_launch` is another name for `work`.
    """
    chosen = bound_launch if work is None else work
    if chosen is None or (work is not None and bound_launch is not None):
        raise TypeError("measure() takes one piece of work: a bound launch, a graph or a callable")
    candidate = Candidate(chosen, "the work", tenant)
    _take_turns([candidate], setup, duration, runs, warmup, flush_l2, lambda fraction: None)
    return candidate.result(flush_l2)


def compare(
    candidates: Mapping[str, Work],
    *,
    tenant: Tenant | None = None,
    setup: Callable[[], object] | None = None,
    duration: float | None = None,
    runs: int | None = None,
    warmup: int = 10,
    flush_l2: bool = False,
) -> Comparison:
    """Measures each candidate as measure() would, in turns, and ranks them by their GPU time.

    `duration` is for all of them together.
    """
    if not isinstance(candidates, Mapping):
        raise TypeError(f"compare() takes a dict of work by name, not {type(candidates).__name__}")
    if not candidates:
        raise ValueError("compare() needs at least one candidate")
    named = {
        name: Candidate(work, f"candidate {name!r}", tenant) for name, work in candidates.items()
    }
    with contextlib.closing(Progress(f"Comparing {len(named)} candidates")) as progress:
        _take_turns(list(named.values()), setup, duration, runs, warmup, flush_l2, progress.show)
    return Comparison({name: candidate.result(flush_l2) for name, candidate in named.items()})


def _seconds_in(duration: object) -> float:
    if duration is None:
        return math.inf
    return check_positive(duration, "duration", "number of seconds")


def _take_turns(
    candidates: list[Candidate],
    setup: Callable[[], object] | None,
    duration: float | None,
    runs: int | None,
    warmup: int,
    flush_l2: bool,
    show: Callable[[float], None],
) -> None:
    seconds, warmup = _seconds_in(duration), check_count(warmup, "warmup", least=0)
    rounds = _USUAL_RUNS if duration is None else math.inf
    if runs is not None:
        rounds = check_count(runs, "runs")
    if setup is not None:
        check_callable(setup, "setup")
    tenants, dice = {each.tenant for each in candidates}, random.Random()
    start, done = time.perf_counter(), 0

    def set_up() -> None:
        if setup is not None:
            setup()
            for tenant in tenants:
                tenant.synchronize(None)

    def spent() -> float:
        return (time.perf_counter() - start) / seconds

    def play_round(run: Callable[[Candidate], None], weight: int) -> None:
        nonlocal done
        dice.shuffle(candidates)  # So that nobody always follows the same neighbour.
        for candidate in candidates:
            try:
                run(candidate)
            except Exception as error:
                if sys.version_info >= (3, 11) and len(candidates) > 1:
                    error.add_note(f"while {candidate.what} was measured")
                raise
            done += weight
            show(max(spent(), done / len(candidates) / (warmup + 2 * rounds)))

    for _ in range(warmup):
        play_round(lambda each: each.warm_up(set_up), 1)
        if spent() >= _WARMUP_SHARE:
            break
    with contextlib.closing(Flusher()) as flusher:
        played = 0
        while played < rounds and (played == 0 or spent() < 1):
            play_round(lambda each: each.sample(set_up, flusher if flush_l2 else None, dice), 2)
            played += 1
