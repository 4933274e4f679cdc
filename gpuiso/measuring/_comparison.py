"""Measurements in order of GPU time, with their ratios, as a table and as a chart."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpuiso.measuring._measurement import (
    EMULATED,
    Measurement,
    caveats_of,
    conditions_of,
    format_noise,
    ratio_of,
)

_NORMAL_95 = 1.96
_COARSEST_TICK = 0.5  # microseconds, as cuda.h gives it
_GPU_TITLES = "GPU time", "ratio", "95% interval", "noise", "p99"
_HEADER = "microseconds", *_GPU_TITLES, "enqueue", "round trip"
_BAR_PIXELS = 240


class Ratio(NamedTuple):
    """A median GPU time over the fastest one's, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def _median_interval(found: Measurement) -> tuple[float, float]:
    """From the samples' ranks, which assumes nothing of their distribution. It takes 6 or more."""
    ranked = np.sort(found.samples["gpu"])
    count = len(ranked)
    if count < 6:
        return 0, math.inf
    outside = max(math.floor((count - 1 - _NORMAL_95 * math.sqrt(count)) / 2), 0)
    # Samples that tie are only as exact as the events' clock.
    slack = float(np.diff(np.unique(ranked)).min(initial=_COARSEST_TICK)) / 2
    return max(float(ranked[outside]) - slack, 0), float(ranked[-1 - outside]) + slack


def _ratio(found: Measurement, best: Measurement) -> Ratio:
    if found is best:
        return Ratio(1.0, 1.0, 1.0)
    (low, high), (best_low, best_high) = _median_interval(found), _median_interval(best)
    value = ratio_of(found.gpu.p50, best.gpu.p50)
    return Ratio(value, ratio_of(low, best_high), ratio_of(high, best_low))


class Comparison(Mapping[str, Measurement]):
    """What compare() found: each name's Measurement, the fastest first. It prints as a table."""

    def __init__(self, measurements: Mapping[str, Measurement]) -> None:
        self._ranked = dict(sorted(measurements.items(), key=lambda item: item[1].gpu.p50))

    def __getitem__(self, name: str) -> Measurement:
        return self._ranked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranked)

    def __len__(self) -> int:
        return len(self._ranked)

    @property
    def best(self) -> str:
        """The name with the lowest median GPU time."""
        return next(iter(self))

    @property
    def ratios(self) -> Mapping[str, Ratio]:
        """Each name's `value`, `low` and `high`. A `low` of 1 or less cannot be told from best."""
        return {name: _ratio(found, self[self.best]) for name, found in self.items()}

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for name, (value, low, high) in self.ratios.items():
            found = self[name]
            interval = "too few runs" if found.runs < 6 else f"{low:.2f} to {high:.2f}"
            yield (
                *(str(name), f"{found.gpu.p50:.2f}", f"{value:.2f}"),
                *("" if name == self.best else interval, format_noise(found.noise["gpu"])),
                *(
                    f"{found.gpu.p99:.2f}",
                    f"{found.enqueue.p50:.2f}",
                    f"{found.round_trip.p50:.2f}",
                ),
            )

    def _notes(self) -> Iterator[str]:
        conditions = dict.fromkeys(map(conditions_of, self.values()))
        yield f"Medians of {', and of '.join(conditions)}"
        ties = [name for name, ratio in self.ratios.items() if ratio.low <= 1]
        if len(ties) > 1:
            yield f"These runs do not tell {self.best!r} from {', '.join(map(repr, ties[1:]))}."
        for name, found in self.items():
            yield from (f"The GPU time of {name!r} {caveat}." for caveat in caveats_of(found))
        if any(found.emulated for found in self.values()):
            yield EMULATED

    def __repr__(self) -> str:
        rows = [_HEADER, *self._rows()]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        ]
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        slowest = max(found.gpu.p50 for found in self.values())
        scale = _BAR_PIXELS / (1.25 * slowest) if slowest else 0
        rows = ["".join(f"<th>{title}</th>" for title in (*_HEADER, ""))]
        for cells, found in zip(self._rows(), self.values(), strict=True):
            shown = [*map(html.escape, cells), _bar(found, scale)]
            rows.append("".join(f"<td>{cell}</td>" for cell in shown))
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{table}</table><p>{'<br/>'.join(map(html.escape, self._notes()))}</p>"


def _bar(found: Measurement, scale: float) -> str:
    """Its median GPU time, with a line over that median's interval."""
    low, high = (min(_BAR_PIXELS, scale * end) for end in _median_interval(found))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_BAR_PIXELS}" height="16" role="img">'
        f"<title>{found.gpu.p50:.2f} µs</title>"
        f'<rect y="2" width="{scale * found.gpu.p50:.1f}" height="12" fill="#4c8eda"/>'
        f'<path d="M{low:.1f} 4v8m0 -4H{high:.1f}m0 -4v8" stroke="currentColor" fill="none"/></svg>'
    )
