"""An empty job's round trip through a pool, on a cluster that is confined to loopback."""

import json
import subprocess
import sys

import pytest

from bench.report import Target
from scripts import local_ray

TARGETS = [
    Target(f"SandboxPool.{call}{suffix}", f"a bare actor call{suffix}", "at most", 2)
    for suffix in ("", ", after a pause")
    for call in ("run", "submit")
]


def test_pool(report):
    try:
        local_ray.unshare_command()
    except OSError as error:
        pytest.skip(str(error))
    confined = [sys.executable, "-m", "scripts.local_ray", "--cluster"]
    output = subprocess.check_output([*confined, sys.executable, "-m", "bench.ray_calls"])
    for name, microseconds in json.loads(output.splitlines()[-1]):
        report.add(name, microseconds, "µs")
