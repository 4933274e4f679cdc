"""Reads the declarations of registers, parameters and variables."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpuiso._base.sizes import MAX_SIZE
from gpuiso._ptx.parser import NAME, read_integer

_OPTIONS = r"""(?: \s* \.(?:visible|weak|extern|common) \b | \s* \.align \s+ \w+
    | \s* \.attribute \s* \( (?: [^();] | \( [^();]* \) )* \) )*"""
_DECLARATION = rf"""(?x) {_OPTIONS} \s* \. (?P<space> reg|param|local|shared|const|global ) \b
    {_OPTIONS} (?: \s* \.v (?P<lanes>[248]) )?
    \s* \. (?: [bfsu] (?P<bits>8|16|32|64|128) (?P<pair>x2)? | pred )
    (?: \s* \.ptr (?: \s* \.(?:global|const|local|shared) )? )? (?: \s* \.align \s+ \w+ )?
    \s* (?! [\w$%]+ \s* , \s* \[ ) (?P<variables> [\w$%] [^;]* )"""
_EXTENT = r"[\[<]\s*(\w*)"


class Declared(NamedTuple):
    """One name of a declaration."""

    name: str
    space: str
    bits: int  # Of one element; 1 for a predicate.
    lanes: int
    length: int  # An array's items, or a family's names. 0 where the launch decides.
    is_family: bool  # As `%r<9>` is.
    alignment: int
    initializer: str  # It may run on into the declaration's later names.

    @property
    def size(self) -> int:
        """In bytes."""
        return self.length * self.lanes * self.bits // 8


def read_declaration(code: str, start: int, end: int) -> tuple[list[Declared], int]:
    """Give the names that are declared at `start`, if any, and where that ends."""
    found = re.compile(_DECLARATION).match(code, start, end)
    if found is None:
        return [], start
    bits = int(found["bits"] or 1) * (2 if found["pair"] else 1)
    lanes = int(found["lanes"] or 1)
    # After .ptr, an alignment is that of the memory pointed to.
    own = code[start : found.start("variables")].partition(".ptr")[0]
    stated = re.findall(r"\.align\s+(\w+)", own)
    alignment = min(map(integer_or_zero, stated), default=bits * lanes // 8)
    declared: list[Declared] = []
    for variable in _outline(found["variables"]).split(","):
        declarator, equals, items = variable.partition("=")
        count = 1
        for extent in re.findall(_EXTENT, declarator):
            extent = integer_or_zero(extent) or (items.count("#") + 1 if equals else 0)
            count = min(count * extent, MAX_SIZE)
        name = re.match(rf"\s*({NAME})", declarator)
        declared.append(
            Declared(
                name[1] if name else "",
                found["space"],
                bits,
                lanes,
                count,
                "<" in declarator,
                alignment,
                found["variables"].partition("=")[2] if equals and not declared else items,
            )
        )
    return declared, found.end()


def _outline(variables: str) -> str:
    """For `a[2], b[] = {1, 2}` that is `a[2], b[] = #`: a mark for each comma between items."""
    if "{" not in variables:
        return variables
    outline, depth = [], 0
    for part in re.split(r"([{}])", variables):
        depth += (part == "{") - (part == "}")
        if depth == 0:
            outline.append(part)
        elif depth == 1:
            outline.append("#" * part.count(","))
    return "".join(outline)


def integer_or_zero(text: str) -> int:
    """Gives 0 for what is no number, which the driver will refuse."""
    try:
        return min(read_integer(text.replace("WARP_SZ", "32")), MAX_SIZE)
    except ValueError:
        return 0
