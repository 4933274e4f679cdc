"""The functions of PTX without comments, and what its kernels can reach through their calls."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise

NAME = r"[A-Za-z_$%][\w$]*"
_FUNCTION = r"\.(entry|func)\b"


def functions(code: str) -> Iterator[tuple[str, str]]:
    """Give "entry" or "func", and the text that follows it."""
    # Functions do not nest, so each runs up to the next: no need to trust the braces.
    for function, following in pairwise(chain(re.finditer(_FUNCTION, code), [None])):
        if function:
            yield function[1], code[function.end() : following.start() if following else None]


class _CallGraph:
    """Which functions name which others."""

    def __init__(self, code: str) -> None:
        self._bodies, self._kernels = {}, set()
        for kind, text in functions(code):
            if header := re.match(rf"\s*(?:\([^()]*\)\s*)?({NAME})(?![\w$])[^;{{]*\{{", text):
                self._bodies[header[1]] = _up_to_closing_brace(text[header.end() :])
                if kind == "entry":
                    self._kernels.add(header[1])
        self._callers = defaultdict(list)
        for name, body in self._bodies.items():
            for callee in self._bodies.keys() & re.findall(NAME, body):
                self._callers[callee].append(name)
        self._indirect = [name for name, body in self._bodies.items() if ".callprototype" in body]

    def reaching(self, instruction: str, *, by_pointer: bool = True) -> set[str]:
        """Name the functions that have an instruction, or may call one that has."""
        waiting = [name for name, body in self._bodies.items() if re.search(instruction, body)]
        if by_pointer and not self._kernels.issuperset(waiting):
            waiting += self._indirect
        reached = set()
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += self._callers[name]
        return reached


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return text


def grid_behaviour(code: str) -> tuple[set[str], set[str]]:
    """Name the functions that sync their grid, and those that wait for the previous one."""
    if "%envreg" not in code and "griddepcontrol" not in code:
        return set(), set()
    reaching = _CallGraph(code).reaching
    # grid.sync() finds the driver's barrier through %envreg, and counts in it up to the sign bit.
    syncing = reaching(r"%envreg[12]\b") & reaching(r"\batom\.") & reaching(r"-214748364[78]\b")
    return syncing, reaching(r"\bgriddepcontrol\s*\.wait\b", by_pointer=False)
