"""Rewrites one kernel or device function."""

from __future__ import annotations

from gpuiso._ptx.fence import context, library, traps
from gpuiso._ptx.fence.allowlist import ARITHMETIC, HINTS, WHOLE_WARP
from gpuiso._ptx.fence.bounds import BoundsWriter
from gpuiso._ptx.fence.checks import Checks
from gpuiso._ptx.fence.flow import LEAVING, Block
from gpuiso._ptx.fence.library import BOUNDS_BYTES, PREFIX, SLOTS
from gpuiso._ptx.fence.polls import INSTRUCTIONS_BETWEEN_POLLS, Polls
from gpuiso._ptx.fence.program import Call, Routine
from gpuiso._ptx.fence.tracking import Tracking
from gpuiso._ptx.fence.writer import CODE, Writer, clearing, guard_of
from gpuiso._ptx.parser import Statement
from gpuiso._ptx.scopes import Instruction, Symbol


class Rewritten:
    """A routine's new text, and what it and the functions that it calls need."""

    def __init__(self, writer: Writer, tracking: Tracking, done: dict[Routine, Rewritten]) -> None:
        routine, needs = writer.routine, tracking.needs[writer.routine]
        self.writer, self._routine, self._done = writer, routine, done
        called = dict.fromkeys(each for call in routine.calls.values() for each in call.callees)
        callees = [done[each] for each in called]
        self._bounds = BoundsWriter(writer, tracking)
        self._checks = Checks(writer, self._bounds)
        # Calls that fan out can take for ever without any loop.
        self.unpolled: int = len(routine.flow.block_of) + sum(
            max((done[each].unpolled for each in call.callees), default=0)
            for call in routine.calls.values()
        )
        polls_at_once = (
            bool(callees) and not writer.is_kernel and self.unpolled > INSTRUCTIONS_BETWEEN_POLLS
        )
        self.unpolled *= not polls_at_once
        self._polls = Polls(writer, polls_at_once or any(each.polls for each in callees))
        if polls_at_once:
            self._polls.poll_at_once()
        self.polls: bool = self._polls.any_polls
        self._starts_call = {call.first: call for call in routine.calls.values()}
        self._prototypes: set[Symbol] = set()
        self._taking: list[Instruction] = []
        self._faulting: list[Block] = []
        if writer.is_kernel:
            self._polls.skip_if_cancelled()
        for block in routine.flow.blocks:
            self._write_block(block)
        for item in routine.body.items:
            if isinstance(item, Instruction) and item not in routine.flow.block_of:
                writer.replace(item.statement)

        self.uses_table: bool = writer.uses_table
        self.syncs_grid: bool = "%envreg" in routine.function.body
        self.may_exit: bool = any(each.name == "exit" for each in routine.flow.block_of)
        self.untraced: Instruction | None = needs.untraced
        self.slots: int = max(len(needs.received), len(needs.returned))
        self.deeper_variables: int = 0  # The most that its callees add to the table at once.
        # The module's, to which any function may load a pointer.
        self.shared: dict[Symbol, None] = {
            each: None
            for each in routine.body.mentioned
            if each.space == "shared" and (each.depth == 0 or each in writer.program.hoisted)
        }
        self.frame = context.frame_of(writer)
        self.stack_bytes: int = max((each.stack_bytes for each in callees), default=0) + sum(
            each.declared.size
            for each in routine.body.variables
            if each.declared and each.space == "local"
        )
        for each in callees:
            self.uses_table |= each.uses_table
            self.syncs_grid |= each.syncs_grid
            self.may_exit |= each.may_exit
            self.untraced = self.untraced or each.untraced
            self.slots = max(self.slots, each.slots)
            self.deeper_variables = max(
                self.deeper_variables, each.deeper_variables + len(each.frame)
            )
            self.shared.update(each.shared)
        self._finish()

    def _write_block(self, block: Block) -> None:
        writer, checks_before = self.writer, self.writer.check_count
        if block in self._polls.headers:
            self._polls.poll(block)
        self._checks.groups.begin(block)
        writer.is_warp_whole = False
        for instruction in block.instructions:
            if self._taking and not self._takes_result(instruction):
                self._end_taking()
            if instruction.name in WHOLE_WARP and not writer.is_warp_whole:
                traps.require_whole_warp(writer, instruction)
                writer.place(instruction.statement.start)
                writer.is_warp_whole = not instruction.guard
            self._checks.indexes.note(instruction)
            if instruction.name not in ARITHMETIC or instruction in self._bounds.setting_bounds:
                self._write(instruction)
        if self._taking:
            self._end_taking()
        if block.instructions:
            writer.end_chains()
            writer.place(block.instructions[-1].statement.end)
        if writer.check_count > checks_before:
            self._faulting.append(block)

    def _write(self, instruction: Instruction) -> None:
        writer, name, statement = self.writer, instruction.name, instruction.statement
        if name in LEAVING:
            writer.end_chains()
        if call := self._starts_call.get(instruction):
            self._prepare(call)
        self._bounds.before(instruction)
        traps.require_sound_operands(writer, instruction)
        writer.place(statement.start)
        if instruction in self._routine.accesses:
            self._checks.write(instruction)
        elif name in HINTS:
            writer.replace(statement)
        elif name in ("trap", "brkpt"):
            traps.replace_trap(writer, instruction)
        elif name == "call":
            self._call(self._routine.calls[instruction])
        writer.place(statement.start)
        if self._takes_result(instruction):
            self._taking.append(instruction)
        else:
            self._bounds.after(instruction)
            writer.place(statement.end)

    def _takes_result(self, instruction: Instruction) -> bool:
        found = self._routine.accesses.get(instruction)
        return found is not None and found[0].address.base in self._routine.call_with_result

    def _end_taking(self) -> None:
        """No other call may come between the loads of a call's result."""
        for instruction in self._taking:
            self._bounds.after(instruction)
        self.writer.place(self._taking[-1].statement.end)
        self._taking.clear()

    def _takes_context(self, call: Call) -> bool:
        is_indirect = call.target.space == "reg"
        return is_indirect or any(self._done[each].writer.uses_context for each in call.callees)

    def _prepare(self, call: Call) -> None:
        writer, takes_context = self.writer, self._takes_context(call)
        may_exit = takes_context or any(self._done[each].may_exit for each in call.callees)
        if may_exit or self._routine is writer.program.printf:
            writer.stop_if_faulted()
        if call.target.space == "reg" and call.knows_target_first:
            traps.require_known_target(writer, call)
        if takes_context and (place := writer.place_of(call.instruction)):
            writer.emit(f"st.local.u32 [{writer.context}+{library.CALL_SITE}], {place}")

    def _call(self, call: Call) -> None:
        writer, instruction = self.writer, call.instruction
        if call.is_assertion and not call.callees:
            traps.replace_assertion(writer, call)
        if not self._takes_context(call):
            return
        texts, extra = [" ".join(each.split()) for each in instruction.texts], f"{PREFIX}_2"
        if call.target.space == "reg":
            if not call.knows_target_first:
                traps.require_known_target(writer, call)
            self._extend_prototype(call)
        elif call.callees[0] is writer.program.printf:
            texts[call.position] = library.CHECKED_PRINTF
        is_listed = call.position + 1 < len(texts) and texts[call.position + 1][0] == "("
        given = texts.pop(call.position + 1)[1:-1].strip() if is_listed else ""
        texts.insert(call.position + 1, f"({given}{', ' * bool(given)}{extra})")
        writer.emit(f"{{ .param .b64 {extra}; st.param.b64 [{extra}], {writer.context}")
        writer.emit(f"{instruction.opcode} {', '.join(texts)}; }}", guard_of(instruction))
        writer.replace(instruction.statement)

    def _extend_prototype(self, call: Call) -> None:
        assert call.prototype and call.prototype.statement
        if call.prototype not in self._prototypes:
            self._prototypes.add(call.prototype)
            _, _, _, _, start, end = call.prototype.statement
            closing = max(self._routine.module.code.rfind(")", start, end), start)
            self.writer.edits.insert(closing, f"{', ' * bool(call.arguments)}.param .b64 _")

    def _finish(self) -> None:
        writer, function = self.writer, self._routine.function
        context_bytes, outer_end = SLOTS + self.slots * BOUNDS_BYTES, None
        with writer.in_prologue():
            if writer.is_kernel and writer.uses_context:
                context.copy_settings(writer)
            if writer.is_kernel and self.uses_table:
                variables = [*self.shared, *self.frame]
                context_bytes = context.fill_table(
                    writer, self._bounds, context_bytes, variables, self.syncs_grid
                )
                context_bytes += self.deeper_variables * BOUNDS_BYTES
            elif self.uses_table and self.frame:
                outer_end = context.push_frame(writer, self._bounds, self.frame)
        ending = writer.label()
        self._redirect_endings(ending)
        writer.emit(f"{ending}:")
        if writer.check_count:
            writer.stop_if_faulted()
        self._polls.before_return()
        self._bounds.on_return()
        if outer_end:
            context.pop_frame(writer, outer_end)
        writer.emit("exit" if ".noreturn" in function.header["directives"] else "ret")
        if writer.can_stop:
            self._polls.report()
        writer.place(function.end)
        writer.uses_context |= self._routine.is_called_by_pointer
        # With the brace, so that it comes before whatever was put ahead of the first instruction.
        writer.edits.replace(*function.header.span("body"), "{" + self._opening(context_bytes))

    def _redirect_endings(self, ending: str) -> None:
        """A kernel's thread that has passed no check leaves at once, and spares its warp a wait."""
        writer, waiting, may_have_faulted = self.writer, self._faulting, set(self._faulting)
        while waiting:
            fresh = set(waiting.pop().successors) - may_have_faulted
            may_have_faulted |= fresh
            waiting += fresh
        for block in filter(lambda block: block.instructions, self._routine.flow.blocks):
            last, is_clean = block.instructions[-1], block not in may_have_faulted
            if last.name == "bra" and writer.is_kernel and is_clean:
                if not block.successors[0].only_returns:
                    continue
                writer.emit("ret", guard_of(last))
            elif last.name == "exit" and not (is_clean or writer.is_kernel):
                writer.stop(guard_of(last))
            elif (last.name in ("ret", "exit") and not is_clean) or (
                last.name == "ret" and not writer.is_kernel
            ):
                writer.emit(f"bra {ending}", guard_of(last))
            else:
                continue
            writer.replace(last.statement)

    def _opening(self, context_bytes: int) -> str:
        """The prologue, after the declarations that it needs."""
        writer, routine, body = self.writer, self._routine, self._routine.body
        hoisted = {each.statement for each in body.variables if each in writer.program.hoisted}
        needed = [
            each for each in body.variables if each.space != "param" or each in body.addressed
        ]
        moved = [each.statement for each in (*needed, *routine.flow.unset) if each.depth == 2]
        text = f" {writer.declarations()}"
        for statement in filter(None, dict.fromkeys(moved)):
            if statement not in hoisted:
                text += " ".join(routine.module.code[statement.start : statement.end].split()) + " "
            writer.replace(statement)
        # Given an unset register, ptxas has checked one value and used another.
        inner: dict[Statement, str] = {}
        for register in routine.flow.unset:
            if register.depth > 2 and register.statement:
                inner[register.statement] = (
                    f"{inner.get(register.statement, '')} {clearing(register)};"
                )
            else:
                writer.emit(clearing(register))
        for statement, cleared in inner.items():
            declaration = routine.module.text[statement.start : statement.end]
            writer.edits.replace(statement.start, statement.end, declaration + cleared)
        if writer.uses_context:
            writer.emit(f".reg .b64 {writer.context}")
            if writer.is_kernel:
                writer.emit(f".local .align 8 .b8 {library.CONTEXT}[{context_bytes}]")
                writer.emit(f"mov.u64 {writer.context}, {library.CONTEXT}")
            else:
                writer.emit(f"ld.param.u64 {writer.context}, [{library.CONTEXT_PARAM}]")
        writer.emit(f"mov.u32 {CODE}, 0")
        return text + writer.take() + "".join(writer.prologue)
