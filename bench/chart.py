"""Draws the cost of a launch in each library, and tenants' shares over time."""

from __future__ import annotations

from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.launch_forms import OURS, PEERS


def draw(figures: dict[str, float], device: str, path: str) -> None:
    names = sorted({*OURS, *PEERS} & set(figures), key=figures.__getitem__, reverse=True)
    figure = Figure(figsize=(8, 1.2 + 0.32 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f77b4" if name in OURS else "#a6a6a6" for name in names]
    bars = axes.barh(names, [figures[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(xlabel=f"nanoseconds for each launch ({device})", title="Three buffers and an int")
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    _save(figure, path)


def draw_shares(times: Any, panels: dict[str, dict[str, Any]], device: str, path: str) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, (title, shares) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        percents = [100 * share for share in shares.values()]
        axes.stackplot(times[1:], percents, labels=list(shares))
        axes.set(title=title, xlabel=f"seconds ({device})", ylim=(0, 100), xmargin=0)
    figure.supylabel("% of the SMs' time", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    _save(figure, path)


def _save(figure: Figure, path: str) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpuiso"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
