"""Writes how a thread learns that it must stop, and the report that it makes on its way out."""

from __future__ import annotations

from gpuiso._base import fencing
from gpuiso._base.fencing import PLACE_SHIFT
from gpuiso._ptx.fence import library, loops
from gpuiso._ptx.fence.allowlist import space_of
from gpuiso._ptx.fence.flow import ENDINGS, Block
from gpuiso._ptx.fence.writer import CODE, STOP, Writer

# A thread reads its mailbox about once in this many instructions, since that crosses the bus.
INSTRUCTIONS_BETWEEN_POLLS = 1 << 16
_LIGHTEST_LOOP, _HEAVIEST_LOOP, _SLEEPING_LOOP = 8, 1024, 256
_SCRAMBLER = 0x9E3779B1


class Polls:
    """For one routine."""

    def __init__(self, writer: Writer, callees_poll: bool) -> None:
        self._writer, self._routine = writer, writer.routine
        routine, compute = writer.routine, writer.compute
        self.headers = loops.polled_headers(routine)
        self.any_polls = bool(self.headers) or callees_poll
        # Then one thread's fault must stop the others, or they would wait for it for ever.
        self._stop_together = not writer.is_kernel or callees_poll
        self._stop_together |= bool(self.headers) and loops.may_wait_for_others(
            routine, self.headers
        )
        self._lightest = _SLEEPING_LOOP if "nanosleep" in routine.function.body else _LIGHTEST_LOOP
        self._may_carry = ".cc" not in routine.function.body
        if self.headers:
            with writer.in_prologue():
                # Short loops may run for ever, block after block or call after call. So they
                # poll by chance.
                seed = compute("mov.u32", 32, "%ctaid.x" if writer.is_kernel else "%clock")
                self._fuel = compute("mul.lo.u32", 32, seed, _SCRAMBLER)
                self._faulty_grid = compute("mov.u32", 32, 0)

    def skip_if_cancelled(self) -> None:
        """A kernel reads a word on the device at once, but waits for it only when it must."""
        writer, position = self._writer, self._before_first_effect()
        with writer.in_prologue():
            address = writer.setting(fencing.CANCEL_WORD)
            # From the cache, or every warp of a grid would queue for one line of L2.
            word = writer.compute("ld.global.ca.u32", 32, f"[{address}]")
            is_cancelled = writer.compute("setp.ne.u32", 1, word, 0)
            if position is None:
                writer.emit("exit", is_cancelled)
                return
        writer.emit("exit", is_cancelled)
        writer.place(position)

    def _before_first_effect(self) -> int | None:
        block, position = self._routine.flow.blocks[0], None
        while True:
            for instruction in block.instructions:
                position = instruction.statement.start
                writes = any(each.writes for each in self._routine.accesses.get(instruction, ()))
                if writes and space_of(instruction) != "local":
                    return position
                if instruction.name in ("call", "bar", "barrier", "brx", *ENDINGS):
                    return position
            onward = [each for each in block.successors if not each.only_returns]
            if len(onward) != 1 or len(onward[0].predecessors) != 1:
                return position
            block = onward[0]

    def poll(self, header: Block) -> None:
        """At the top of a loop. Each trip adds to a counter, and reads when that overflows.

        It tests what an earlier trip has read, and so never waits for the load.
        """
        writer, compute = self._writer, self._writer.compute
        must_stop = compute("setp.ne.u32", 1, CODE, 0)
        if self._stop_together:
            must_stop = compute("setp.eq.or.u32", 1, self._faulty_grid, self._grid(), must_stop)
            writer.stops_blameless = True
        writer.stop(must_stop)
        weight = sum(len(each.instructions) for each in {header, header.latches[0]})
        weight = min(max(weight, self._lightest), _HEAVIEST_LOOP)
        step = weight * (1 << 32) // INSTRUCTIONS_BETWEEN_POLLS
        if self._may_carry:  # ptxas makes one instruction of these three.
            writer.emit(f"add.cc.u32 {self._fuel}, {self._fuel}, {step}")
            is_due = compute("setp.ne.u32", 1, compute("addc.u32", 32, 0, 0), 0)
        else:
            writer.emit(f"add.u32 {self._fuel}, {self._fuel}, {step}")
            is_due = compute("setp.lt.u32", 1, self._fuel, step)
        mailbox = writer.setting(fencing.MAILBOX)
        if self._stop_together:
            words = f"v2.u32 {{{self._faulty_grid}, {CODE}}}, {self._own_entry(mailbox)}"
        else:
            words = f"u32 {CODE}, [{mailbox}+{fencing.CANCELLING}]"
        writer.emit(f"ld.volatile.global.{words}", is_due)
        writer.check_count += 1  # To the thread, a cancel is one more fault.
        assert header.label and header.label.statement
        first = header.instructions[:1]  # A pragma must stay ahead of it.
        writer.place(first[0].statement.start if first else header.label.statement.end)

    def poll_at_once(self) -> None:
        """At a function's start."""
        writer = self._writer
        with writer.in_prologue():
            word = f"[{writer.setting(fencing.MAILBOX)}+{fencing.CANCELLING}]"
            writer.emit(f"ld.volatile.global.u32 {CODE}, {word}")
            writer.stop_if_faulted()

    def before_return(self) -> None:
        """A function's last trip may have read what no later one has tested."""
        if self.headers and not self._writer.is_kernel:
            compute = self._writer.compute
            self._writer.stop(compute("setp.eq.u32", 1, self._faulty_grid, self._grid()))

    def _grid(self) -> str:
        """Tells this launch from others, and is never 0."""
        compute = self._writer.compute
        number = compute("cvt.u32.u64", 32, compute("mov.u64", 64, "%gridid"))
        return compute("or.b32", 32, number, 1 << 31)

    def _own_entry(self, mailbox: str) -> str:
        compute = self._writer.compute
        index = compute("and.b32", 32, self._grid(), fencing.GRID_ENTRIES - 1)
        return f"[{compute('mad.wide.u32', 64, index, 8, mailbox)}+{fencing.GRIDS}]"

    def report(self) -> None:
        """Where every stop leads."""
        writer, compute = self._writer, self._writer.compute
        writer.emit(f"{STOP}:")
        mailbox = writer.setting(fencing.MAILBOX)
        target, earlier = writer.new(64), writer.new(64)
        words = f"{{{target}, {earlier}}}, [{mailbox}+{fencing.REPORT_TO}]"
        writer.emit(f"ld.volatile.global.v2.u64 {words}")
        is_first = compute("setp.eq.u32", 1, compute("cvt.u32.u64", 32, earlier), 0)
        if writer.stops_blameless or not writer.is_kernel:
            is_first = compute("setp.ne.and.u32", 1, CODE, 0, is_first)
        if not writer.is_kernel:
            has_no_place = compute("setp.lt.and.u32", 1, CODE, 1 << PLACE_SHIFT, is_first)
            call_site = writer.setting(library.CALL_SITE, 32)
            writer.emit(f"or.b32 {CODE}, {CODE}, {call_site}", has_no_place)
        fault = f"{{{CODE}, {writer.setting(fencing.TAG, 32)}}}"
        writer.emit(f"st.volatile.global.v2.u32 [{target}], {fault}", is_first)
        if self._stop_together:
            entry, is_guilty = self._own_entry(mailbox), compute("setp.ne.u32", 1, CODE, 0)
            writer.emit(f"st.volatile.global.u32 {entry}, {self._grid()}", is_guilty)
        is_alone = writer.is_kernel and not self._routine.calls
        may_copy = not is_alone or "cp.async" in self._routine.function.body
        if may_copy and writer.program.copies_asynchronously:
            writer.emit("cp.async.wait_all")  # Or they could land in the next block's memory.
        writer.emit("exit")
