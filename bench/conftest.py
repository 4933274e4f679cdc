import os
import platform
import re
import timeit
from pathlib import Path

import pytest

from bench.report import Report
from gpuiso import Runtime
from gpuiso.testing import Emulator

ON_HARDWARE = os.environ.get("GPUISO_DRIVER") == "cuda"
# On a GPU each round takes far longer, and time is dear.
LAPS, SHORT_LAPS, ROUNDS = (2, 5, 20) if ON_HARDWARE else (5, 25, 60)
REPORT = pytest.StashKey[Report]()


def pytest_addoption(parser):
    parser.addoption("--chart", help="draw the launch figures in this SVG file")
    parser.addoption("--shares-chart", help="draw the shares over time in this SVG file")
    parser.addoption("--figures", type=Path, help="go on from this file, and keep it up to date")


def pytest_configure(config):
    path = config.getoption("--figures")
    config.stash[REPORT] = Report.load(path) if path and path.exists() else Report()


def place_in_run(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("lap", 0) / LAPS + params.get("short_lap", 0) / SHORT_LAPS


def pytest_collection_modifyitems(config, items):
    """Contenders take turns, so that a slow spell of the machine spoils nobody's best."""
    items.sort(key=place_in_run)
    for item in items:
        config.stash[REPORT].targets.update(dict.fromkeys(getattr(item.module, "TARGETS", ())))


@pytest.fixture(params=range(LAPS))
def lap(request):
    return request.param


@pytest.fixture(params=range(SHORT_LAPS))
def short_lap(request):
    """For laps of milliseconds, of which a few could all fall in slow spells."""
    return request.param


@pytest.fixture
def report(pytestconfig):
    yield pytestconfig.stash[REPORT]
    if path := pytestconfig.getoption("--figures"):
        pytestconfig.stash[REPORT].save(path)


@pytest.fixture(scope="session")
def runtime():
    with Runtime() as opened:
        yield opened


@pytest.fixture
def tenant(runtime):
    with runtime.create_tenant("bench") as opened:
        yield opened


@pytest.fixture
def emulator(runtime):
    """The emulator's controls, or None on a GPU."""
    return Emulator.shared() if runtime.info.emulated and not ON_HARDWARE else None


@pytest.fixture
def counting(emulator):
    """Makes the emulator's launch a counting no-op. Call it to assert that launches arrived."""

    def assert_arrived(launches):
        if emulator:
            assert emulator.launch_count() == launches
            emulator.reset_calls()

    if emulator:
        emulator.count_launches_only(True)
        emulator.reset_calls()
    yield assert_arrived
    if emulator:
        emulator.count_launches_only(False)


@pytest.fixture
def time_statement(benchmark, emulator):
    """Gives the best round's nanoseconds for each operation, and how many it ran in all."""

    def run(statement, names, *, operations=1, calls=2000, between_rounds=lambda: None):
        # On a GPU a round must fit the launch queue, or the kernels' pace is what is measured.
        number = max((calls if emulator else min(calls, 500)) // operations, 1)
        as_locals = f"[{', '.join(names)}] = _values"
        timer = timeit.Timer(statement, as_locals, globals={"_values": list(names.values())})
        seconds = []
        benchmark.pedantic(
            lambda: seconds.append(timer.timeit(number)),
            setup=lambda: (between_rounds(), None)[1],
            rounds=ROUNDS,
        )
        return 1e9 * min(seconds) / (number * operations), len(seconds) * number * operations

    return run


def pytest_terminal_summary(terminalreporter, config):
    with Runtime() as runtime:
        info = runtime.info
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = f"{cpu[1] if cpu else platform.machine()}, Python {platform.python_version()}"
    terminalreporter.section(f"{info.name}; {host}")
    if info.emulated and not ON_HARDWARE:
        terminalreporter.line("Host-side overheads only: the driver's launch is a counting no-op.")
    else:
        terminalreporter.line("The driver's own time is included. The targets leave it out.")
    for line in config.stash[REPORT].lines():
        terminalreporter.line(line)
    if path := config.getoption("--chart"):
        from bench.chart import draw

        draw(config.stash[REPORT].figures, "host side only" if info.emulated else info.name, path)
