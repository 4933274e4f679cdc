"""Checks the layout of cubins and fatbins, and lists their kernels.

The driver is given an image without its length, and trusts the sizes and offsets inside it. So
each of those is compared with the true length here.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpuiso._base.files import refusal
from gpuiso._base.params import Entry
from gpuiso.errors import CompileError

ELF_MAGIC = b"\x7fELF"
FATBIN_MAGIC = b"\x50\xed\x55\xba"

_ELF_HEADER = struct.Struct("<4sBB10xHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQ8xQQII16x")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL = struct.Struct("<IBBH16x")
_EM_CUDA = 190
_SHT_SYMTAB = 2
_SHT_CUDA_INFO = 0x70000000
_SHF_ALLOC = 2
_SHN_XINDEX = 0xFFFF
_STT_FUNC = 2
_STT_VARIABLES = (1, 13)  # The second is that of relocatable code.
_STO_CUDA_ENTRY = 0x10
# Null, NOBITS, and the global, local, shared and reserved shared memory of relocatable code.
_SECTIONS_WITHOUT_BYTES = (0, 8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)
# Memory on the chip, and second descriptions of other sections.
_SECTIONS_NOT_LOADED = (b".nv.shared", b".nv.merc")

_ATTRIBUTE = struct.Struct("<BBH")
_BLOCK = struct.Struct("<III")
_FORMAT_SIZED = 4
_MAX_THREADS = 0x05
_REQUIRED_BLOCK = 0x10

_FATBIN_HEADER = struct.Struct("<6xHQ")
_MEMBER_HEADER = struct.Struct("<H2xIQI12xIIQ16x")
_MEMBER_KINDS = {1: "ptx", 2: "cubin"}
_COMPRESSED = 0xF000


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int


class _Region:
    """Bytes that refuse to be read beyond their end."""

    def __init__(self, data: bytes, kind: str) -> None:
        self.data = data
        self.kind = kind

    def require(self, offset: int, size: int, part: str) -> None:
        if size and offset + size > len(self.data):
            raise refusal(
                f"the {self.kind} is truncated or damaged: its {part} ends at byte "
                f"{offset + size}, but there are only {len(self.data)} bytes"
            )

    def read(self, offset: int, size: int, part: str) -> bytes:
        self.require(offset, size, part)
        return self.data[offset : offset + size]

    def damaged(self, how: str) -> CompileError:
        return refusal(f"the {self.kind} is damaged: {how}")


def read_cubin(data: bytes) -> tuple[dict[str, Entry], list[str], int]:
    """Check a cubin, and give its kernels, its variables, and the size of all that is loaded."""
    cubin = _Region(data, "cubin")
    sections, section_names = _read_sections(cubin)
    symbols = next((section for section in sections if section.type == _SHT_SYMTAB), None)
    if symbols is None or symbols.size % _SYMBOL.size:
        raise cubin.damaged("it has no valid symbol table")
    table = cubin.read(symbols.offset, symbols.size, "symbol table")
    names = _read_strings(cubin, sections, symbols.link)
    attributes = [section for section in sections if section.type == _SHT_CUDA_INFO]
    # Sections that overlap could make the time to read them quadratic.
    unread = len(data) - sum(section.size for section in attributes)
    if unread < 0:
        raise cubin.damaged("its sections overlap")
    by_code_section = {
        section.info: _read_attributes(cubin.read(section.offset, section.size, "kernel info"))
        for section in attributes
    }
    entries, variables = {}, []
    for start, info, other, code_section in _SYMBOL.iter_unpack(table):
        if start >= len(names):
            raise cubin.damaged("a symbol's name is outside the string table")
        is_kernel = info & 0xF == _STT_FUNC and other & _STO_CUDA_ENTRY
        if code_section and (is_kernel or info & 0xF in _STT_VARIABLES):
            name = names[start : names.index(0, start)].decode(errors="replace")
            if (unread := unread - len(name)) < 0:
                raise cubin.damaged("its symbols' names overlap")
            if is_kernel:
                entries[name] = by_code_section.get(code_section, Entry())
            else:
                variables.append(name)
    footprint = sum(
        section.size
        for section in sections
        if section.flags & _SHF_ALLOC
        and not section_names.startswith(_SECTIONS_NOT_LOADED, section.name)
    )
    return entries, variables, footprint


def fatbin_members(data: bytes) -> Iterator[tuple[str | None, bytes]]:
    """Check a fatbin, and give each member's kind and bytes; None where it is unreadable."""
    fatbin = _Region(data, "fatbin")
    offset, size = _FATBIN_HEADER.unpack(fatbin.read(0, _FATBIN_HEADER.size, "header"))
    if offset < _FATBIN_HEADER.size:
        raise fatbin.damaged("its header is too short")
    if size == 0:
        raise refusal("the fatbin is empty: it holds no code")
    fatbin = _Region(fatbin.read(0, offset + size, "content"), "fatbin")
    while offset < len(fatbin.data):
        header = fatbin.read(offset, _MEMBER_HEADER.size, "member header")
        kind, header_size, size, packed_size, name, name_size, flags = _MEMBER_HEADER.unpack(header)
        if header_size < len(header) or packed_size > size:
            raise fatbin.damaged("a member's sizes contradict each other")
        fatbin.require(offset, header_size, "member header")
        fatbin.require(offset + name, name_size, "member name")
        member = fatbin.read(offset + header_size, size, "member")
        yield None if packed_size or flags & _COMPRESSED else _MEMBER_KINDS.get(kind), member
        offset += header_size + size


def _read_sections(cubin: _Region) -> tuple[list[_Section], bytes]:
    """Give the sections, and the table of their names."""
    header = _ELF_HEADER.unpack(cubin.read(0, _ELF_HEADER.size, "header"))
    magic, word_size, byte_order, _, machine, _, _, segments_at, sections_at = header[:9]
    segment_size, segment_count, section_size, section_count, names_index = header[11:]
    if (magic, word_size, byte_order, machine) != (ELF_MAGIC, 2, 1, _EM_CUDA):
        raise refusal(
            "the image is an ELF file, but not 64-bit CUDA code; a host object or library cannot "
            "be loaded. Compile with nvcc -cubin, -fatbin or -ptx"
        )
    if section_size != _SECTION.size or (segment_count and segment_size != _SEGMENT.size):
        raise cubin.damaged("its header gives wrong sizes for its tables")

    # Numbers too large for the header are kept in the first section.
    first = _Section(*_SECTION.unpack(cubin.read(sections_at, section_size, "section table")))
    table = cubin.read(sections_at, (section_count or first.size) * section_size, "section table")
    sections = [_Section(*fields) for fields in _SECTION.iter_unpack(table)]
    for section in sections:
        if section.type not in _SECTIONS_WITHOUT_BYTES:
            cubin.require(section.offset, section.size, "section")
    table = cubin.read(segments_at, segment_count * segment_size, "segment table")
    for offset, size in _SEGMENT.iter_unpack(table):
        cubin.require(offset, size, "segment")
    names = _read_strings(
        cubin, sections, first.link if names_index == _SHN_XINDEX else names_index
    )
    if any(section.name >= len(names) for section in sections):
        raise cubin.damaged("a section's name is outside the string table")
    return sections, names


def _read_strings(cubin: _Region, sections: list[_Section], index: int) -> bytes:
    if index >= len(sections):
        raise cubin.damaged("a string table is missing")
    strings = cubin.read(sections[index].offset, sections[index].size, "string table")
    if not strings.endswith(b"\0"):
        raise cubin.damaged("a string table has no end")
    return strings


def _read_attributes(records: bytes) -> Entry:
    """Find a kernel's launch bounds among the records of its .nv.info section."""
    blocks: dict[int, tuple[int, int, int]] = {}
    offset = 0
    while offset + _ATTRIBUTE.size <= len(records):
        form, attribute, size = _ATTRIBUTE.unpack_from(records, offset)
        offset += _ATTRIBUTE.size
        if form == _FORMAT_SIZED:
            if size == _BLOCK.size and offset + size <= len(records):
                blocks[attribute] = _BLOCK.unpack_from(records, offset)
            offset += size
    limit = blocks.get(_MAX_THREADS)
    return Entry(None, blocks.get(_REQUIRED_BLOCK), math.prod(limit) if limit else None)
