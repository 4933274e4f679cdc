"""Turns what a user calls an image into bytes that are safe to give the driver."""

from __future__ import annotations

import re

from gpuiso._base.files import Source, read_source, refusal
from gpuiso._base.params import Entry
from gpuiso._images.binaries import ELF_MAGIC, FATBIN_MAGIC, fatbin_members, read_cubin
from gpuiso._images.contents import Image
from gpuiso._images.text import decode, refuse_nul
from gpuiso._ptx import signatures
from gpuiso._ptx.footprint import footprint, variable_names
from gpuiso._ptx.parser import Module

_CUDA_SOURCE = r"\b__(?:global|device|constant)__\b|#[ \t]*include\b"


def read_image(image: Source) -> Image:
    """Read and check PTX, a cubin or a fatbin, given as text, as bytes or by its path."""
    if isinstance(image, str) and image.startswith(("\x7fELF", "P\xedU\xba", "P\ufffdU\ufffd")):
        raise ValueError("the image is a binary that was read as text; pass its bytes or its Path")
    data = read_source(image, "the image")
    if not data:
        raise refusal("the image is empty")
    start = data[: len(ELF_MAGIC)]  # Fewer bytes, where even the magic is cut short.
    if ELF_MAGIC.startswith(start):
        entries, variables, needed = read_cubin(data)
        return Image(data, "cubin", len(data), entries, True, needed, dict.fromkeys(variables), {})
    if FATBIN_MAGIC.startswith(start):
        return _read_fatbin(data)
    return _read_ptx(data)


def _read_ptx(data: bytes) -> Image:
    text = _to_ascii(data)
    module = Module(text)
    if module.version is None:
        if re.search(_CUDA_SOURCE, module.code):
            raise ValueError(
                "the image is CUDA C++ source, not PTX; pass it to tenant.compile(source, entry), "
                "or compile it with nvcc -ptx"
            )
        if not module.code.strip():
            raise refusal("the image is empty: it holds only blanks and comments")
        raise refusal(
            "the image is not PTX, which starts with a .version directive, nor a cubin or a "
            f"fatbin; it starts with {data[:32]!r}"
        )
    refuse_nul(text, "the PTX")
    entries, variables, needed = _read_code(module)
    ptx = text.encode() + b"\0"
    return Image(ptx, "ptx", len(data), entries, True, needed, dict.fromkeys(variables), {})


def _read_code(module: Module) -> tuple[dict[str, Entry], list[str], int]:
    return signatures.read_entries(module), variable_names(module), footprint(module)


def _to_ascii(ptx: bytes) -> str:
    """The driver's compiler refuses any other character, even in a comment."""
    text = decode(ptx).replace("\xa0", " ").replace("\ufeff", "")
    return text.encode("ascii", "replace").decode()


def _read_fatbin(data: bytes) -> Image:
    entries: dict[str, Entry] = {}
    variables: list[str] = []
    complete, largest = True, 0  # The driver loads only one member.
    for kind, member in fatbin_members(data):
        if kind == "cubin":
            found, named, needed = read_cubin(member)
        elif kind == "ptx":
            found, named, needed = _read_code(Module(_to_ascii(member)))
        else:
            found, named, needed, complete = {}, [], len(member), False
        variables += named
        largest = max(largest, needed)
        for name, entry in found.items():
            entries[name] = _common_ground(entries[name], entry) if name in entries else entry
    return Image(
        data, "fatbin", len(data), entries, complete, largest, dict.fromkeys(variables), {}
    )


def _common_ground(first: Entry, second: Entry) -> Entry:
    """The driver picks the member, so only launch bounds that hold for both can be enforced."""
    limits = first.max_threads, second.max_threads
    return Entry(
        second.params if first.params is None else first.params,
        first.required_block if first.required_block == second.required_block else None,
        max(limits[0], limits[1]) if limits[0] and limits[1] else None,
        first.syncs_grid or second.syncs_grid,
        first.awaits_previous_grid or second.awaits_previous_grid,
    )
