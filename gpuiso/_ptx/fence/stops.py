"""Writes what ends a thread early: polls in loops, traps, and the report on its way out."""

from __future__ import annotations

from gpuiso._base import fencing
from gpuiso._base.fencing import PLACE_SHIFT, Cause
from gpuiso._ptx.fence import library
from gpuiso._ptx.fence.allowlist import space_of
from gpuiso._ptx.fence.flow import ENDINGS, Block
from gpuiso._ptx.fence.program import Call, member_mask
from gpuiso._ptx.fence.writer import CODE, STOP, Writer, guard_of, negated
from gpuiso._ptx.scopes import Instruction, Symbol

# A thread reads its mailbox about once in this many instructions, since that crosses the bus.
_INSTRUCTIONS_BETWEEN_POLLS = 1 << 16
_LIGHTEST_LOOP, _HEAVIEST_LOOP, _SLEEPING_LOOP = 8, 1024, 256
_BARRIERS = 16


class Stops:
    """For one routine."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._routine = writer, writer.routine
        self._fuel: str | None = None
        self._sleeps = "nanosleep" in self._routine.function.body

    @property
    def polls(self) -> bool:
        """Whether it has a loop."""
        return self._fuel is not None

    def skip_if_cancelled(self) -> None:
        """A kernel reads a word on the device at once, but waits for it only when it must."""
        writer = self._writer
        former = writer.swap(writer.prologue)
        word = writer.compute("ld.global.ca.u32", 32, f"[{writer.setting(fencing.CANCEL_WORD)}]")
        position = self._before_first_effect()
        if position is not None:
            writer.swap(former)
        writer.emit("exit", writer.compute("setp.ne.u32", 1, word, 0))
        if position is None:
            writer.swap(former)
        else:
            writer.place(position)

    def _before_first_effect(self) -> int | None:
        block, position = self._routine.flow.blocks[0], None
        while True:
            for instruction in block.instructions:
                position = instruction.statement.start
                writes = any(each.writes for each in self._routine.accesses.get(instruction, ()))
                if instruction.name in ("call", "bar", "barrier", "brx", *ENDINGS) or (
                    writes and space_of(instruction) != "local"
                ):
                    return position
            onward = [each for each in block.successors if not _only_returns(each)]
            if len(onward) != 1 or len(onward[0].predecessors) != 1:
                return position
            block = onward[0]

    def poll(self, header: Block) -> None:
        """At the top of a loop. Each trip adds to a counter, which now and then overflows."""
        writer, compute = self._writer, self._writer.compute
        if self._fuel is None:
            former = writer.swap(writer.prologue)
            # A function's short loop may be called for ever, so it polls by chance.
            seed = (
                0
                if writer.is_kernel
                else compute("mul.lo.u32", 32, compute("mov.u32", 32, "%clock"), 0x9E3779B1)
            )
            self._fuel = compute("mov.u32", 32, seed)
            writer.swap(former)
        weight = sum(len(each.instructions) for each in {header, header.latches[0]})
        weight = min(
            max(weight, _SLEEPING_LOOP if self._sleeps else _LIGHTEST_LOOP), _HEAVIEST_LOOP
        )
        step, onward = weight * (1 << 32) // _INSTRUCTIONS_BETWEEN_POLLS, writer.label()
        writer.emit(f"add.u32 {self._fuel}, {self._fuel}, {step}")
        writer.emit(f"bra {onward}", compute("setp.ge.u32", 1, self._fuel, step))
        grid, cancelling = writer.new(32), writer.new(32)
        mailbox = writer.setting(fencing.MAILBOX)
        writer.emit(
            f"ld.volatile.global.v2.u32 {{{grid}, {cancelling}}}, [{mailbox}+{fencing.FAULTY_GRID}]"
        )
        # Another thread's fault ends this one too, which may be waiting for it.
        is_faulty = compute("setp.eq.u32", 1, grid, self._grid())
        writer.stop(
            compute("setp.ne.or.u32", 1, compute("or.b32", 32, cancelling, CODE), 0, is_faulty)
        )
        writer.emit(f"{onward}:")
        assert header.label and header.label.statement
        writer.place(
            header.instructions[0].statement.start
            if header.instructions
            else header.label.statement.end
        )

    def _grid(self) -> str:
        """Tells this launch from others, and is never 0."""
        compute = self._writer.compute
        return compute(
            "or.b32", 32, compute("cvt.u32.u64", 32, compute("mov.u64", 64, "%gridid")), 1 << 31
        )

    def trap(self, instruction: Instruction) -> None:
        """Takes the place of one."""
        writer = self._writer
        writer.stop(guard_of(instruction), writer.code(writer.place_of(instruction), Cause.TRAP))
        writer.replace(instruction.statement)

    def assertion(self, call: Call) -> None:
        """Takes the place of the call that a failed assert makes."""
        writer, values, text, line = self._writer, self._routine.values, None, None
        if (passed := call.passed.get((0, 0))) and isinstance(
            root := values.of(passed.operand).root, Symbol
        ):
            items = root.declared.initializer.strip("{} \n").split(",") if root.declared else []
            numbers = [int(each) for each in items if each.strip().isdigit() and len(each) < 9]
            text = (
                bytes(each for each in numbers if 0 < each < 256).decode(errors="replace") or None
            )
        if (passed := call.passed.get((2, 0))) and (
            number := values.of(passed.operand, 32)
        ).is_constant:
            line = number.range.low
        place = writer.place_of(call.instruction, text, line)
        writer.stop(guard_of(call.instruction), writer.code(place, Cause.ASSERT))
        writer.replace(call.instruction.statement)

    def _unless(self, instruction: Instruction, holds: str, cause: Cause) -> None:
        writer = self._writer
        code = writer.code(writer.place_of(instruction), cause)
        writer.stop(writer.both(guard_of(instruction), negated(holds)), code)

    def require_whole_warp(self, instruction: Instruction) -> None:
        """A matrix instruction is undefined once a lane has gone."""
        writer = self._writer
        lanes = writer.compute("mov.b32", 32, -1)
        writer.emit(
            f"vote.sync.ballot.b32 {lanes}, {writer.compute('mov.pred', 1, 1)}, -1",
            guard_of(instruction),
        )
        self._unless(instruction, writer.compute("setp.eq.u32", 1, lanes, -1), Cause.PART_OF_A_WARP)

    def require_known_target(self, call: Call) -> None:
        """Of a call through a pointer."""
        writer = self._writer
        is_known = writer.compute("mov.pred", 1, 0)
        for callee in call.callees:
            address = writer.compute("mov.u64", 64, callee.function.name)
            is_known = writer.compute("setp.eq.or.u64", 1, call.target.name, address, is_known)
        self._unless(call.instruction, is_known, Cause.BAD_JUMP)

    def require_sound_operands(self, instruction: Instruction) -> None:
        """Of a jump through a table, a barrier, or an instruction with a member mask."""
        compute, values, operands = self._writer.compute, self._routine.values, instruction.operands
        if (mask := member_mask(instruction)) is not None:
            if values.of(mask, 32).range[:2] != (-1, -1):
                own = compute(
                    "and.b32", 32, instruction.texts[-1], compute("mov.u32", 32, "%lanemask_eq")
                )
                self._unless(instruction, compute("setp.ne.u32", 1, own, 0), Cause.NOT_IN_MASK)
            return
        position = int("red" in instruction.qualifiers)
        if instruction.name not in ("brx", "bar", "barrier") or len(operands) <= position:
            return
        listing = operands[-1]
        is_jump = instruction.name == "brx" and isinstance(listing, Symbol)
        count = len(listing.labels) if is_jump else _BARRIERS  # type: ignore[union-attr]
        known = values.of(operands[position], 32).range
        if not 0 <= known.low <= known.high < count:
            fits = compute("setp.lt.u32", 1, instruction.texts[position], count)
            self._unless(instruction, fits, Cause.BAD_JUMP if is_jump else Cause.TRAP)

    def if_faulted(self) -> None:
        """Stops a thread that has noted a fault."""
        self._writer.stop(self._writer.compute("setp.ne.u32", 1, CODE, 0))

    def report(self, has_company: bool) -> None:
        """Where every stop leads. `has_company` if some thread of the grid may be polling."""
        writer, compute = self._writer, self._writer.compute
        writer.emit(f"{STOP}:")
        mailbox = writer.setting(fencing.MAILBOX)
        grid, cancelling, earlier, tag = (writer.new(32) for _ in range(4))
        writer.emit(
            f"ld.volatile.global.v4.u32 {{{grid}, {cancelling}, {earlier}, {tag}}}, [{mailbox}]"
        )
        # Cancelling leaves threads with wrong values, so what they do then is no fault.
        is_first = compute("setp.eq.u32", 1, compute("or.b32", 32, cancelling, earlier), 0)
        is_first = compute("setp.ne.and.u32", 1, CODE, 0, is_first)
        if not writer.is_kernel:
            call_site = writer.setting(library.CALL_SITE, 32)
            writer.emit(
                f"or.b32 {CODE}, {CODE}, {call_site}",
                compute("setp.lt.u32", 1, CODE, 1 << PLACE_SHIFT),
            )
        tag = writer.setting(fencing.TAG, 32)
        writer.emit(
            f"st.volatile.global.v2.u32 [{mailbox}+{fencing.FAULT}], {{{CODE}, {tag}}}", is_first
        )
        if has_company:
            writer.emit(
                f"st.volatile.global.u32 [{mailbox}+{fencing.FAULTY_GRID}], {self._grid()}",
                is_first,
            )
            # The host's own copy to this word may be stuck behind a call that waits for us.
            word, is_cancelled = (
                writer.setting(fencing.CANCEL_WORD),
                compute("setp.ne.u32", 1, cancelling, 0),
            )
            writer.emit(f"st.volatile.global.u32 [{word}], {cancelling}", is_cancelled)
        is_alone = writer.is_kernel and not self._routine.calls
        if writer.program.copies_asynchronously and (
            not is_alone or "cp.async" in self._routine.function.body
        ):
            writer.emit("cp.async.wait_all")  # Or they could land in the next block's memory.
        writer.emit("exit")


def _only_returns(block: Block) -> bool:
    first = block.instructions[0] if block.instructions else None
    return first is not None and first.name in ("ret", "exit") and not first.guard
