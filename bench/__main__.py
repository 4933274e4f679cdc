"""Runs the benchmarks on a GPU, or else with the emulator as every library's driver.

Arguments go to pytest. `--chart FILE` also draws the launch figures, and `--shares-chart FILE` the
shares of time.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import warnings
from pathlib import Path

from gpuiso import Runtime
from gpuiso.cli import _emulate


def main() -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--shares-chart", type=Path)
    options, for_pytest = parser.parse_known_args()
    for name, path in vars(options).items():
        if path:  # As one word, or pytest would take the file for a test.
            for_pytest.append(f"--{name.replace('_', '-')}={path.resolve()}")
    here = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "-o", f"testpaths={here.name}"]
    command += ["--benchmark-quiet", *for_pytest]
    os.chdir(here.parent)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        with Runtime() as runtime:
            emulated = runtime.info.emulated
    if emulated:
        return _emulate.run(command)
    return subprocess.call(command, env={"GPUISO_DRIVER": "cuda", **os.environ})


if __name__ == "__main__":
    sys.exit(main())
