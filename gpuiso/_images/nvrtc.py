"""Runs NVRTC, through NVIDIA's optional Python bindings."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Collection, Sequence
from typing import Any

from gpuiso._base.files import refusal
from gpuiso._images.cache import Inputs, stamp
from gpuiso._images.compiler import FailedError, Job, Output
from gpuiso._images.options import NVCC_ONLY
from gpuiso._images.sources import encode
from gpuiso.errors import UnsupportedError

_OWN_HEADERS = os.path.join(os.path.dirname(__file__), "include")
_PRELUDE = os.path.join(_OWN_HEADERS, "gpuiso_prelude.h")


def nvrtc_version() -> tuple[int, int] | None:
    """Give NVRTC's version, or None if it is not installed."""
    try:
        return load_nvrtc().version
    except UnsupportedError:
        return None


def load_nvrtc() -> Nvrtc:
    """Give NVRTC, or say how to install it."""
    try:
        return _open(importlib.import_module("cuda.bindings.nvrtc"))
    except (ImportError, OSError, RuntimeError) as error:
        raise UnsupportedError(
            "compiling CUDA C++ needs NVRTC. Install gpuiso with its nvrtc extra, gpuiso[nvrtc] "
            "(gpuiso[nvrtc-cu12] for a CUDA 12 driver), or load PTX that was compiled elsewhere"
        ) from error


@functools.cache
def _open(bindings: Any) -> Nvrtc:
    return Nvrtc(bindings)


class Nvrtc:
    """The NVRTC library of this process."""

    name = "NVRTC"
    for_old_devices = "install an older one, with gpuiso[nvrtc-cu12]"

    def __init__(self, bindings: Any) -> None:
        self._bindings = bindings
        major, minor = _checked(bindings.nvrtcVersion())  # This finds the library, and loads it.
        self.version: tuple[int, int] = (major, minor)
        self.architectures: Collection[int] = _checked(bindings.nvrtcGetSupportedArchs())[0]
        self.own_folders: Sequence[str] = [_OWN_HEADERS]
        self.toolkit_folders: Sequence[str] = _toolkit_folders()
        with open("/proc/self/maps", "rb") as maps:
            loaded = {line.split(None, 5)[5].strip() for line in maps if b"/libnvrtc" in line}
        # As they are now: an upgrade on disk does not change what this process has loaded.
        files = [*map(os.fsdecode, loaded), *self.toolkit_folders]
        self._stamps = {path: stamp(path) for path in files}

    def run(self, job: Job, inputs: Inputs) -> Output:
        """Compile, or raise FailedError."""
        inputs.stamps.update(self._stamps)
        left_out = {*NVCC_ONLY, "pre-include"}
        flags = [option.text for option in job.options if option.name not in left_out]
        flags += [f"-I{folder}" for folder in (*self.own_folders, *self.toolkit_folders)]
        flags.append(f"-arch={job.architecture}")
        first = [_PRELUDE] * job.prelude + job.program.pre_includes
        flags += [f"--pre-include={path}" for path in first]
        code, headers = job.program.in_memory()
        # NVRTC looks for included files beside the program's name, and shows the name in its log.
        (program,) = _checked(
            self._bindings.nvrtcCreateProgram(
                encode(code + job.epilogue),
                os.fsencode(job.program.path),
                len(headers),
                [*map(encode, headers.values())],
                [*map(os.fsencode, headers)],
            )
        )
        try:
            return self._compile(program, job, [*map(os.fsencode, flags)])
        finally:
            self._bindings.nvrtcDestroyProgram(program)

    def _compile(self, program: Any, job: Job, flags: list[bytes]) -> Output:
        nvrtc = self._bindings

        def fetch(part: str) -> bytes:
            (size,) = _checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program))
            buffer = bytearray(size)
            if size:
                _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, buffer))
            return bytes(buffer)

        for expression in job.expressions:
            _checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = fetch("ProgramLog").rstrip(b"\0\n").decode(errors="replace")
            raise FailedError(log or status.name)
        lowered = {
            expression: _checked(nvrtc.nvrtcGetLoweredName(program, expression.encode()))[
                0
            ].decode()
            for expression in job.expressions
        }
        return Output(fetch("PTX").rstrip(b"\0"), fetch("CUBIN"), lowered)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise refusal(f"NVRTC failed with {result[0].name}")
    return result[1:]


def _toolkit_folders() -> list[str]:
    """Find cuda_fp16.h and the C++ library, as far as they are installed."""
    try:
        find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    except (ImportError, AttributeError):  # Older bindings come without it.
        return []
    runtime = find("cudart")
    folders = [runtime, find("cccl")]
    if runtime and not os.path.isdir(os.path.join(runtime, "crt")):
        folders.append(find("nvcc"))  # CUDA 12's wheels keep crt/, which mma.h needs, with nvcc.
    return [folder for folder in folders if folder]
