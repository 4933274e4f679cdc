"""What NVRTC and nvcc have in common."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from gpuiso._images.cache import Inputs
from gpuiso._images.options import Option
from gpuiso._images.sources import Program

# Errors in the nth expression are reported in this file, in line n + FIRST_NAME_LINE.
NAME_FILE = "__nv_name_map"
FIRST_NAME_LINE = 2


class Job(NamedTuple):
    """One run of a compiler."""

    program: Program
    options: Sequence[Option]  # Without the architecture.
    architecture: str  # With "sm_", a cubin is wanted too.
    expressions: Sequence[str] = ()  # Addresses of kernels and variables, in sorted order.
    epilogue: str = ""  # Code to follow the source.
    prelude: bool = False  # Whether to declare what nvcc does without an #include.


class Output(NamedTuple):
    """What a compiler made."""

    ptx: bytes
    cubin: bytes
    lowered: dict[str, str]  # Each expression's name in the PTX.


class FailedError(Exception):
    """The compiler refused a job."""

    def __init__(self, log: str) -> None:
        self.log = log
        self.errors = [
            line
            for line in log.splitlines()
            if re.search(r"^\S.*\b(?:error|fatal)\b *(#\S+)?:", line)
        ] or log.splitlines()[:1]


class Compiler(Protocol):
    """An installed compiler."""

    name: str
    version: tuple[int, int]
    architectures: Collection[int]
    own_folders: Sequence[str]  # Of gpuiso's headers, which come after the user's.
    toolkit_folders: Sequence[str]
    for_old_devices: str  # What to install.

    def run(self, job: Job, inputs: Inputs) -> Output:
        """Compile, or raise FailedError. The files that it depends on go in `inputs`."""
