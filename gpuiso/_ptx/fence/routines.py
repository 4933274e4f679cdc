"""Rewrites one kernel or device function."""

from __future__ import annotations

from gpuiso._base import fencing
from gpuiso._ptx.fence import library
from gpuiso._ptx.fence.allowlist import HINTS, WHOLE_WARP
from gpuiso._ptx.fence.bounds import Bounds, BoundsWriter
from gpuiso._ptx.fence.checks import Checks, clearing
from gpuiso._ptx.fence.library import BOUNDS_BYTES, PREFIX, SLOTS, TABLE_END, tag_of
from gpuiso._ptx.fence.program import Call, Program, Routine
from gpuiso._ptx.fence.stops import Stops
from gpuiso._ptx.fence.tracking import Tracking
from gpuiso._ptx.fence.values import Argument
from gpuiso._ptx.fence.writer import Places, Writer, guard_of
from gpuiso._ptx.scopes import Instruction, Symbol

CONTEXT_DECLARATION = f".param .b64 {library.CONTEXT_PARAM}"
_WORKSPACE_BYTES = 8  # What the driver gives a cooperative grid for its barrier.


class Rewritten:
    """A routine's new text, and what it and the functions that it calls need."""

    def __init__(
        self,
        program: Program,
        routine: Routine,
        tracking: Tracking,
        places: Places,
        done: dict[Routine, Rewritten],
        dynamic_shared_bytes: int | None,
    ) -> None:
        self._routine, self._done = routine, done
        self.writer = writer = Writer(program, routine, places)
        self._bounds = BoundsWriter(writer, tracking, dynamic_shared_bytes)
        self._checks, self._stops = Checks(writer, self._bounds), Stops(writer)
        self._starts_call = {call.first: call for call in routine.calls.values()}
        self._endings: list[Instruction] = []
        self._prototypes: set[Symbol] = set()
        needs = tracking.needs[routine]
        callees = [done[each] for call in routine.calls.values() for each in call.callees]
        if writer.is_kernel:
            self._stops.skip_if_cancelled()
        self._write_blocks()
        self.uses_table: bool = writer.uses_table or any(each.uses_table for each in callees)
        self.polls: bool = self._stops.polls or any(each.polls for each in callees)
        self.syncs_grid: bool = "%envreg" in routine.function.body or any(
            each.syncs_grid for each in callees
        )
        self.slots: int = max(
            len(needs.received), len(needs.returned), *(each.slots for each in callees), 0
        )
        self.untraced: Instruction | None = needs.untraced or next(
            (each.untraced for each in callees if each.untraced), None
        )
        # A pointer to one of these may be stored, and be loaded again by any function.
        self.shared: dict[Symbol, None] = {
            each: None
            for each in routine.body.mentioned
            if each.space == "shared" and (each.depth == 0 or each in program.hoisted)
        }
        for each in dict.fromkeys(callees):
            self.shared.update(each.shared)
        self._frame = [
            each
            for each in routine.body.addressed
            if each.depth in (1, 2) and each not in self.shared and self._can_be_listed(each)
        ]
        self.frames: int = len(self._frame) + max((each.frames for each in callees), default=0)
        self._finish()

    def _can_be_listed(self, variable: Symbol) -> bool:
        if variable.space == "param" and self.writer.is_kernel:
            return "cvta.param" in self._routine.function.body
        return (
            variable.space in ("local", "shared", "param")
            and variable not in self._routine.body.results
        )

    def _write_blocks(self) -> None:
        writer, routine = self.writer, self._routine
        reached = set()
        for block in routine.flow.blocks:
            if block.latches:
                self._stops.poll(block)
            self._checks.begin(block)
            is_whole = False
            for instruction in block.instructions:
                if instruction.name in WHOLE_WARP and not is_whole:
                    self._stops.require_whole_warp(instruction)
                    is_whole = not instruction.guard
                self._write(instruction)
            reached.update(block.instructions)
        for item in routine.body.items:
            if isinstance(item, Instruction) and item not in reached:
                writer.replace(item.statement)

    def _write(self, instruction: Instruction) -> None:
        writer, name, statement = self.writer, instruction.name, instruction.statement
        self._checks.before(instruction)
        if call := self._starts_call.get(instruction):
            self._prepare(call)
        self._bounds.before(instruction)
        self._stops.require_sound_operands(instruction)
        writer.place(statement.start)
        if instruction in self._routine.accesses:
            self._checks.write(instruction)
        elif name in HINTS:
            writer.replace(statement)
        elif name in ("trap", "brkpt"):
            self._stops.trap(instruction)
        elif name in ("ret", "exit"):
            self._endings.append(instruction)
        elif name == "call":
            self._call(self._routine.calls[instruction])
        writer.place(statement.start)
        self._bounds.after(instruction)
        writer.place(statement.end)

    def _takes_context(self, call: Call) -> bool:
        return call.target.space == "reg" or any(
            self._done[each].writer.uses_context for each in call.callees
        )

    def _prepare(self, call: Call) -> None:
        writer, takes_context = self.writer, self._takes_context(call)
        if (
            takes_context
            or self._routine is writer.program.printf
            or any(self._done[each].may_exit for each in call.callees)
        ):
            self._stops.if_faulted()  # The function could stop the thread first.
        if takes_context and (place := writer.place_of(call.instruction)):
            writer.emit(f"st.local.u32 [{writer.context}+{library.CALL_SITE}], {place}")

    def _call(self, call: Call) -> None:
        writer, instruction = self.writer, call.instruction
        if call.is_assertion and not call.callees:
            self._stops.assertion(call)
        if not self._takes_context(call):
            return
        texts, extra = list(instruction.texts), f"{PREFIX}_2"
        if call.target.space == "reg":
            self._stops.require_known_target(call)
            self._extend_prototype(call)
        elif call.callees[0] is writer.program.printf:
            texts[call.position] = library.CHECKED_PRINTF
        listed = call.position + 1 < len(texts) and texts[call.position + 1][0] == "("
        given = texts.pop(call.position + 1)[1:-1].strip() if listed else ""
        texts.insert(call.position + 1, f"({given}{', ' * bool(given)}{extra})")
        writer.emit(f"{{ .param .b64 {extra}; st.param.b64 [{extra}], {writer.context}")
        writer.emit(
            f"{instruction.opcode} {' '.join(', '.join(texts).split())}; }}", guard_of(instruction)
        )
        writer.replace(instruction.statement)

    def _extend_prototype(self, call: Call) -> None:
        assert call.prototype and call.prototype.statement
        if call.prototype not in self._prototypes:
            self._prototypes.add(call.prototype)
            statement, code = call.prototype.statement, self._routine.module.code
            self.writer.edits.insert(
                max(code.rfind(")", statement.start, statement.end), statement.start),
                f"{', ' * bool(call.arguments)}.param .b64 _",
            )

    def _finish(self) -> None:
        writer, routine, function = self.writer, self._routine, self._routine.function
        former = writer.swap(writer.prologue)
        outer_end = self._list_kernel() if writer.is_kernel else self._list_frame()
        writer.swap(former)
        self.may_exit: bool = any(each.name == "exit" for each in self._endings) or any(
            self._done[each].may_exit for call in routine.calls.values() for each in call.callees
        )
        ending = writer.label()
        for instruction in self._endings:
            if writer.is_kernel or instruction.name == "ret":
                writer.emit(f"bra {ending}", guard_of(instruction))
                writer.replace(instruction.statement)
            elif writer.can_fault:
                writer.stop(guard_of(instruction))
                writer.replace(instruction.statement)
        writer.emit(f"{ending}:")
        if writer.can_fault:
            self._stops.if_faulted()
        self._bounds.on_return()
        if outer_end:
            writer.emit(f"st.local.u64 [{writer.context}+{TABLE_END}], {outer_end}")
        writer.emit("exit" if ".noreturn" in function.header["directives"] else "ret")
        if writer.can_stop:
            self._stops.report(self.polls or not writer.is_kernel)
        writer.place(function.end)
        writer.uses_context |= routine.is_called_by_pointer
        writer.edits.insert(function.header.end(), self._opening())

    def _list_frame(self) -> str | None:
        """Puts a function's variables in the table, for as long as it runs. Gives the former end."""
        writer = self.writer
        if not (self.uses_table and self._frame):
            return None
        end = writer.setting(TABLE_END)
        for number, variable in enumerate(self._frame):
            self._bounds.store(self._bounds.of_root(variable), end, number * BOUNDS_BYTES)
        new_end = writer.add(end, len(self._frame) * BOUNDS_BYTES, 64)
        writer.emit(f"st.local.u64 [{writer.context}+{TABLE_END}], {new_end}")
        return end

    def _list_kernel(self) -> None:
        """Fills in the context, if any function needs one."""
        writer, compute, routine = self.writer, self.writer.compute, self._routine
        self._context_bytes = start = SLOTS + self.slots * BOUNDS_BYTES
        if not writer.uses_context:
            return
        for offset in range(0, fencing.LIMITS, 8):
            writer.emit(f"st.local.u64 [{writer.context}+{offset}], {writer.setting(offset)}")
        if not self.uses_table:
            return
        assert routine.entry and routine.entry.params is not None
        arguments = [
            Argument(index, offset)
            for index, (param, symbol) in enumerate(
                zip(routine.entry.params, routine.body.params, strict=True)
            )
            if param.kind != "float" and symbol.declared and symbol.declared.alignment >= 8
            for offset in range(0, param.size - 7, 8)
        ]
        listed = [self._bounds.of_root(each) for each in (*arguments, *self.shared, *self._frame)]
        if self.syncs_grid:
            low, high = (compute("mov.u32", 32, f"%envreg{number}") for number in (2, 1))
            workspace = compute("mov.b64", 64, f"{{{low}, {high}}}")
            size = compute(
                "selp.b64", 64, _WORKSPACE_BYTES, 0, compute("setp.ne.u64", 1, workspace, 0)
            )
            listed.append(Bounds(workspace, size, str(tag_of("global"))))
        if (
            "%reserved_smem_offset_1" in routine.module.code
        ):  # Cooperative groups keep scratch there.
            low, high = (
                compute("mov.u32", 32, f"%reserved_smem_offset_{each}") for each in (1, "end")
            )
            size = compute(
                "cvt.u64.u32", 64, compute("max.s32", 32, compute("sub.s32", 32, high, low), 0)
            )
            scratch = compute("cvta.shared.u64", 64, compute("cvt.u64.u32", 64, low))
            listed.append(Bounds(scratch, size, str(tag_of("shared"))))
        for number, bounds in enumerate(listed):
            self._bounds.store(bounds, writer.context, start + number * BOUNDS_BYTES)
        end = start + len(listed) * BOUNDS_BYTES
        for field, offset in ((library.TABLE_START, start), (TABLE_END, end)):
            writer.emit(
                f"st.local.u64 [{writer.context}+{field}], {writer.add(writer.context, offset, 64)}"
            )
        self._context_bytes = end + (self.frames - len(self._frame)) * BOUNDS_BYTES

    def _opening(self) -> str:
        """The prologue, after the declarations that it needs."""
        writer, routine = self.writer, self._routine
        hoisted = {
            each.statement for each in routine.body.variables if each in writer.program.hoisted
        }
        cleared = [each for each in routine.flow.unset if each.depth <= 2]
        moved = dict.fromkeys(
            each.statement
            for each in (*routine.body.variables, *cleared)
            if each.depth == 2 and (each.space != "param" or each in routine.body.addressed)
        )
        text = f" {writer.declarations()}"
        for statement in filter(None, moved):
            if statement not in hoisted:
                text += " ".join(routine.module.code[statement.start : statement.end].split()) + " "
            writer.replace(statement)
        # Given an unset register, ptxas has checked one value and used another.
        for register in routine.flow.unset:
            writer.emit(clearing(register))
            if register.depth > 2 and register.statement:
                writer.place(register.statement.end)
            else:
                text += writer.take()
        if writer.uses_context:
            writer.emit(f".reg .b64 {writer.context}")
            if writer.is_kernel:
                writer.emit(f".local .align 8 .b8 {library.CONTEXT}[{self._context_bytes}]")
                writer.emit(f"mov.u64 {writer.context}, {library.CONTEXT}")
            else:
                writer.emit(f"ld.param.u64 {writer.context}, [{library.CONTEXT_PARAM}]")
        writer.emit(f"mov.u32 %{PREFIX}_code, 0")
        return text + writer.take() + "".join(writer.prologue)
