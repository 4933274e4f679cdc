"""A PTX module's variables and the memory that it takes, read in linear time."""

from __future__ import annotations

import re

from gpuiso._ptx.declarations import integer_or_zero, read_declaration
from gpuiso._ptx.parser import Module

_GRANULE = 256
_INSTRUCTION_BYTES = 16  # of machine code, on every GPU since Volta

# Searching spares splitting the bodies. Only cvta and a load start as a declaration does.
_MAY_DECLARE = r"cvta(?:\s*\.to)?\s*\.(?:global|const)|(\.(?:global|const))\b"
_AS_COMPILERS_DECLARE = r"\n(?:\.visible |\.weak )?\.(?:global|const) [^\n;=\[]* ([\w$]+) ?[;=\[]"


def variable_names(module: Module) -> list[str]:
    """List the variables that a compiler put in PTX."""
    return re.findall(_AS_COMPILERS_DECLARE, module.code)


def footprint(module: Module) -> int:
    """Give the size of the variables, plus an estimate for the code."""
    code, done = module.code, 0
    total = _INSTRUCTION_BYTES * code.count(";")
    for alignment in map(integer_or_zero, re.findall(r"\.align\s+(\w+)", code)):
        total += alignment if alignment > _GRANULE else 0
    for found in re.finditer(_MAY_DECLARE, code):
        if found[1] and found.start() >= done:
            variables, done = read_declaration(code, found.start(), len(code))
            total += sum(-(-max(each.size, 1) // _GRANULE) * _GRANULE for each in variables)
    return total
