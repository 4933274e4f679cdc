"""Times one bound launch: on the host, there and back, and on the GPU."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from gpuiso import BoundLaunch
from gpuiso._base.options import check_count, check_type
from gpuiso._base.sizes import format_size
from gpuiso._internal import Allocator, placement_of
from gpuiso.errors import ClosedError, QuotaExceededError


class Timing(NamedTuple):
    """The fastest run, the median and the 99th percentile, in microseconds."""

    min: float
    p50: float
    p99: float


@dataclass(frozen=True)
class Measurement:
    """What measure() found. It prints as a table.

    `enqueue` is the call alone, and `round_trip` the call and the wait for an idle stream. `gpu`
    is the time between two events around the kernel.
    """

    enqueue: Timing
    round_trip: Timing
    gpu: Timing
    runs: int
    flush_l2: bool
    device: str
    emulated: bool

    def __str__(self) -> str:
        rows = {"enqueue": self.enqueue, "round trip": self.round_trip, "GPU time": self.gpu}
        lines = [f"{'microseconds':<12}" + "".join(f"{name:>11}" for name in Timing._fields)]
        lines += [
            f"{name:<12}" + "".join(f"{figure:>11.2f}" for figure in timing)
            for name, timing in rows.items()
        ]
        lines.append(f"{self.runs} runs on {self.device}{', L2 flushed' if self.flush_l2 else ''}")
        if self.emulated:
            lines.append("These figures come from the emulator, and say nothing about a GPU.")
        return "\n".join(lines)


def measure(
    bound_launch: BoundLaunch, *, runs: int = 100, warmup: int = 10, flush_l2: bool = False
) -> Measurement:
    """Launches `warmup + 2 * runs` times, each on an idle stream, and returns the timings.

    `flush_l2` overwrites a buffer twice the size of the L2 cache before each run. That buffer is
    charged to the tenant until the call ends.
    """
    check_type(bound_launch, BoundLaunch, "what is measured (from launcher.bind())")
    runs, warmup = check_count(runs, "runs"), check_count(warmup, "warmup", least=0)
    tenant, stream = placement_of(bound_launch)
    device = tenant.context.device
    start, end = stream.record(), stream.record()
    scratch_bytes = 2 * device.l2_cache_bytes if flush_l2 else 0
    try:
        scratch = Allocator(tenant).alloc(scratch_bytes)
    except QuotaExceededError as error:
        raise QuotaExceededError(f"flush_l2 needs {format_size(scratch_bytes)}: {error}") from None

    def on_host() -> tuple[float, float]:
        scratch.fill_bytes(0, stream=stream)
        stream.synchronize()
        began = time.perf_counter_ns()
        bound_launch()
        queued = time.perf_counter_ns()
        stream.synchronize()
        return (queued - began) / 1000, (time.perf_counter_ns() - began) / 1000

    # In runs of its own, since recording the events would lengthen the round trip.
    def on_gpu() -> float:
        scratch.fill_bytes(0, stream=stream)
        stream.record(start)
        bound_launch()
        return 1000 * start.elapsed_ms(stream.record(end))

    try:
        bound_launch.repeat(warmup)
        enqueue, round_trip = zip(*[on_host() for _ in range(runs)], strict=True)
        gpu = tuple([on_gpu() for _ in range(runs)])
    finally:
        with contextlib.suppress(ClosedError):
            scratch.free()
    return Measurement(
        enqueue=_summarise(enqueue),
        round_trip=_summarise(round_trip),
        gpu=_summarise(gpu),
        runs=runs,
        flush_l2=flush_l2,
        device=device.name,
        emulated=device.driver.emulated,
    )


def _summarise(samples: tuple[float, ...]) -> Timing:
    ranked = sorted(samples)
    return Timing(ranked[0], *(ranked[math.ceil(len(ranked) * n / 100) - 1] for n in (50, 99)))
