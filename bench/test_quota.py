"""How much of its quota a tenant can use, and how often that takes the driver."""

import pytest

from bench.quota_traces import TRACES, run
from bench.report import Target

TARGETS = [Target(f"usable quota, {trace.__name__}", None, "at least", 85) for trace in TRACES]


@pytest.mark.parametrize("reserve", [False, True])
@pytest.mark.parametrize("trace", TRACES)
def test_usable_share(trace, reserve, runtime, emulator, report):
    name = trace.__name__ + ", reserved" * reserve
    before = emulator and emulator.calls("cuMemAlloc")
    # The shares do not depend on the driver, and on a GPU time is dear.
    runs = [run(runtime, trace, seed, reserve) for seed in range(10 if emulator else 1)]
    report.add(f"usable quota, {name}", 100 * min(share for share, _ in runs), "%")
    if emulator and not reserve:
        misses = (emulator.calls("cuMemAlloc") - before) / sum(requests for _, requests in runs)
        report.add(f"requests that reach the driver, {name}", 100 * misses, "%")
