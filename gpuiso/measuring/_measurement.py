"""What is known of one piece of work's times."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TITLES = {"enqueue": "enqueue", "round_trip": "round trip", "gpu": "GPU time"}
_NOISY = 0.1
_FEWEST_FOR_NOISE = 4


class Timing(NamedTuple):
    """The fastest run, the median and the 99th percentile, in microseconds."""

    min: float
    p50: float
    p99: float


class _Details(NamedTuple):
    samples: Mapping[str, NDArray[np.float64]]
    unheld_runs: int
    has_launched: bool


@dataclass(frozen=True)
class Measurement:
    """What measure() found. It prints as a table.

    `enqueue` is the call alone, and `round_trip` the call and the wait for its work. `gpu` is the
    time between events around that work, which starts only once all of it has been queued.
    """

    # The details are apart, so that the record stays plain data for vars(), asdict() and ==.
    __slots__ = ("__dict__", "__weakref__", "_details")

    enqueue: Timing
    round_trip: Timing
    gpu: Timing
    runs: int
    flush_l2: bool
    device: str
    emulated: bool

    def __reduce__(self) -> tuple[object, ...]:
        return _with_details, (vars(self), _details_of(self))

    @property
    def samples(self) -> Mapping[str, NDArray[np.float64]]:
        """Each run's microseconds, in order, for "enqueue", "round_trip" and "gpu"."""
        return dict(_details_of(self).samples)

    @property
    def noise(self) -> Mapping[str, float]:
        """For the same three, the width of the samples' middle half over p50; nan if under 4."""
        return {name: _noise_of(samples) for name, samples in self.samples.items()}

    @property
    def unheld_runs(self) -> int:
        """How many GPU times may include the host's, because the hold ended early."""
        return _details_of(self).unheld_runs

    def __str__(self) -> str:
        noise = self.noise
        columns = [*Timing._fields, "noise"] if noise else Timing._fields
        lines = [f"{'microseconds':<12}" + "".join(f"{name:>11}" for name in columns)]
        for name, title in TITLES.items():
            figures = "".join(f" {figure:>10.2f}" for figure in getattr(self, name))
            lines.append(
                f"{title:<12}{figures}" + (f" {format_noise(noise[name]):>10}" if noise else "")
            )
        lines.append(conditions_of(self))
        lines += [f"The GPU time {caveat}." for caveat in caveats_of(self)]
        return "\n".join([*lines, EMULATED] if self.emulated else lines)


EMULATED = "These figures come from the emulator, and say nothing about a GPU."


def _details_of(found: Measurement) -> _Details:
    return getattr(found, "_details", _Details({}, 0, True))


def _with_details(fields: dict[str, Any], details: _Details) -> Measurement:
    found = Measurement(**fields)
    object.__setattr__(found, "_details", details)
    return found


def format_noise(noise: float) -> str:
    return "unknown" if math.isnan(noise) else f"{noise:.1%}"


def conditions_of(found: Measurement) -> str:
    runs = f"{found.runs} run{'s' * (found.runs != 1)}"
    return f"{runs} on {found.device}{', L2 flushed' if found.flush_l2 else ''}"


def caveats_of(found: Measurement) -> Iterator[str]:
    """Each goes on from "The GPU time"."""
    if not _details_of(found).has_launched:
        yield "is of no kernel: the tenant launched none"
    if found.unheld_runs:
        yield (
            f"includes the host's in {found.unheld_runs} of them: the work waited, or it or the "
            "driver was slow to queue it"
        )
    if found.noise.get("gpu", 0) > _NOISY:
        yield "is noisy: other work may share the device, or the runs may differ"


def summarise(
    samples: Mapping[str, Sequence[float]],
    unheld: int,
    has_launched: bool,
    flush_l2: bool,
    device: str,
    emulated: bool,
) -> Measurement:
    arrays = {name: np.array(samples[name], np.float64) for name in TITLES}
    for array in arrays.values():
        array.flags.writeable = False
    enqueue, round_trip, gpu = (Timing(*percentiles(each, 0, 50, 99)) for each in arrays.values())
    found = Measurement(enqueue, round_trip, gpu, len(arrays["gpu"]), flush_l2, device, emulated)
    return _with_details(vars(found), _Details(arrays, unheld, has_launched))


def percentiles(samples: NDArray[np.float64], *ranks: float) -> list[float]:
    """Each is one of the samples."""
    return [float(each) for each in np.percentile(samples, ranks, method="inverted_cdf")]


def ratio_of(time: float, other: float) -> float:
    """Events can be too close together for their clock."""
    return time / other if other else math.inf if time else 1.0


def _noise_of(samples: NDArray[np.float64]) -> float:
    if len(samples) < _FEWEST_FOR_NOISE:
        return math.nan
    low, middle, high = percentiles(samples, 25, 50, 75)
    return ratio_of(high - low, middle) if high > low else 0.0
