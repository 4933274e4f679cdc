"""Stops a thread where the device would raise a fault that is not about an address."""

from __future__ import annotations

from gpuiso._base.fencing import Cause
from gpuiso._ptx.fence.program import Call, member_mask
from gpuiso._ptx.fence.strings import text_at
from gpuiso._ptx.fence.writer import Writer, guard_of, negated
from gpuiso._ptx.scopes import Instruction, Symbol

_BARRIERS = 16


def replace_trap(writer: Writer, instruction: Instruction) -> None:
    """Also for a breakpoint."""
    writer.stop(guard_of(instruction), writer.code(writer.place_of(instruction), Cause.TRAP))
    writer.replace(instruction.statement)


def replace_assertion(writer: Writer, call: Call) -> None:
    """The call's arguments give the report its text, and a line if the PTX has none."""
    values = writer.routine.values
    condition, number = call.passed.get((0, 0)), call.passed.get((2, 0))
    text = condition and text_at(values.of(condition.operand))
    given = number and values.of(number.operand, 32)
    line = given.range.low if given and given.is_constant else None
    place = writer.place_of(call.instruction, text, line)
    writer.stop(guard_of(call.instruction), writer.code(place, Cause.ASSERT))
    writer.replace(call.instruction.statement)


def _stop_unless(writer: Writer, instruction: Instruction, holds: str, cause: Cause) -> None:
    code = writer.code(writer.place_of(instruction), cause)
    writer.stop(writer.both(guard_of(instruction), negated(holds)), code)


def require_whole_warp(writer: Writer, instruction: Instruction) -> None:
    """A matrix instruction is undefined once a lane has gone."""
    lanes, present = writer.compute("mov.b32", 32, -1), writer.compute("mov.pred", 1, 1)
    writer.emit(f"vote.sync.ballot.b32 {lanes}, {present}, -1", guard_of(instruction))
    is_whole = writer.compute("setp.eq.u32", 1, lanes, -1)
    _stop_unless(writer, instruction, is_whole, Cause.PART_OF_A_WARP)


def require_known_target(writer: Writer, call: Call) -> None:
    """Of a call through a pointer."""
    is_known = writer.compute("mov.pred", 1, 0)
    for callee in call.callees:
        address = writer.compute("mov.u64", 64, callee.function.name)
        is_known = writer.compute("setp.eq.or.u64", 1, call.target.name, address, is_known)
    _stop_unless(writer, call.instruction, is_known, Cause.BAD_JUMP)


def require_sound_operands(writer: Writer, instruction: Instruction) -> None:
    """Of a jump through a table, a barrier, or an instruction with a member mask."""
    compute, values, operands = writer.compute, writer.routine.values, instruction.operands
    if (mask := member_mask(instruction)) is not None:
        if values.of(mask, 32).range[:2] != (-1, -1):
            own = compute("mov.u32", 32, "%lanemask_eq")
            member = compute("and.b32", 32, instruction.texts[-1], own)
            is_member = compute("setp.ne.u32", 1, member, 0)
            _stop_unless(writer, instruction, is_member, Cause.NOT_IN_MASK)
    elif instruction.name in ("brx", "bar", "barrier") and operands:
        position, count, cause = int("red" in instruction.qualifiers), _BARRIERS, Cause.TRAP
        if instruction.name == "brx" and isinstance(operands[-1], Symbol):
            count, cause = len(operands[-1].labels), Cause.BAD_JUMP
        position = min(position, len(operands) - 1)
        number = values.of(operands[position], 32)
        if number.root or not 0 <= number.range.low <= number.range.high < count:
            fits = compute("setp.lt.u32", 1, instruction.texts[position], count)
            _stop_unless(writer, instruction, fits, cause)
