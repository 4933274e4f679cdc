"""Finds the accesses that can share one check."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gpuiso._base.fencing import Cause
from gpuiso._ptx.fence.allowlist import WHOLE_WARP, Access
from gpuiso._ptx.fence.flow import Block
from gpuiso._ptx.fence.program import Routine
from gpuiso._ptx.fence.values import Value
from gpuiso._ptx.scopes import Instruction, Symbol

_PLAIN = frozenset(["ld", "st"])


class Verdict(NamedTuple):
    """What a check leaves for its accesses."""

    passed: str | None = None  # A guard, which includes the instruction's own.
    clamped: str | None = None  # Where a load may go without a guard, in the first byte's place.
    is_hopeless: bool = False


class Group:
    """Accesses at fixed distances from each other, which run together."""

    def __init__(self, access: Access, block: Block) -> None:
        self.access, self.block, self.count = access, block, 0
        self.offset = self._last = access.address.offset
        self.verdict: Verdict | None = None

    def add(self, offset: int) -> None:
        """Widens it."""
        self.count += 1
        self.offset, self._last = min(self.offset, offset), max(self._last, offset)

    @property
    def span(self) -> int:
        """From the first byte to the last."""
        return self._last - self.offset + self.access.span

    @property
    def cause(self) -> Cause:
        """Of a fault, if it is out of bounds."""
        return Cause.BAD_STORE if self.access.writes else Cause.BAD_LOAD

    def is_aligned(self, value: Value) -> bool:
        """Whether its distance from the root is, for certain."""
        known, alignment = value.range, self.access.alignment
        if known.low == known.high:
            return (known.low + self.offset) % alignment == 0
        return known.alignment >= alignment and self.offset % alignment == 0

    def covers(self, access: Access) -> bool:
        """Whether its check also vouches for an access of its kind, through the same address."""
        return self.offset <= access.address.offset <= self._last


class Groups:
    """For one routine, whose blocks it must be shown in order."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._of: dict[tuple[Instruction, int], Group] = {}
        self._lasting: dict[object, list[Group]] = {}  # Those whose address never changes.

    def of(self, access: Access) -> Group:
        """The group that it is in."""
        return self._of[access.instruction, access.position]

    def begin(self, block: Block) -> None:
        """Groups a block's accesses. Each line keeps its own, so that a report is exact."""
        groups: dict[object, Group] = {}
        versions: Counter[Symbol | None] = Counter()
        for instruction in block.instructions:
            for access in self._routine.accesses.get(instruction, ()):
                base, guard, group = access.address.base, instruction.guard, None
                if base and base.bits and access.amount is None:
                    is_lasting = not guard and self._routine.flow.sole_definition(base)
                    state = None if is_lasting else (block, versions[base], guard, versions[guard])
                    address = base, state, instruction.negated, *_form(access)
                    key = address, access.writes, line_of(access)
                    group = self._earlier(address, access, block) or groups.get(key)
                    if group is None:
                        group = groups[key] = Group(access, block)
                        self._lasting.setdefault(address, []).append(group)
                group = self._of[instruction, access.position] = group or Group(access, block)
                group.add(access.address.offset)
            for register in instruction.writes:
                versions[register] += 1

    def _earlier(self, address: object, access: Access, block: Block) -> Group | None:
        """A check that has been made already, on every way here."""
        for group in self._lasting.get(address, [])[-4:]:
            is_enough = group.access.writes or not access.writes or self._is_writable(access)
            if not (group.covers(access) and group.block.dominates(block)):
                continue
            if is_enough:
                return group
            if group.block is block and line_of(group.access) == line_of(access):
                group.access = group.access._replace(writes=True)  # As in `y[i] += x`.
                return group
        return None

    def _is_writable(self, access: Access) -> bool:
        return access.space in ("shared", "local")


def line_of(access: Access) -> object:
    """Its file and its line in the source, or None."""
    location = access.instruction.location
    return location and location[:2]


def _form(access: Access) -> tuple[object, ...]:
    instruction = access.instruction
    is_plain = instruction.name in _PLAIN and "v8" not in instruction.qualifiers
    kind = None if is_plain else instruction.opcode
    position = access.position if instruction.name in WHOLE_WARP | {"cp"} else 0
    return (
        kind,
        position,
        access.space,
        access.span,
        access.alignment,
        access.address.offset % access.alignment,
    )
