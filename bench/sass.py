"""What NVIDIA's assembler makes of PTX for an H100. None of it needs a GPU."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest


class Kernel(NamedTuple):
    lines: list[str]  # Instructions and labels, cold code and device functions included.
    registers: int
    spilled_bytes: int

    @property
    def instructions(self) -> int:
        return _count(self.lines)

    def main_loop(self) -> list[str]:
        """The longest of the loops that hold no other."""
        labels = {line[:-1]: index for index, line in enumerate(self.lines) if line[-1] == ":"}
        loops = [
            (labels[target[1]], end)
            for end, line in enumerate(self.lines)
            if (target := re.search(r"\bBRA\b.*`\((.*)\)", line)) and labels[target[1]] < end
        ]
        inner = [
            a for a in loops if not any(b != a and a[0] <= b[0] <= b[1] <= a[1] for b in loops)
        ]
        return max((self.lines[start : end + 1] for start, end in inner), key=_count)

    @property
    def loop_instructions(self) -> int:
        return _count(self.main_loop())

    @property
    def batched_loads(self) -> int:
        """How many of the main loop's loads issue before its first sum."""
        before = "\n".join(self.main_loop()).partition("FADD")[0]
        return len(re.findall(r"\bLDG\S*CONSTANT", before))


def _count(lines: list[str]) -> int:
    return sum(line[-1] != ":" for line in lines)


def _run(tool: str, *arguments: object) -> str:
    program = pytest.importorskip("cuda.pathfinder").find_nvidia_binary_utility(tool)
    if not program:
        pytest.skip(f"needs {tool}")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def assemble(ptx: str) -> dict[str, Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        source.write_text(ptx)
        log = _run("ptxas", "-v", "-arch=sm_90" + "a" * ("sm_90a" in ptx), source, "-o", cubin)
        listing = _run("nvdisasm", "-c", cubin)
    kernels = {}
    usage = r"entry function '(\S+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    for name, spilled, registers in re.findall(usage, log, re.DOTALL):
        text = listing.partition(f"\n.text.{name}:")[2].partition("\n//----")[0]
        found = re.findall(r"(?m)^\s+/\*[0-9a-f]+\*/\s+(.*?)\s*;|^(\S+:)$", text)
        lines = [instruction or label for instruction, label in found if instruction != "NOP"]
        kernels[name] = Kernel(lines, int(registers), int(spilled))
    return kernels
