"""Weighted turns and spare SMs. Without a GPU, the device's figures are in simulated time."""

import itertools
import subprocess
from functools import partial

import numpy as np
import pytest

from bench.compiling import ROOT, build
from bench.conftest import ON_HARDWARE
from bench.launch_forms import ours
from bench.report import Target
from bench.sharing import Flooder, busy_launch, clock_of
from gpuiso import Priority, Runtime

WEIGHTS = (1, 2, 4)
FAIR = 100 * np.array(WEIGHTS) / sum(WEIGHTS)
ASSIGNMENTS = list(itertools.permutations((5, 200, 5000)))  # microseconds
WARM_UP, SECONDS, REQUESTS, WIDEST = 0.1, 2, 1000, 1024
with Runtime() as probe:
    if ON_HARDWARE and probe.info.emulated:  # A rehearsal, where blocks spin one after another.
        SECONDS, REQUESTS, WIDEST = 0.2, 50, 1


def label(simulated):
    return "simulated: " if simulated else ""


def name_of(kernels):
    return f"kernels of {'/'.join(map(str, kernels))} µs"


TARGETS = [
    Target("launch, in a turn", "launch, with no weight", "at most", 1.5),
    Target("choosing among 1000 tenants", "choosing among 10 tenants", "at most", 2),
]
for prefix in map(label, (True, False)):
    TARGETS.append(Target(f"{prefix}p99, spare SMs", f"{prefix}p99, alone", "at most", 1.2))
    for case in map(name_of, ASSIGNMENTS):
        TARGETS += [
            Target(f"{prefix}{case}, error in billed share", None, "at most", 2),
            Target(f"{prefix}{case}, error in SM time", None, "at most", 8),
            Target(f"{prefix}{case}, device busy", None, "at least", 85),
        ]


def compete(runtime, emulator, kernels, weights):
    """Gives the flooders, and what each was billed after the warm-up."""
    flooders = [
        Flooder(runtime.create_tenant(f"weight {place}", weight=weight), microseconds / 1e6, WIDEST)
        for place, weight, microseconds in zip(WEIGHTS, weights, kernels, strict=True)
    ]

    def read_bills():
        clock.sleep(WARM_UP)
        before = [flooder.tenant.stats().gpu_seconds or 0 for flooder in flooders]
        clock.sleep(SECONDS)
        return np.subtract(
            [flooder.tenant.stats().gpu_seconds or 0 for flooder in flooders], before
        )

    with clock_of(emulator) as clock:
        end = WARM_UP + SECONDS + 0.05
        floods = [partial(each.flood, clock, lambda: clock.now > end) for each in flooders]
        bills, *_ = clock.run(read_bills, *floods)
    for flooder in flooders:
        flooder.tenant.close()
    return flooders, bills


@pytest.mark.parametrize("kernels", ASSIGNMENTS, ids=name_of)
def test_shares(kernels, runtime, emulator, report):
    flooders, bills = compete(runtime, emulator, kernels, WEIGHTS)
    ran = np.concatenate([each.seconds_run([WARM_UP, WARM_UP + SECONDS]) for each in flooders])
    case = label(emulator) + name_of(kernels)
    for what, seconds in {"billed share": bills, "SM time": ran}.items():
        report.add(
            f"{case}, error in {what}", max(abs(100 * seconds / sum(seconds) - FAIR)), "points"
        )
    report.add(f"{case}, device busy", 100 * sum(ran) / SECONDS, "%")


def test_shares_over_time(runtime, emulator, report, pytestconfig):
    times = np.linspace(WARM_UP, WARM_UP + SECONDS, 21)
    kernels, panels = (5000, 200, 5), {}
    for title, weights in {"without weights": (None,) * 3, "with weights": WEIGHTS}.items():
        flooders, _ = compete(runtime, emulator, kernels, weights)
        panels[title] = {
            f"{microseconds:,} µs kernels, weight {weight}": each.seconds_run(times)
            / np.diff(times)
            for each, microseconds, weight in zip(flooders, kernels, WEIGHTS, strict=True)
        }
        longest = next(iter(panels[title].values())).mean()
        report.add(f"{label(emulator)}device time of the 5 ms kernels, {title}", 100 * longest, "%")
    if path := pytestconfig.getoption("--shares-chart"):
        from bench.chart import draw_shares

        draw_shares(times, panels, "simulated" if emulator else runtime.info.name, path)


@pytest.mark.parametrize("case", ["alone", "priority only", "spare SMs"])
def test_latency(case, emulator, report):
    """Each request is ten kernels of 50 µs and 16 blocks. The flood's blocks take 5 ms."""
    latencies, requests = [], 50 if case == "priority only" else REQUESTS

    def serve():
        for pause in np.random.default_rng(0).uniform(0, 1e-3, requests):
            clock.sleep(pause)
            start = clock.now
            for _ in range(10):
                launch()
            urgent.synchronize()
            latencies.append(clock.now - start)

    with Runtime(spare_sms=16 * (case == "spare SMs")) as runtime:
        urgent = runtime.create_tenant("urgent", priority=Priority.HIGH)
        launch = busy_launch(urgent, 50e-6, min(16, WIDEST))
        flooder = Flooder(runtime.create_tenant("flooder", max_priority=Priority.LOW), 5e-3, WIDEST)
        with clock_of(emulator) as clock:
            flood = partial(flooder.flood, clock, lambda: len(latencies) == requests)
            clock.run(serve, *([] if case == "alone" else [flood]))
    report.add(f"{label(emulator)}p99, {case}", 1e6 * np.percentile(latencies, 99), "µs")


@pytest.mark.parametrize("weight", [None, 1])
def test_launch_in_a_turn(weight, short_lap, runtime, counting, time_statement, report):
    """The hand-overs are included, with the driver's event calls."""
    with runtime.create_tenant("bench", weight=weight) as tenant:
        form = ours("launcher(a, b, c, 32)", tenant)
        nanoseconds, launches = time_statement(
            form.statement, form.names, between_rounds=tenant.synchronize
        )
        counting(launches)
    report.add("launch, in a turn" if weight else "launch, with no weight", nanoseconds, "ns")


def test_choosing(report):
    program = build("cc", "choosing.c", ROOT / "csrc/core/shares.c")
    for count in (10, 1000) * 5:
        nanoseconds = float(subprocess.check_output([program, str(count)]))
        report.add(f"choosing among {count} tenants", nanoseconds, "ns")
