"""Compiles CUDA C++ with NVRTC, through NVIDIA's optional Python bindings."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuiso._base.files import Source, read_source, refusal, refuse_nul, to_utf8
from gpuiso._images.binaries import ELF_MAGIC, FATBIN_MAGIC
from gpuiso._images.image import Image, read_image
from gpuiso._ptx import signatures
from gpuiso.errors import CompileError, UnsupportedError

_ARCH_OPTIONS = (b"-arch", b"--gpu-architecture")
_UNKNOWN_ENTRY = r'__nv_name_map\(\d+\): error: identifier "[^"]*" is undefined'


class _Output(NamedTuple):
    ptx: bytes
    cubin: bytes
    entry: str


def nvrtc_version() -> tuple[int, int] | None:
    """Give NVRTC's version, or None if it is not installed."""
    try:
        return _version(_load_nvrtc())
    except UnsupportedError:
        return None


def compile_cuda(
    source: Source,
    entry: str,
    options: Iterable[str],
    *,
    compute_capability: tuple[int, int],
    driver_version: int,
) -> tuple[list[Image], str]:
    """Give images for the driver to try in order, and the name that `entry` has in them."""
    if not isinstance(entry, str):
        raise TypeError(f"entry must be a str, not {type(entry).__name__}")
    if not entry.strip() or not entry.isprintable():
        raise ValueError(f"entry must name a kernel, such as 'scale<float, 3>', not {entry!r}")
    flags = _encode_options(options)
    code = _read_code(source)
    # NVRTC looks for included files beside the program's name, and shows the name in its log.
    name = os.fsencode(source) if isinstance(source, os.PathLike) else b"source.cu"

    nvrtc = _load_nvrtc()
    compiler, driver = _version(nvrtc), (driver_version // 1000, driver_version % 1000 // 10)
    if not any(flag.startswith(_ARCH_OPTIONS) for flag in flags):
        flags.append(_arch_option(nvrtc, compute_capability, want_cubin=compiler > driver))
    flags += _header_options()
    try:
        output = _compile(nvrtc, code, name, entry, flags, lower=not entry.startswith("_Z"))
    except CompileError as error:
        if not re.match(_UNKNOWN_ENTRY, _first_error(error.log)):
            raise
        # Only the name is wrong. Looking it up in the module will list the kernels there are.
        output = _compile(nvrtc, code, name, entry, flags, lower=False)
    return _candidates(output, compiler, driver), output.entry


def _candidates(output: _Output, compiler: tuple[int, int], driver: tuple[int, int]) -> list[Image]:
    """Order what the compiler made by how likely the driver is to take it.

    A driver refuses PTX of a later version than its own, but runs cubins from any compiler of its
    major version. Failing that, PTX that uses nothing new is valid under the older version too.
    """
    if not output.ptx:
        raise refusal("NVRTC made no PTX with these options; link-time code cannot be loaded")
    ptx = read_image(output.ptx if compiler <= driver else _restamp(output.ptx, driver))
    if not output.cubin:
        return [ptx]
    cubin = read_image(output.cubin)._replace(entries=ptx.entries, size=ptx.size)
    return [cubin, ptx] if compiler[0] <= driver[0] else [ptx, cubin]


def _restamp(ptx: bytes, driver: tuple[int, int]) -> bytes:
    major, minor = driver
    if major == 12 and minor >= 6:  # CUDA 12.6 brought no new version of PTX.
        minor -= 1
    return re.sub(rb"(?m)^\.version [0-9.]+", b".version %d.%d" % (major - 4, minor), ptx, count=1)


def _encode_options(options: Iterable[str]) -> list[bytes]:
    items = [None] if isinstance(options, str) or not isinstance(options, Iterable) else [*options]
    flags = [os.fsencode(item) for item in items if isinstance(item, str)]
    if len(flags) != len(items):
        raise TypeError(f"options must be a list of strings such as ['-DN=4'], not {options!r}")
    if any(b"\0" in flag for flag in flags):
        raise ValueError("an option holds a NUL character")
    return flags


def _read_code(source: Source) -> bytes:
    data = read_source(source, "the source")
    code = to_utf8(data)
    text = signatures.strip_comments(code.decode("latin-1")).lstrip()
    if data.startswith((ELF_MAGIC, FATBIN_MAGIC)) or text.startswith(".version"):
        raise ValueError(
            "the source is already compiled (PTX, a cubin or a fatbin), not CUDA C++; "
            "pass it to tenant.load_kernel(image, entry)"
        )
    if not text:
        raise refusal("the source is empty")
    refuse_nul(code, "the source")
    return code


def _load_nvrtc() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # The first call finds the library, in a wheel or a toolkit.
    except (ImportError, OSError, RuntimeError) as error:
        raise UnsupportedError(
            "compiling CUDA C++ needs NVRTC. Install gpuiso with its nvrtc extra, gpuiso[nvrtc] "
            "(gpuiso[nvrtc-cu12] for a CUDA 12 driver), or load PTX that was compiled elsewhere"
        ) from error
    return nvrtc


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise refusal(f"NVRTC failed with {result[0].name}")
    return result[1:]


def _version(nvrtc: Any) -> tuple[int, int]:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return major, minor


def _arch_option(nvrtc: Any, compute_capability: tuple[int, int], *, want_cubin: bool) -> bytes:
    major, minor = compute_capability
    device = major * 10 + minor
    (supported,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    arch = max((arch for arch in supported if arch <= device), default=None)
    if arch is None:
        raise UnsupportedError(
            f"NVRTC {_version(nvrtc)[0]} no longer compiles for compute capability "
            f"{major}.{minor}; install an older one, with gpuiso[nvrtc-cu12]"
        )
    return b"-arch=%s_%d" % (b"sm" if want_cubin and arch == device else b"compute", arch)


@functools.cache
def _header_options() -> tuple[bytes, ...]:
    """Point NVRTC at cuda_fp16.h and the C++ library, as far as they are installed."""
    try:
        find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    except (ImportError, AttributeError):  # Older bindings come without it.
        return ()
    runtime = find("cudart")
    folders = [runtime, find("cccl")]
    if runtime and not os.path.isdir(os.path.join(runtime, "crt")):
        folders.append(find("nvcc"))  # CUDA 12's wheels keep crt/, which mma.h needs, with nvcc.
    return tuple(b"-I" + os.fsencode(folder) for folder in folders if folder)


def _compile(
    nvrtc: Any, code: bytes, name: bytes, entry: str, flags: list[bytes], *, lower: bool
) -> _Output:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(code, name, 0, [], []))

    def fetch(part: str) -> bytes:
        (size,) = _checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program))
        buffer = bytearray(size)
        if size:
            _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, buffer))
        return bytes(buffer)

    try:
        if lower:
            _checked(nvrtc.nvrtcAddNameExpression(program, entry.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = fetch("ProgramLog").rstrip(b"\0\n").decode(errors="replace") or status.name
            raise CompileError(f"NVRTC could not compile {entry!r}: {_first_error(log)}", log)
        if lower:
            entry = _checked(nvrtc.nvrtcGetLoweredName(program, entry.encode()))[0].decode()
        return _Output(fetch("PTX").rstrip(b"\0"), fetch("CUBIN"), entry)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _first_error(log: str) -> str:
    lines = log.splitlines()
    return next((line for line in lines if re.search(r"\berror\b ?(#\S+)?:", line)), lines[0])
