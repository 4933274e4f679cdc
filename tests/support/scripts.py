"""Runs Python in a new process, for what depends on how a process starts or ends."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support.peers import DRIVER
from support.threads import PATIENCE

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent


def environment(**variables):
    path = os.pathsep.join(filter(None, [str(ROOT), str(TESTS), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "GPUISO_DRIVER": DRIVER, **variables}


def run_python(*arguments, cwd=ROOT, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )


def run_quietly(*parts, **variables):
    """Give the output of a script that must succeed, with nothing on standard error."""
    done = run_python("-c", "\n".join(map(textwrap.dedent, parts)), **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
