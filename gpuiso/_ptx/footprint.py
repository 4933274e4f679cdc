"""A PTX module's variables and the memory that it takes, read in linear time."""

from __future__ import annotations

import re

from gpuiso._base.sizes import MAX_SIZE
from gpuiso._ptx.signatures import read_integer

_GRANULE = 256
_INSTRUCTION_BYTES = 16  # of machine code, on every GPU since Volta

# Of the instructions, only cvta and a load start as a declaration does.
_DECLARATION = r"""(?x) cvta (?: \s* \.to )? \s* \. (?:global|const)
    | \. (?:global|const) \b
      (?: \s* \.align \s+ \w+ | \s* \.attribute \s* \( (?: [^();] | \( [^();]* \) )* \) )*
      (?: \s* \.v (?P<lanes>[248]) )?
      \s* \. [bfsu] (?P<bits>8|16|32|64|128) (?P<pair>x2)? \s*
      (?! [\w$%]+ \s* , \s* \[ ) (?P<variables> [\w$%] [^;]* )"""
_EXTENT = r"[\[<]\s*(\w*)"
_AS_COMPILERS_DECLARE = r"\n(?:\.visible |\.weak )?\.(?:global|const) [^\n;=\[]* ([\w$]+) ?[;=\[]"


def variable_names(code: str) -> list[str]:
    """List the variables that a compiler put in PTX."""
    return re.findall(_AS_COMPILERS_DECLARE, code)


def footprint(code: str) -> int:
    """Give the size of the variables in PTX without comments, plus an estimate for the code."""
    total = _INSTRUCTION_BYTES * code.count(";")
    for alignment in map(_integer, re.findall(r"\.align\s+(\w+)", code)):
        total += alignment if alignment > _GRANULE else 0
    for declaration in re.finditer(_DECLARATION, code):
        if declaration["variables"]:
            lanes = int(declaration["lanes"] or 1) * (2 if declaration["pair"] else 1)
            for count in _item_counts(declaration["variables"]):
                nbytes = count * lanes * int(declaration["bits"]) // 8
                total += -(-nbytes // _GRANULE) * _GRANULE
    return total


def _item_counts(variables: str) -> list[int]:
    """For `a[2][3], b[] = {1, 2}` that is 6 and 2."""
    outline, depth = [], 0
    for part in re.split(r"([{}])", variables):
        depth += (part == "{") - (part == "}")
        if depth == 0:
            outline.append(part)
        elif depth == 1:
            outline.append("#" * part.count(","))
    counts = []
    for variable in "".join(outline).split(","):
        count, initialised = 1, variable.count("#") + 1
        for extent in re.findall(_EXTENT, variable.partition("=")[0]):
            count = min(count * (_integer(extent) or initialised), MAX_SIZE)
        counts.append(count)
    return counts


def _integer(text: str) -> int:
    """Gives 0 for what is no number, which the driver will refuse."""
    try:
        return min(read_integer(text.replace("WARP_SZ", "32")), MAX_SIZE)
    except ValueError:
        return 0
