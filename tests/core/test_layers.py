"""The check that imports go one way finds each way of breaking that."""

import pytest
from support.scripts import ROOT, run_python

from gpuiso._native.host.locks import ORDER

pytestmark = pytest.mark.no_gpu

CHECK = ROOT / "scripts/check_layers.py"


def test_the_tree_passes():
    assert run_python(CHECK).returncode == 0


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("gpuiso/_base/a.py", "from gpuiso._images.image import Image", "later layer"),
        ("gpuiso/_base/a.py", "def f():\n    import os, gpuiso.runtime", "later layer"),
        ("gpuiso/_ptx/a.pyi", "from gpuiso import (\n    errors,\n    Buffer,\n)", "later layer"),
        ("gpuiso/_native/device/a.pxd", "from ..memory.heap cimport Heap", "later layer"),
        ("gpuiso/_native/host/a.pyx", "from ..device cimport cuda", "later layer"),
        ("gpuiso/_native/host/a.pyx", "from .. cimport launch", "later layer"),
        ("gpuiso/sandbox/a.py", "from gpuiso._native.host import locks", "gpuiso._internal"),
        ("gpuiso/_stray.py", "", "no layer"),
        ("csrc/core/a.c", "#include <Python.h>", "includes Python.h"),
        ("csrc/emulator/a.c", '#include "../core/sync.h"', "includes ../core/sync.h"),
    ],
)
def test_a_breach_is_found(tmp_path, file, line, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(line)
    done = run_python(CHECK, tmp_path)
    assert done.returncode == 1
    assert file in done.stderr and complaint in done.stderr


def test_the_manual_gives_the_locks_in_their_order():
    section = (ROOT / "docs/architecture.md").read_text().partition("## Locks")[2]
    rows = [
        line.split("|")[1].strip(" *")
        for line in section.partition("\n## ")[0].splitlines()
        if line.startswith("| ")
    ]
    assert tuple(rows[1:]) == ORDER
