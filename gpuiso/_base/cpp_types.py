"""What a C++ type means for an argument or a variable, as a demangler or a person spells it."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpuiso._base.params import CppType

_VECTOR_ELEMENTS = {
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "longlong": "int64",
    "float": "float32",
    "double": "float64",
}
_ELEMENTS = {
    "bool": "bool",
    "char": "char",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
}
_SMALL_FLOATS = {
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "__nv_fp8_e8m0": "float8_e8m0fnu",
}
_TYPEDEFS = {
    alias: meaning
    for meaning, aliases in {
        "signed char": "int8_t",
        "unsigned char": "uint8_t",
        "short": "int16_t",
        "unsigned short": "uint16_t ushort",
        "int": "int32_t",
        "unsigned int": "uint32_t uint",
        "long": "int64_t ssize_t ptrdiff_t intptr_t",
        "unsigned long": "uint64_t size_t uintptr_t ulong",
        "__half": "half",
        "__half2": "half2",
        "__nv_bfloat16": "nv_bfloat16",
        "__nv_bfloat162": "nv_bfloat162",
        "float2": "cuComplex cuFloatComplex",
        "double2": "cuDoubleComplex",
    }.items()
    for alias in aliases.split()
}
_NOISE = r"""(?x) \b (?: volatile | (?:__)?restrict(?:__)? | __grid_constant__ | struct | enum ) \b
    | \b (?:cuda::)? std:: (?= \w+_t \b )
    | \( (?: (?:un)?signed \s )? (?: char | short ) \) (?= -?\d )"""
_INTEGER_WORDS = r"(?:\b(?:unsigned|signed|char|short|int|long)\b\s*)+"
# Within a template's arguments, these are operators and no brackets.
_BRACKET = r"\)(?:<+|>[>=](?=\())|->|[(<{\[)>}\]]"


class _Items(NamedTuple):
    element: str | None
    lanes: int = 0


def outline(text: str) -> str:
    """Blank out what is within brackets, keeping every other character in its place."""
    parts, depth, in_parentheses, start = [], 0, 0, 0
    for bracket in re.finditer(_BRACKET, text):
        mark = bracket[0][0]
        if mark == "-" or (in_parentheses and mark in "<>"):
            continue
        in_parentheses += (mark == "(") - (mark == ")")
        opens = mark in "(<{["
        depth += 1 if opens else -1
        if opens and depth == 1:
            parts.append(text[start : bracket.start() + 1])
            start = bracket.start() + 1
        elif not opens and depth == 0:
            parts.append("_" * (bracket.start() - start))
            start = bracket.start()
    return "".join(parts) + text[start:]


def split_list(text: str) -> list[str]:
    """Split parameters or template arguments at the commas between them."""
    items, start = [], 0
    for item in outline(text).split(","):
        items.append(text[start : start + len(item)].strip())
        start += len(item) + 1
    return [] if items in ([""], ["void"]) else items


def spelling(text: str) -> str:
    """Give one form to the usual ways of writing the same type or name."""
    text = re.sub(r"\w+", lambda word: _TYPEDEFS.get(word[0], word[0]), re.sub(_NOISE, " ", text))
    text = re.sub(_INTEGER_WORDS, lambda words: _integer_type(words[0].split()) + " ", text)
    text = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", " ".join(text.split()))
    text = re.sub(r" (?=[^\w:]|::)|(?<=[<(\[:]) ", "", text).replace(", ", ",")
    text = re.sub(r"(?<![^<(,])([\w: ]+) const\b", r"const \1", text)
    return text.replace(",", ", ").removeprefix("::")


def _integer_type(words: list[str]) -> str:
    size = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
    if "unsigned" in words:
        return f"unsigned {size}"
    return "signed char" if size == "char" and "signed" in words else size


def parse_type(text: str) -> CppType:
    """Read a type without a name. Of one that is not known here, only the text is kept."""
    text = spelling(text)
    # A pointer to rows points to their items.
    flat = re.sub(r"\([*&]\)(?:\[[^\[\]]*\])+$", "*", text)
    arrays = re.search(r"(?:\[\d+\])+$", flat)
    shape = tuple(map(int, re.findall(r"\d+", arrays[0]))) if arrays else ()
    flat = flat[: arrays.start()] if arrays else flat
    outer = outline(flat)
    if re.search(r"::\*|\)$", outer):  # Functions and members are not in a buffer.
        return CppType(text)
    marks = [mark.start() for mark in re.finditer(r"[*&]+?", outer)]
    if not marks:
        element, lanes = _items(flat)
        return CppType(text, element, lanes, shape=shape)
    target = slice(marks[-2] + 1 if len(marks) > 1 else 0, marks[-1])
    element, lanes = _items(flat[target]) if len(marks) == 1 else _Items("uint64")
    const = re.search(r"\bconst\b", outer[target]) is not None
    return CppType(text, element, lanes, pointer=True, const=const, shape=shape)


def _items(text: str) -> _Items:
    name = re.sub(r"\bconst\b", "", text).strip()
    if name in _ELEMENTS:
        return _Items(_ELEMENTS[name])
    small = re.fullmatch(r"(__half|__nv_bfloat16|__nv_fp8)x?([24]?)(_e\dm\d)?", name)
    if small and (element := _SMALL_FLOATS.get(small[1] + (small[3] or ""))):
        return _Items(element, int(small[2] or 0))
    vector = re.fullmatch(r"(u?)([a-z]+)([1-4])(?:_16a|_32a)?", "uint3" if name == "dim3" else name)
    if vector and vector[2] in _VECTOR_ELEMENTS:
        return _Items(vector[1] + _VECTOR_ELEMENTS[vector[2]], int(vector[3]))
    if pair := re.fullmatch(r"(?:cuda|std|thrust|c10)::(?:\w+::)*complex<(float|double)>", name):
        return _Items(_ELEMENTS[pair[1]], 2)
    return _Items(None)
