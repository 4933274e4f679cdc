"""Runs nvcc, which takes whole programs and keeps their device code."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpuiso._images.cache import Inputs, Stamp, stamp
from gpuiso._images.compiler import FIRST_NAME_LINE, NAME_FILE, FailedError, Job, Output
from gpuiso._images.options import values_of
from gpuiso._images.sources import encode, is_as_saved
from gpuiso.errors import UnsupportedError

_PREPROCESSOR_FLAGS = {"define-macro": "-D", "undefine-macro": "-U", "include-path": "-I"}
# A variable that holds an address shows its name in the PTX, and makes a template's instance.
_ADDRESS = "__device__ const volatile void *__gpuiso_name_{} = (const volatile void *)({});\n"
_ADDRESS_IN_PTX = rb"(?m)^\..* __gpuiso_name_(\d+)(?: = (?:generic\()?([\w$]+).*)?;\n"


def _places() -> Iterator[str]:
    """Where nvcc may be, best first: the extra's, which matches NVRTC, and then a toolkit's."""
    yield from (os.path.join(folder, "nvidia/cu13/bin") for folder in sys.path if folder)
    homes = map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))
    yield from (os.path.join(home, "bin") for home in homes if home)
    yield from os.get_exec_path()
    yield "/usr/local/cuda/bin"


def find_nvcc() -> str | None:
    """Give the path of nvcc, or None if it is not installed."""
    return shutil.which("nvcc", path=os.pathsep.join(_places()))


def load_nvcc() -> Nvcc:
    """Give nvcc, or say how to install it."""
    if not (path := find_nvcc()):
        raise UnsupportedError(
            "compiler='nvcc' needs nvcc. Install gpuiso with its nvcc extra, gpuiso[nvcc], or put "
            "a CUDA toolkit on PATH"
        )
    try:
        return _open(path, stamp(path))
    except (OSError, FailedError) as error:
        raise UnsupportedError(f"{path} does not run: {error}") from None


@functools.cache
def _open(path: str, _: Stamp) -> Nvcc:
    return Nvcc(path)


class Nvcc:
    """An installed nvcc."""

    name = "nvcc"
    for_old_devices = "use that of a CUDA 12 toolkit"
    own_folders: Sequence[str] = ()

    def __init__(self, path: str) -> None:
        self._path, self._root = path, Path(path).resolve().parent.parent
        self.toolkit_folders: Sequence[str] = [
            str(self._root / folder) for folder in ("include", "include/cccl")
        ]
        about = self._call("--version")
        if not (release := re.search(r"release (\d+)\.(\d+)", about)):
            raise FailedError(about)
        self.version = (int(release[1]), int(release[2]))
        listed = re.findall(r"\d+", self._call("--list-gpu-arch"))
        self.architectures: Collection[int] = [*map(int, listed)]

    def run(self, job: Job, inputs: Inputs) -> Output:
        """Compile, or raise FailedError."""
        self._note_programs(job, inputs)
        with tempfile.TemporaryDirectory(prefix="gpuiso-") as folder:
            source, flags, ptx, cubin, rule = (
                Path(folder, f"source.{suffix}") for suffix in ("cu", "flags", "ptx", "cubin", "d")
            )
            source.write_bytes(encode(_whole_source(job, inputs)))
            # nvcc puts its arguments through a shell, but gcc reads this file for itself.
            flags.write_bytes(os.fsencode("\n".join(map(_quoted, _preprocessor_flags(job)))))
            left_out = {*_PREPROCESSOR_FLAGS, "pre-include"}
            options = [f"-arch={job.architecture}"]
            options += [option.text for option in job.options if option.name not in left_out]
            from_file = "-Xcompiler=" + re.sub(r"[\\,]", r"\\\g<0>", "@" + _quoted(str(flags)))
            log = self._call(from_file, "-MD", "-MF", rule, "-ptx", source, "-o", ptx, *options)
            if not (ptx.exists() and rule.exists()):
                raise FailedError(f"nvcc: error: it made no PTX with these options\n{log}")
            known = {job.program.path, *inputs.digests}
            for path in _prerequisites(os.fsdecode(rule.read_bytes())):
                if not path.startswith(folder) and path not in known:
                    inputs.all_known &= inputs.note(path)
            code = ptx.read_bytes()
            lowered = {
                job.expressions[int(index)]: name.decode()
                for index, name in re.findall(_ADDRESS_IN_PTX, code)
            }
            if job.expressions:
                code = _without_addresses(code)
            if not job.architecture.startswith("sm_") or job.epilogue:
                return Output(code, b"", lowered)
            ptx.write_bytes(code)
            self._call(*options, "-cubin", ptx, "-o", cubin)
            return Output(code, cubin.read_bytes(), lowered)

    def _note_programs(self, job: Job, inputs: Inputs) -> None:
        for path in (
            self._path,
            self._root / "nvvm/bin/cicc",
            self._root / "bin/ptxas",
            *(os.path.join(folder, "nvcc") for folder in _places()),
            *(os.path.join(folder, "gcc") for folder in os.get_exec_path()),
            *filter(None, map(shutil.which, values_of(job.options, "compiler-bindir"))),
        ):
            inputs.note(str(path))

    def _call(self, *arguments: str | Path) -> str:
        done = subprocess.run(
            [self._path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env={**os.environ, "LD_PRELOAD": ""},  # What suits this process can crash nvcc.
        )
        if done.returncode:
            raise FailedError(done.stdout.strip() or f"nvcc ended with status {done.returncode}")
        return done.stdout


def _whole_source(job: Job, inputs: Inputs) -> str:
    program = job.program
    lines = [f'#include "{path}"\n' for path in program.pre_includes]
    saved = inputs.read(program.path)
    if saved and is_as_saved(program.code, saved) and not set(program.path) & set('"\n'):
        inputs.relative |= not os.path.isabs(program.path)
        lines.append(f'#include "{Path(program.path).absolute()}"\n')
    else:
        lines += [f"#line 1 {json.dumps(program.path, ensure_ascii=False)}\n", program.elsewhere()]
    lines += [job.epilogue, f'\n#line {FIRST_NAME_LINE} "{NAME_FILE}"\n']
    return "".join(lines + [_ADDRESS.format(*pair) for pair in enumerate(job.expressions)])


def _preprocessor_flags(job: Job) -> Iterator[str]:
    if job.program.computed_includes:
        yield f"-idirafter{os.path.dirname(job.program.path) or '.'}"
    for option in job.options:
        if option.name in _PREPROCESSOR_FLAGS:
            yield _PREPROCESSOR_FLAGS[option.name] + option.value


def _quoted(flag: str) -> str:
    return re.sub(r"[^\w/.=-]", r"\\\g<0>", flag)


def _prerequisites(rule: str) -> list[str]:
    """Read a rule for make as nvcc writes it: a line for each file."""
    lines = rule.partition(" : ")[2].splitlines()
    return [line.removesuffix("\\").strip().replace("\\ ", " ") for line in lines if line.strip()]


def _without_addresses(ptx: bytes) -> bytes:
    """A kernel's address is for launching it from the device, which would need a linker."""
    ptx = re.sub(_ADDRESS_IN_PTX, b"", ptx)
    return re.sub(rb"(?m)^\.b64 __gpuiso_name_\d+$", b".b64 0", ptx)  # Debugging information.
