"""Finds addresses of the form `argument + index * stride + constant`, with an index of 32 bits.

One comparison of that index checks them, where the address itself would take four instructions.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuiso._base.fencing import Limit
from gpuiso._ptx.fence.values import Argument
from gpuiso._ptx.fence.writer import Writer
from gpuiso._ptx.scopes import Instruction, Operand, Symbol

_SMALL = 1 << 30
# Where the address stands among the operands of an instruction that adds to it.
_ADDENDS = {
    **dict.fromkeys(
        ["mov.u32", "mov.b32", "mov.u64", "mov.b64", "cvt.u32.u64", "cvt.u64.u32"], (1,)
    ),
    **dict.fromkeys(["add.s32", "add.s64", "add.u64"], (1, 2)),
    **dict.fromkeys(["mad.lo.s32", "mad.wide.s32", "mad.wide.u32"], (3,)),
}


class Linear(NamedTuple):
    """Exactly a 64-bit register's value, less its root if it has one."""

    constant: int = 0
    widened_by: Instruction | None = None  # The index is its first source.
    stride: int = 0


class Indexes:
    """For one routine, whose instructions it must be shown in the order of their blocks."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._routine = writer, writer.routine
        self._integers: dict[Operand, Linear] = {}
        self._addresses: dict[Operand, Linear] = {}
        self._distances: dict[Symbol, str] = {}
        self._copies: dict[Instruction, str] = {}

    def note(self, instruction: Instruction) -> None:
        """Only a register with one definition keeps a form wherever it is read."""
        writes, values = instruction.writes, self._routine.values
        for register in writes if writes and writes[0].bits == 64 else ():
            if not self._routine.flow.sole_definition(register):
                continue
            root, _, known, _ = values.of(register)
            if instruction.name == "ld" and isinstance(root, Argument) and known[:2] == (0, 0):
                self._addresses[register] = Linear()
            elif len(writes) == 1 and all(
                isinstance(each, Symbol | int) for each in instruction.operands
            ):
                forms = self._addresses if isinstance(root, Argument) else self._integers
                if form := self._form(instruction, forms):
                    forms[register] = form

    def _form(self, instruction: Instruction, known: dict[Operand, Linear]) -> Linear | None:
        opcode, operands = instruction.opcode, instruction.operands[1:]
        is_address = known is self._addresses
        if not operands or not isinstance(operands[0], Symbol):
            return None
        first, factor = operands[0], operands[1] if len(operands) > 1 else None
        if opcode in ("mov.u64", "mov.b64", "cvta.to.global.u64", "cvta.global.u64"):
            return known.get(first)
        if opcode in ("add.s64", "add.u64") and factor is not None:
            a, b = (first, factor) if first in known else (factor, first)
            return _sum(known.get(a), Linear(b) if isinstance(b, int) else self._integers.get(b))
        if opcode in ("cvt.s64.s32", "cvt.u64.u32") and not is_address:
            return Linear(0, instruction, 1)
        if not (isinstance(factor, int) and 0 < factor < _SMALL):
            return None
        if opcode in ("mad.wide.s32", "mad.wide.u32") and len(operands) == 3:
            return _sum(known.get(operands[2]), Linear(0, instruction, factor))
        if opcode in ("mul.wide.s32", "mul.wide.u32") and not is_address:
            return Linear(0, instruction, factor)
        if (opcode == "mul.lo.s64" or (opcode == "shl.b64" and factor < 30)) and not is_address:
            scale, form = 1 << factor if opcode == "shl.b64" else factor, known.get(first)
            return form and _sum(
                Linear(), form._replace(constant=form.constant * scale, stride=form.stride * scale)
            )
        return None

    def of(self, base: Symbol, offset: int, limit: Limit) -> tuple[int | str, int, Limit] | None:
        """Gives what to compare, its width, and the limit; `limit` is the one for a distance."""
        writer, form = self._writer, self._addresses.get(base)
        if form is None or abs(offset := offset + form.constant) >= _SMALL:
            return None
        if form.widened_by is None:
            return (offset, 32, limit._replace(most=1 << 31)) if offset >= 0 else None
        steps, rest = divmod(offset, form.stride)
        limit = limit._replace(stride=form.stride, span=rest + limit.span)
        index, source = self._copy(form.widened_by), form.widened_by.operands[1]
        if (
            form.widened_by.qualifiers[-1] == "s32"
            or self._routine.values.of(source, 32).range.low >= 0
        ):
            # With this cap, whatever is negative or has wrapped is also too large.
            return writer.add(index, steps, 32), 32, limit._replace(most=(1 << 31) + min(steps, 0))
        return writer.add(writer.compute("cvt.u64.u32", 64, index), steps, 64), 64, limit

    def distance(self, address: Symbol) -> str | None:
        """The low half of its distance from its variable, summed beside the address itself."""
        chain: list[tuple[Symbol, Instruction, int]] = []
        while address not in self._distances:
            instruction = self._routine.flow.sole_definition(address)
            position = self._rooted_source(instruction) if instruction else None
            if instruction is None or position is None:
                return None
            chain.append((address, instruction, position))
            source = instruction.operands[position]
            assert isinstance(source, Symbol)
            address = source
            if not source.bits:
                self._distances[source] = "0"
        distance = self._distances[address]
        for register, instruction, position in reversed(chain):
            with self._writer.collecting_in([]):
                distance = self._add_rest(distance, instruction, position)
                self._writer.place(instruction.statement.start)
            self._distances[register] = distance
        return distance

    def _add_rest(self, distance: str, instruction: Instruction, position: int) -> str:
        compute, rest = self._writer.compute, []
        for other, operand in enumerate(instruction.operands):
            if other not in (0, position):
                is_wide = isinstance(operand, Symbol) and operand.bits == 64
                low = operand % (1 << 32) if isinstance(operand, int) else operand
                rest.append(compute("cvt.u32.u64", 32, operand) if is_wide else low)
        if not rest:
            return distance
        return compute("add.s32" if len(rest) == 1 else "mad.lo.s32", 32, *rest, distance)

    def _rooted_source(self, instruction: Instruction) -> int | None:
        """The operand that the others are added to."""
        values, (target, *sources) = self._routine.values, instruction.operands
        if not (isinstance(target, Symbol) and all(isinstance(e, Symbol | int) for e in sources)):
            return None
        root = values.of(target, target.bits).root
        for position in _ADDENDS.get(instruction.opcode, ()):
            operand = sources[position - 1] if position <= len(sources) else None
            if isinstance(operand, Symbol) and values.of(operand, operand.bits or 64).root is root:
                return position
        return None

    def _copy(self, widening: Instruction) -> str:
        """The index may have changed by the time of the access."""
        if widening not in self._copies:
            writer, source = self._writer, widening.operands[1]
            assert isinstance(source, Symbol)
            opcode = "mov.b32" if source.bits == 32 else "cvt.u32.u64"
            with writer.collecting_in([]):
                self._copies[widening] = writer.compute(opcode, 32, source)
                writer.place(widening.statement.start)
        return self._copies[widening]


def _sum(a: Linear | None, b: Linear | None) -> Linear | None:
    if a is None or b is None or (a.widened_by and b.widened_by):
        return None
    total = Linear(a.constant + b.constant, a.widened_by or b.widened_by, a.stride + b.stride)
    return total if abs(total.constant) < _SMALL > total.stride else None
