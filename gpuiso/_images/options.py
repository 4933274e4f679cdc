"""Reads compiler options as people write them for nvcc or NVRTC: one flag to an item, or many."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuiso._base.files import refusal

_SHORT_NAMES = {
    "D": "define-macro",
    "U": "undefine-macro",
    "I": "include-path",
    "isystem": "system-include",
    "include": "pre-include",
    "arch": "gpu-architecture",
    "code": "gpu-code",
    "gencode": "generate-code",
    "rdc": "relocatable-device-code",
    "ccbin": "compiler-bindir",
    "Xcompiler": "compiler-options",
    "Xptxas": "ptxas-options",
    "Xlinker": "linker-options",
    "Xnvlink": "nvlink-options",
    "O": "optimize",
    "optf": "options-file",
    "o": "output-file",
    "l": "library",
    "L": "library-path",
    "m": "machine",
    "t": "threads",
}
# They concern the host program or the files that nvcc writes, and gpuiso wants neither.
_DROPPED_WITH_VALUE = {
    *("output-file", "library", "library-path", "linker-options", "nvlink-options", "Xfatbin"),
    *("optimize", "machine", "threads", "gpu-code", "cudart", "default-stream", "x"),
    *("keep-dir", "MF", "MT"),
}
_DROPPED = _DROPPED_WITH_VALUE | {
    *("c", "compile", "ptx", "cubin", "fatbin", "shared", "g", "debug", "fPIC", "W", "Werror"),
    *("pthread", "fopenmp", "MD", "MMD", "MP", "keep", "v", "res-usage", "resource-usage"),
    "forward-unknown-to-host-compiler",
}
_NVCC_ONLY_WITH_VALUE = {"compiler-options", "compiler-bindir", "Xcudafe", "Xcicc"}
# NVRTC has no host code, and so does without these.
NVCC_ONLY = _NVCC_ONLY_WITH_VALUE | {
    *("expt-relaxed-constexpr", "expt-extended-lambda", "extended-lambda"),
    "allow-unsupported-compiler",
}
_WITH_VALUE = {
    *_SHORT_NAMES.values(),
    *_DROPPED_WITH_VALUE,
    *_NVCC_ONLY_WITH_VALUE,
    *("std", "maxrregcount", "ftz", "prec-sqrt", "prec-div", "fmad", "dopt", "split-compile"),
    *("diag-error", "diag-suppress", "diag-warn"),
}
_KNOWN = _WITH_VALUE | _DROPPED | NVCC_ONLY | {"G", "w", "lineinfo", "use_fast_math", "restrict"}
# Their values are another program's flags.
_PASSING_ON = {
    *("compiler-options", "ptxas-options", "linker-options", "nvlink-options"),
    *("Xcudafe", "Xcicc", "Xfatbin"),
}
_PATHS = ("include-path", "system-include", "pre-include")
_PREPROCESSOR = ("define-macro", "undefine-macro", *_PATHS)

_JOINED = r"-([DUIL]|[Omt](?=\d+$)|l(?!ineinfo|to)|W(?!error))[=\s]*(.*)"
_SEPARATE = r"--?([\w-]+)(?:[=\s]\s*(.*))?"
_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'"""


class Option(NamedTuple):
    """One flag: its long name, its value if it has one, and how to give it to a compiler."""

    name: str
    value: str
    text: str


def read_options(items: Iterable[str], code: str | None) -> list[Option]:
    """Give each flag that can matter to the kernels of `code`.

    The code tells `-DN=a -b` from two flags. Without it, only the paths are sure to be right.
    """
    pieces = deque(piece for item in items for piece in _split(item, code))
    options = []
    while pieces:
        name, value = _parse(piece := pieces.popleft())
        if not name:
            raise refusal(f"the option {piece!r} is not a flag; pass the source as the source")
        if name == "options-file":
            raise refusal(f"the option {piece!r} is not supported; pass the file's text instead")
        may_have_value = name in _WITH_VALUE or name == "Werror" or name not in _KNOWN
        if may_have_value and not value and pieces:
            value = pieces.popleft() if name in _PASSING_ON or pieces[0][0] != "-" else ""
        if name not in _WITH_VALUE:
            flag = re.split(r"[=\s]", piece)[0]
            options.append(Option(name, value, f"{flag}={value}" if value else piece))
        elif value:
            options += _expand(name, value)
        elif name != "optimize":
            raise refusal(f"the option {piece!r} needs a value")
    last = [_option("include-path", each) for each in values_of(options, "system-include")]
    return [each for each in options if each.name not in (*_DROPPED, "system-include")] + last


def _option(name: str, value: str) -> Option:
    dashes = "-" if name.startswith("X") else "--"  # Those have no long name.
    return Option(name, value, f"{dashes}{name}={value}")


def values_of(options: Iterable[Option], name: str) -> list[str]:
    """Give the values of every flag of one name."""
    return [option.value for option in options if option.name == name]


def _parse(piece: str) -> tuple[str, str]:
    flag = re.fullmatch(_JOINED, piece, re.S) or re.fullmatch(_SEPARATE, piece, re.S)
    return (_SHORT_NAMES.get(flag[1], flag[1]), flag[2] or "") if flag else ("", "")


def _cut(text: str, separator: str) -> list[str]:
    """Split at each separator outside quotes and brackets, and leave it with the part after it."""
    starts, depth = [0], 0
    for mark in re.finditer(rf"{_QUOTED}|[(\[{{)\]}}]|(?P<separator>{separator})", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark["separator"] and depth <= 0:
            starts.append(mark.start())
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _split(item: str, code: str | None) -> list[str]:
    item = item.replace("\\\n", " ").strip()
    name, value = _parse(item)
    if not item or (name in _PATHS and os.path.exists(value)):
        return [item] if item else []
    first, *others = _cut(item, r"""\s(?=--?[A-Za-z]|["']-[DI])""")
    pieces = [first]
    for part in others:
        if _continues(pieces[-1], part.strip(), code):
            pieces[-1] += part
        else:
            pieces.append(part)
    return [_unquoted(piece.strip()) for piece in pieces]


def _unquoted(text: str) -> str:
    """Undo a shell's quoting, where C would have no use for it."""
    if re.fullmatch(_QUOTED, text):
        text = text[1:-1]
    return text if re.search(r"""(?<!\\)["']""", text) else text.replace('\\"', '"')


def _continues(piece: str, following: str, code: str | None) -> bool:
    """Tell whether what looks like another flag is part of this one's value."""
    (name, value), (next_name, _) = _parse(piece.strip()), _parse(following)
    if name == "ptxas-options":
        return next_name in ("optimize", "v") or next_name not in _KNOWN
    operand = re.match(r"-(?![IL]\b)(\w+)(?:$|\s*(?:[-+*/%(\[<>&|^?.]|==))", following)
    if name != "define-macro" or "=" not in value or not operand:
        return False
    if code is None:
        return next_name not in _PREPROCESSOR
    if not re.search(rf"\b{operand[1]}\b", code):
        return False
    if next_name in _KNOWN and next_name not in ("library", "x", "threads", "machine", "W"):
        raise refusal(
            f"in the option {f'{piece} {following}'!r}, -{operand[1]} could be a flag or a "
            "subtraction; give each flag an item of its own, or put the value in parentheses"
        )
    return True


def _expand(name: str, value: str) -> Iterator[Option]:
    values = [value := _unquoted(value)]
    if name == "define-macro":  # nvcc's lists; any other comma is part of a value.
        values = _cut(value, r",(?=\w+=(?!=))" if "=" in value else ",")
        values = [part for each in values for part in _names_apart(each.removeprefix(","))]
    elif name in _PREPROCESSOR and not os.path.exists(value):
        values = value.split(",")
    elif name == "compiler-options":  # nvcc's preprocessor is the host compiler's.
        values = []
        for flag in re.split(r"[,\s]+", value):
            inner, inner_value = _parse(flag)
            if inner in _PREPROCESSOR and not inner_value:
                raise refusal(f"give {flag} as an option of its own, not through -Xcompiler")
            if inner in _PREPROCESSOR:
                yield from _expand(inner, inner_value)
            else:
                values.append(flag)
    yield from (_option(name, each) for each in values)


def _names_apart(definition: str) -> list[str]:
    """Split `A,B,C=1`."""
    bare = re.match(r"(?:\w+,)*", definition)
    assert bare
    return [*bare[0].split(",")[:-1], definition[bare.end() :]]


def architecture(options: Iterable[Option], device: int) -> str | None:
    """Give the target that the options choose, or None if they leave it to the device."""
    chosen = None
    for option in options:
        if option.name == "gpu-architecture":
            chosen = None if option.value in ("native", "all", "all-major") else option.value
        # A list of targets, of which one may be the device's own variant.
        special = re.search(rf"arch=compute(_{device}[af])\b", option.value)
        if option.name == "generate-code" and special:
            chosen = f"sm{special[1]}"
    return chosen
