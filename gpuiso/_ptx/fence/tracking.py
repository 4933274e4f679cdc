"""Decides which registers need bounds beside them, and where each gets them from.

That is for addresses whose root is known only at run time. The need spreads back from an access,
through copies and sums, and across calls, to a known root or to where the pointer was loaded.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from gpuiso._ptx.fence.allowlist import space_of
from gpuiso._ptx.fence.library import RESERVATION_TAG, Tag, tag_of
from gpuiso._ptx.fence.program import Passed, Program, Routine, Slot
from gpuiso._ptx.fence.values import Argument, Origin, Root, Strength, Value, lane_of, slot_of
from gpuiso._ptx.scopes import Instruction, Operand, Symbol, base_of


class Copied(NamedTuple):
    """From the first of these operands that has any. With none, the pointer is null."""

    operands: list[Operand]


class Rooted(NamedTuple):
    """From a root that is known."""

    root: Argument | Symbol


class Selected(NamedTuple):
    """As selp, min or max chooses."""

    operands: list[Operand]


class Received(NamedTuple):
    """From the caller, with a parameter."""

    slot: Slot


class Returned(NamedTuple):
    """From a function, with its result."""

    callee: Routine
    offset: int


class Resolved(NamedTuple):
    """By a search. A pointer from afar is most likely in the tenant's reservation."""

    from_afar: bool


Source: TypeAlias = Rooted | Copied | Selected | Received | Returned | Resolved
Node: TypeAlias = tuple[Routine, Symbol | Slot | int]  # A register, a parameter or a result.


class Needs:
    """Those of one routine."""

    def __init__(self) -> None:
        self.sources: dict[tuple[Instruction, Symbol], Source] = {}
        self.registers: dict[Symbol, bool] = {}  # Whether it is surely used as a global address.
        self.received: dict[Slot, int] = {}  # The number of each one's slot in the context.
        self.returned: dict[int, int] = {}
        self.untraced: Instruction | None = None  # One that only a reservation can bound.


def is_traced(value: Value) -> bool:
    """Whether it has bounds without a search. A constant's are empty."""
    return value.root is not None or value.is_constant


class Tracking:
    """The needs of every routine."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._feeds: defaultdict[Node, list[Node]] = defaultdict(list)
        self._tags: defaultdict[Node, int] = defaultdict(int)
        self.needs: defaultdict[Routine, Needs] = defaultdict(Needs)
        self._waiting: list[tuple[Routine, Operand | None, bool]] = []
        self._spread: dict[tuple[Routine, Slot | int], bool] = {}
        self._can_receive: dict[tuple[Routine, Slot], bool] = {}
        for routine in program.routines:
            for access in (each for found in routine.accesses.values() for each in found):
                base, is_global = access.address.base, access.space in (None, "global")
                if base and base.bits:
                    if is_global and not is_traced(routine.values.of(base, base.bits)):
                        self._note_untraced(routine, access.instruction)
                    self._waiting.append((routine, base, is_global))
        while self._waiting:
            self._track(*self._waiting.pop())
        changed = list(self._tags)
        while changed:
            tags = self._tags[node := changed.pop()]
            for fed in self._feeds[node]:
                if tags & ~self._tags[fed]:
                    self._tags[fed] |= tags
                    changed.append(fed)

    def possible_tags(self, routine: Routine, operand: Operand | None) -> int:
        """The bits that a traced operand's tag may have, when its bounds are not empty."""
        operand = base_of(operand)
        if not isinstance(operand, Symbol):
            return 0
        root = routine.values.of(operand, operand.bits or 64).root
        return (
            self._tags[routine, operand] if root is Root.TRACKED else self._of_root(routine, root)
        )

    def _of_root(self, routine: Routine, root: Origin) -> int:
        if not isinstance(root, Argument | Symbol):
            return 0
        may_be_read_only = isinstance(root, Argument) or root in self._program.formats
        return tag_of(routine.values.space_of_root(root)) | Tag.READ_ONLY * may_be_read_only

    def _follow(self, routine: Routine, operand: Operand | None, surely: bool, fed: Node) -> None:
        operand = base_of(operand)
        if isinstance(operand, Symbol):
            self._waiting.append((routine, operand, surely))
            self._feeds[routine, operand].append(fed)
            self._tags[fed] |= self.possible_tags(routine, operand)

    def _note_untraced(self, routine: Routine, instruction: Instruction) -> None:
        self.needs[routine].untraced = self.needs[routine].untraced or instruction

    def _track(self, routine: Routine, register: Operand | None, surely: bool) -> None:
        register = base_of(register)
        needs = self.needs[routine]
        if not (isinstance(register, Symbol) and register.bits):
            return
        if routine.values.of(register, register.bits).root is not Root.TRACKED:
            return
        if register in needs.registers and needs.registers[register] >= surely:
            return
        needs.registers[register] = surely
        for instruction in routine.flow.definitions[register]:
            source = needs.sources[instruction, register] = self._source(
                routine, instruction, register
            )
            onward = surely and not (
                instruction.name == "cvta" and space_of(instruction) != "global"
            )
            self._spread_to(source, routine, register, onward)
            if isinstance(source, Resolved) and source.from_afar and onward:
                self._note_untraced(routine, instruction)

    def _spread_to(self, source: Source, routine: Routine, register: Symbol, surely: bool) -> None:
        node, needs = (routine, register), self.needs[routine]
        if isinstance(source, Rooted):
            self._tags[node] |= self._of_root(routine, source.root)
        elif isinstance(source, Resolved):
            is_reserved = source.from_afar and self._program.trusts_reservation(routine)
            self._tags[node] |= RESERVATION_TAG if is_reserved else -1
        elif isinstance(source, Copied | Selected):
            surely &= isinstance(source, Selected) or len(source.operands) == 1
            for operand in source.operands:
                self._follow(routine, operand, surely, node)
        elif isinstance(source, Received):
            self._feeds[routine, source.slot].append(node)
            needs.received.setdefault(source.slot, len(needs.received))
            for call in routine.callers if self._is_new(routine, source.slot, surely) else ():
                operand = call.passed[source.slot].operand
                self._follow(call.caller, operand, surely, (routine, source.slot))
        else:
            self._feeds[source].append(node)
            returned = self.needs[source.callee].returned
            returned.setdefault(source.offset, len(returned))
            stores = source.callee.returned[source.offset]
            for passed in stores if self._is_new(*source, surely) else ():
                self._follow(source.callee, passed.operand, surely, source)

    def _is_new(self, routine: Routine, slot: Slot | int, surely: bool) -> bool:
        if self._spread.get((routine, slot), -1) >= surely:
            return False
        self._spread[routine, slot] = surely
        return True

    def _source(self, routine: Routine, instruction: Instruction, register: Symbol) -> Source:
        values, name, width = routine.values, instruction.name, register.bits
        result = values.result(instruction, register)
        if result.root is None:
            return Copied([]) if result.is_constant else Resolved(width == 64)
        if isinstance(result.root, Argument | Symbol):
            return Rooted(result.root)
        if name in ("ld", "ldu", "atom"):
            return self._loaded(routine, instruction, register)
        operands = instruction.operands[1:]
        operands = {"mad": operands[-1:], "sub": operands[:1]}.get(name, operands[:2])
        given = [
            values.of(each, each.bits or width if isinstance(each, Symbol) else width)
            for each in operands
        ]
        if name == "selp" and len(instruction.operands) == 4:
            return Selected(operands) if all(map(is_traced, given)) else Resolved(width == 64)
        if name in ("min", "max") and len(given) == 2 and all(value.root for value in given):
            return Selected(operands)
        ranked = sorted(zip(given, operands, strict=True), key=lambda pair: -pair[0].strength)
        least = (
            Strength.ADDRESS if ranked[0][0].strength is Strength.ADDRESS else Strength.DIFFERENCE
        )
        rooted = [operand for value, operand in ranked if value.root and value.strength >= least]
        return Copied(rooted) if rooted else Resolved(space_of(instruction) == "global")

    def _loaded(self, routine: Routine, instruction: Instruction, register: Symbol) -> Source:
        if slot := slot_of(instruction, lane_of(instruction, register)):
            symbol, offset = slot
            if symbol in routine.body.params and not routine.function.is_kernel:
                place = routine.body.params.index(symbol), offset
                return Received(place) if self._receives(routine, place) else Resolved(False)
            call = routine.call_with_result.get(symbol)
            if call and call.callees and call.target.space != "reg" and not call.instruction.guard:
                stores = call.callees[0].returned.get(offset, [])
                if stores and all(_has_bounds(call.callees[0], each) for each in stores):
                    return Returned(call.callees[0], offset)
            return Resolved(False)
        base = routine.accesses[instruction][0].address.base
        root, space = routine.values.of(base).root, space_of(instruction)
        if isinstance(root, Symbol) and root.declared:  # Its initializer may point to variables.
            return Resolved(root.space in ("global", "const") and not root.declared.initializer)
        return Resolved(isinstance(root, Argument) or space in ("global", "const"))

    def _receives(self, routine: Routine, slot: Slot) -> bool:
        if (routine, slot) not in self._can_receive:
            self._can_receive[routine, slot] = not routine.is_called_by_pointer and all(
                slot in call.passed and _has_bounds(call.caller, call.passed[slot])
                for call in routine.callers
            )
        return self._can_receive[routine, slot]


def _has_bounds(routine: Routine, passed: Passed) -> bool:
    return passed.is_wide and is_traced(routine.values.of(passed.operand))
