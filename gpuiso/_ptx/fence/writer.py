"""Puts new instructions into one routine, on the lines of the old, which keep their numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from gpuiso._base import fencing
from gpuiso._base.fencing import MOST_PLACES, PLACE_SHIFT, SUBJECT_BITS, Cause, Limit, Place
from gpuiso._ptx.fence import library
from gpuiso._ptx.fence.library import PREFIX
from gpuiso._ptx.fence.program import Program, Routine
from gpuiso._ptx.parser import Edits, Statement
from gpuiso._ptx.scopes import Instruction, Symbol, UnreadableError

CODE = f"%{PREFIX}_code"  # Of the thread's fault, or 0.
STOP = f"${PREFIX}_stop"
Test = tuple[str, object, object]  # A comparison with its type, and the two operands.


class Places:
    """Numbers a module's checks. One in a header is put down to the call that led there."""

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
        self.check_count = 0
        self.can_stop = self.uses_context = self.uses_table = False
        self.is_warp_whole = False  # For certain, where the next instruction will stand.
        self.stops_blameless = False  # Whether a thread may stop for another's fault.
        self._chains: dict[object, tuple[str, int | str]] = {}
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

    @contextmanager
    def collecting_in(self, other: list[str]) -> Iterator[None]:
        """A block whose instructions are kept apart from those that have collected."""
        former, self._pending = self._pending, other
        yield
        self._pending = former

    def in_prologue(self) -> AbstractContextManager[None]:
        """A block whose instructions run at the routine's start."""
        return self.collecting_in(self.prologue)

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
        self, tests: Sequence[Test], guard: str | None, code: int | str, chain: object = None
    ) -> str:
        """Notes a fault if the guard holds and a test does not. Gives whether all hold.

        A block's checks with the same `chain` note one fault, and each fails if an earlier one did.
        """
        if chain is None or guard:
            return self.require_also(guard, tests, guard, code)
        earlier, code = self._chains.get(chain, (None, code))
        passed = self._all_of(earlier, tests)
        self._chains[chain] = passed, code
        return passed

    def require_also(
        self, passed: str | None, tests: Sequence[Test], guard: str | None, code: int | str
    ) -> str:
        """After a check that `passed`. That one's code must be the greater, as both are noted."""
        if passed and passed != guard and not tests:
            return passed
        passed = self._all_of(passed, tests)
        self.emit(f"max.u32 {CODE}, {CODE}, {code}", self.both(guard, f"!{passed}"))
        return passed

    def _all_of(self, passed: str | None, tests: Sequence[Test]) -> str:
        self.check_count += 1
        for comparison, a, b in tests:
            operator, kind = comparison.split(".")
            opcode, more = (f"{operator}.and.{kind}", [passed]) if passed else (comparison, [])
            passed = self.compute(f"setp.{opcode}", 1, a, b, *more)
        assert passed
        return passed

    def between(self, address: str, start: str, end: str) -> list[Test]:
        """`end` may be negative."""
        # Such integers are in the same order as doubles, which take one instruction and not two.
        kind = "f64" if self.program.has_fast_doubles else "s64"
        start = start if start[0] == "%" else self.compute("mov.b64", 64, start)
        return [(f"ge.{kind}", address, start), (f"lt.{kind}", address, end)]

    def lacks(self, value: str, mask: int, bits: int = 32) -> list[Test]:
        """That none of these low bits is set."""
        if not mask:
            return []
        low = value if bits == 32 else self.compute("cvt.u32.u64", 32, value)
        return [("eq.u32", self.compute("and.b32", 32, low, mask), 0)]

    def end_chains(self) -> None:
        """Notes their faults."""
        for passed, code in self._chains.values():
            self.emit(f"max.u32 {CODE}, {CODE}, {code}", f"!{passed}")
        self._chains.clear()

    def stop(self, guard: str | None, code: int | str | None = None) -> None:
        """Ends the thread. A fault that it has noted already is reported rather than `code`."""
        self.can_stop, self.is_warp_whole = True, False
        self.end_chains()
        if code is not None:
            first = self.both(guard, self.compute("setp.eq.u32", 1, CODE, 0))
            self.emit(f"mov.u32 {CODE}, {code}", first)
        self.emit(f"bra {STOP}", guard)

    def stop_if_faulted(self) -> None:
        """Ends a thread that has noted a fault."""
        self.end_chains()
        self.stop(self.compute("setp.ne.u32", 1, CODE, 0))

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
    return "!" * instruction.negated + instruction.guard.name if instruction.guard else None


def negated(guard: str) -> str:
    """The opposite guard."""
    return guard[1:] if guard[0] == "!" else f"!{guard}"


def clearing(register: Symbol) -> str:
    """The instruction that sets a register to zero."""
    forms = {1: "mov.pred {}, 0", 8: "cvt.u8.u32 {}, 0", 128: "mov.b128 {}, {{0, 0}}"}
    return forms.get(register.bits, f"mov.b{register.bits} {{}}, 0").format(register.name)
