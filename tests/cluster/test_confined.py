"""Runs the Ray tests in a network namespace, as `make test-ray` does."""

import subprocess
import sys

import pytest
from support.scripts import ROOT, environment

from scripts import local_ray


@pytest.mark.no_gpu
@pytest.mark.timeout(900)
def test_the_ray_tests_pass_where_only_loopback_can_be_reached():
    try:
        local_ray.unshare_command()
    except OSError as error:
        pytest.skip(str(error))
    tests = [sys.executable, "-m", "pytest", "-q", "tests/cluster"]
    command = [sys.executable, "-m", "scripts.local_ray", *tests]
    assert subprocess.call(command, cwd=ROOT, env=environment()) == 0
