"""What a module's kernels can reach through their calls."""

from __future__ import annotations

import re
from collections import defaultdict

from gpuiso._ptx.parser import NAME, Module


class _CallGraph:
    """Which functions name which others."""

    def __init__(self, module: Module) -> None:
        self._bodies = {each.name: each.body for each in module.functions if each.is_defined}
        self._kernels = {each.name for each in module.functions if each.is_kernel}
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


def grid_behaviour(module: Module) -> tuple[set[str], set[str]]:
    """Name the functions that sync their grid, and those that wait for the previous one."""
    if "%envreg" not in module.code and "griddepcontrol" not in module.code:
        return set(), set()
    reaching = _CallGraph(module).reaching
    # grid.sync() finds the driver's barrier through %envreg, and counts in it up to the sign bit.
    syncing = reaching(r"%envreg[12]\b") & reaching(r"\batom\.") & reaching(r"-214748364[78]\b")
    return syncing, reaching(r"\bgriddepcontrol\s*\.wait\b", by_pointer=False)
