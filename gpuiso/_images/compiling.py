"""From CUDA C++ to images, by way of the cache. A hit loads no compiler."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

from gpuiso._base.files import Source, read_source
from gpuiso._images.cache import Cache, Inputs
from gpuiso._images.contents import Image

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH")
_GIVE_LINES = {"-G", "--device-debug", "-lineinfo", "--generate-line-info"}
# What decides which compiler is found, and what it does.
_VARIABLES = {
    "nvrtc": _TOOLKIT_VARIABLES,
    "nvcc": (
        *_TOOLKIT_VARIABLES,
        *("PATH", "CPATH", "CPLUS_INCLUDE_PATH"),
        *("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    ),
}


class Request(NamedTuple):
    """Everything about a compilation but the files that it reads."""

    source: bytes
    path: str
    names: list[str]
    options: list[str]
    compiler: str
    typed_variables: bool
    compute_capability: tuple[int, int]
    driver_version: int


def compile_cuda(
    source: Source,
    names: Iterable[str] = (),
    options: Iterable[str] = (),
    compiler: str = "nvrtc",
    *,
    typed_variables: bool = False,
    with_lines: bool = False,
    compute_capability: tuple[int, int],
    driver_version: int,
) -> list[Image]:
    """Give images for the driver to try in order. Each has every one of `names`."""
    if not isinstance(compiler, str) or compiler not in _VARIABLES:
        raise ValueError(f"compiler must be 'nvrtc' or 'nvcc', not {compiler!r}")
    names = _strings(names, "names", "['scale<float, 3>']")
    options = _strings(options, "options", "['-DN=4']")
    for name in names:
        check_name(name, "each of names")
    if any("\0" in option for option in options):
        raise ValueError("an option holds a NUL character")
    if with_lines and not _GIVE_LINES.intersection(" ".join(options).split()):
        options.append("-lineinfo")
    request = Request(
        read_source(source, "the source"),
        os.fsdecode(source) if isinstance(source, os.PathLike) else "source.cu",
        names,
        options,
        compiler,
        typed_variables,
        compute_capability,
        driver_version,
    )
    variables = [os.environ.get(name) for name in _VARIABLES[compiler]]
    key = request.source + ascii((request[1:], variables, __file__, _nvidia_packages())).encode()
    cache = Cache()
    if images := cache.load(key):
        return images

    from gpuiso._images.building import build

    inputs = Inputs()
    inputs.note(__file__)  # Another gpuiso may compile otherwise.
    images = build(request, inputs)
    cache.store(key, inputs, images)
    return images


def check_name(name: object, what: str) -> None:
    """Raise unless a compiler can be asked for this name."""
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}")
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{what} must name a kernel, such as 'scale<float, 3>', not {name!r}")


def _strings(given: Iterable[str], what: str, example: str) -> list[str]:
    items = [None] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
    strings = [str.__str__(item) for item in items if isinstance(item, str)]
    if len(strings) != len(items):
        raise TypeError(f"{what} must be a list of strings such as {example}, not {given!r}")
    return strings


@functools.cache
def _nvidia_packages() -> list[str]:
    """Each with its version: they hold compilers and headers, and come before a toolkit."""
    return [
        os.path.join(folder, name)
        for folder in sys.path
        if os.path.isdir(os.path.join(folder, "nvidia"))
        for name in sorted(os.listdir(folder or "."))
        if name.startswith(("nvidia_", "cuda_")) and name.endswith(".dist-info")
    ]
