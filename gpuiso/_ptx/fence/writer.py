"""Puts new instructions into one routine. They share the lines of the old, which keep their numbers."""

from __future__ import annotations

from gpuiso._base import fencing
from gpuiso._base.fencing import MOST_PLACES, PLACE_SHIFT, SUBJECT_BITS, Cause, Limit, Place
from gpuiso._ptx.fence import library
from gpuiso._ptx.fence.library import PREFIX
from gpuiso._ptx.fence.program import Program, Routine
from gpuiso._ptx.parser import Edits, Statement
from gpuiso._ptx.scopes import Instruction, UnreadableError

CODE = f"%{PREFIX}_code"  # Of the thread's fault, or 0.
STOP = f"${PREFIX}_stop"


class Places:
    """Numbers a module's checks. One that stands in a header is put down to the call that led there."""

    def __init__(self, program: Program) -> None:
        self._files = program.files
        self.listed = [Place(None, None, None)]
        self._own_files = set()
        for routine in program.routines:
            if routine.function.is_kernel and (location := routine.body.first_location):
                self._own_files.add(location[0])
        self._printf = program.printf

    def number(
        self, routine: Routine, instruction: Instruction, about: str | None, line: int | None = None
    ) -> int:
        """Gives 0 if the caller's place is the better one."""
        file, location = None, instruction.location
        if location:
            chain = location, *routine.body.callers.get(instruction, ())
            own = next((each for each in chain if each[0] in self._own_files), None)
            if own is None and not routine.function.is_kernel:
                return 0
            number, line, _ = own or location
            file = self._files.get(number)
        elif routine is self._printf or (self._own_files and not routine.function.is_kernel):
            return 0
        if len(self.listed) == MOST_PLACES:
            return MOST_PLACES
        self.listed.append(Place(file, line, about))
        return MOST_PLACES + 1 - len(self.listed)


class Writer:
    """Instructions collect until they are placed."""

    def __init__(self, program: Program, routine: Routine, places: Places) -> None:
        self.program, self.routine, self._places = program, routine, places
        self.is_kernel = routine.function.is_kernel
        self.edits = Edits()
        self.limits: dict[Limit, int] = {}
        self.prologue: list[str] = []
        self.can_fault = self.can_stop = self.uses_context = self.uses_table = False
        self._pending: list[str] = []
        self._counts = {1: 0, 32: 0, 64: 0}
        self._labels = 0

    def new(self, bits: int) -> str:
        """A register; a predicate has one bit."""
        self._counts[bits] += 1
        return f"%{PREFIX}_{bits}_{self._counts[bits] - 1}"

    def label(self) -> str:
        """A name for one."""
        self._labels += 1
        return f"${PREFIX}_{self._labels}"

    def declarations(self) -> str:
        """Of every register that was asked for."""
        kinds = {1: "pred", 32: "b32", 64: "b64"}
        families = [
            f".reg .{kinds[bits]} %{PREFIX}_{bits}_<{count}>; "
            for bits, count in self._counts.items()
            if count
        ]
        return f"{''.join(families)}.reg .b32 {CODE}; "

    def emit(self, text: str, guard: str | None = None) -> None:
        """One instruction, without its semicolon; or a label, with its colon."""
        ending = " " if text.endswith((":", "{", "; }")) else "; "
        self._pending.append(f"@{guard} {text}{ending}" if guard else text + ending)

    def compute(self, opcode: str, bits: int, *sources: object) -> str:
        """Emits an instruction whose result is a new register."""
        result = self.new(bits)
        self._pending.append(f"{opcode} {result}, {', '.join(map(str, sources))}; ")
        return result

    def add(self, register: str, offset: int, bits: int) -> str:
        """Gives the register itself for an offset of 0."""
        return self.compute(f"add.s{bits}", bits, register, offset) if offset else register

    def take(self) -> str:
        """Gives what has collected."""
        text, self._pending = "".join(self._pending), []
        return text

    def place(self, position: int) -> None:
        """Inserts what has collected."""
        if self._pending:
            self.edits.insert(position, self.take())

    def replace(self, statement: Statement) -> None:
        """Puts what has collected in a statement's place."""
        lines = self.routine.module.text.count("\n", statement.start, statement.end)
        self.edits.replace(statement.start, statement.end, self.take() + "\n" * lines)

    def swap(self, pending: list[str]) -> list[str]:
        """Lets instructions collect in another list, such as the prologue. Gives the former."""
        former, self._pending = self._pending, pending
        return former

    # What the host passes.

    @property
    def context(self) -> str:
        """The register with the local address of the thread's context."""
        self.uses_context = True
        return f"%{PREFIX}_context"

    def setting(self, offset: int, bits: int = 64) -> str:
        """Loads a field of the kernel's last parameter, or of the context's copy of that."""
        if self.is_kernel:
            return self.compute(f"ld.param.u{bits}", bits, f"[{library.PARAM}+{offset}]")
        return self.compute(f"ld.local.u{bits}", bits, f"[{self.context}+{offset}]")

    def limit(self, limit: Limit, bits: int) -> tuple[str, int]:
        """Gives a register that holds it, and its index."""
        index = self.limits.setdefault(limit, len(self.limits))
        if limit.stride and index > fencing.UNTRACED:
            raise UnreadableError(self.routine.function.start, "over a thousand kinds of access")
        return self.setting(fencing.LIMITS + 8 * index, bits), index

    # Faults.

    def place_of(
        self, instruction: Instruction, about: str | None = None, line: int | None = None
    ) -> int:
        """The part of a code that says where."""
        return self._places.number(self.routine, instruction, about, line) << PLACE_SHIFT

    def code(self, place: int, cause: Cause, subject: int | str = 0) -> int | str:
        """`subject` may be a register."""
        code = place | cause << SUBJECT_BITS
        return (
            code | subject
            if isinstance(subject, int)
            else self.compute("or.b32", 32, subject, code)
        )

    def require(
        self, comparison: str, a: object, b: object, guard: str | None, code: int | str
    ) -> str:
        """Notes a fault if the guard holds and the comparison does not. Gives whether both do."""
        self.can_fault = True
        operator, kind = comparison.split(".")
        passed = self.new(1)
        if guard:
            failed = self.new(1)
            self.emit(f"setp.{operator}.and.{kind} {passed}|{failed}, {a}, {b}, {guard}")
        else:
            failed = f"!{passed}"
            self.emit(f"setp.{comparison} {passed}, {a}, {b}")
        self.emit(f"max.u32 {CODE}, {CODE}, {code}", failed)
        return passed

    def stop(self, guard: str | None, code: int | str | None = None) -> None:
        """Ends the thread. A fault that it has noted already is reported rather than `code`."""
        self.can_stop = True
        if code is not None:
            first = self.both(guard, self.compute("setp.eq.u32", 1, CODE, 0))
            self.emit(f"mov.u32 {CODE}, {code}", first)
        self.emit(f"bra {STOP}", guard)

    def both(self, a: str | None, b: str | None) -> str | None:
        """Of two guards, either of which may be negated or absent."""
        return (
            self.compute("and.pred", 1, self.plain(a), self.plain(b))
            if a and b and a != b
            else a or b
        )

    def plain(self, guard: str) -> str:
        """The same without a negation."""
        return self.compute("not.pred", 1, guard[1:]) if guard[0] == "!" else guard


def guard_of(instruction: Instruction) -> str | None:
    """As it would be written after the @."""
    return instruction.guard and "!" * instruction.negated + instruction.guard.name


def negated(guard: str) -> str:
    """The opposite guard."""
    return guard[1:] if guard[0] == "!" else f"!{guard}"
