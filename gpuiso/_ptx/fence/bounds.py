"""Writes the instructions that carry bounds along with an address, and across calls."""

from __future__ import annotations

from typing import NamedTuple

from gpuiso._base import fencing
from gpuiso._base.fencing import UNTRACED, Limit
from gpuiso._ptx.fence import library
from gpuiso._ptx.fence.allowlist import space_of
from gpuiso._ptx.fence.groups import Group
from gpuiso._ptx.fence.library import BOUNDS_BYTES, RESERVATION_TAG, SLOTS, Tag, tag_of
from gpuiso._ptx.fence.program import Call
from gpuiso._ptx.fence.tracking import (
    Copied,
    Received,
    Resolved,
    Returned,
    Rooted,
    Selected,
    Source,
    Tracking,
)
from gpuiso._ptx.fence.values import Argument, Root
from gpuiso._ptx.fence.writer import Writer, guard_of
from gpuiso._ptx.scopes import Address, Instruction, Operand, Symbol, UnreadableError, base_of

_WIDTHS = 64, 64, 32


class Bounds(NamedTuple):
    """Registers or constants. At all times they describe memory that is the thread's, or none."""

    start: str  # A generic address.
    size: str
    tag: str


NOTHING = Bounds("0", "0", str(UNTRACED))


class BoundsWriter:
    """For one routine."""

    def __init__(self, writer: Writer, tracking: Tracking) -> None:
        self._writer, self._routine = writer, writer.routine
        self._tracking, self._needs = tracking, tracking.needs[writer.routine]
        self.setting_bounds = {instruction for instruction, _ in self._needs.sources}
        self._starts: dict[tuple[Symbol, int, bool], str] = {}
        self._of_roots: dict[Argument | Symbol, Bounds] = {}
        self._of_registers: dict[Symbol, Bounds] = {}
        with writer.in_prologue():
            self._received = {
                slot: self.load(SLOTS + BOUNDS_BYTES * number)
                for slot, number in self._needs.received.items()
            }
        self._results = {offset: self._variable() for offset in self._needs.returned}
        self._returning: dict[Instruction, list[tuple[Operand, Bounds]]] = {}
        for offset, bounds in self._results.items():
            for passed in self._routine.returned[offset]:
                self._returning.setdefault(passed.instruction, []).append((passed.operand, bounds))
        self._passing: dict[Instruction, list[tuple[Operand, int]]] = {}
        for call in self._routine.calls.values():
            for slot, number in (
                tracking.needs[call.callees[0]].received.items() if call.callees else ()
            ):
                passed = call.passed[slot]
                self._passing.setdefault(passed.instruction, []).append((passed.operand, number))
        self._taken: dict[tuple[Call, int], Bounds] = {}

    def _variable(self) -> Bounds:
        """Registers that can be assigned to."""
        bounds = Bounds(*map(self._writer.new, _WIDTHS))
        with self._writer.in_prologue():
            self._assign(bounds, NOTHING, None)
        return bounds

    def _assign(self, target: Bounds, source: Bounds, guard: str | None) -> None:
        for bits, to, given in (
            zip(_WIDTHS, target, source, strict=True) if target != source else ()
        ):
            self._writer.emit(f"mov.b{bits} {to}, {given}", guard)

    def _select(self, a: Bounds, b: Bounds, predicate: str) -> Bounds:
        compute = self._writer.compute
        return Bounds(
            *(
                compute(f"selp.b{bits}", bits, *pair, predicate)
                for bits, *pair in zip(_WIDTHS, a, b, strict=True)
            )
        )

    def load(self, offset: int) -> Bounds:
        """From the context."""
        writer = self._writer
        return Bounds(
            *(
                writer.compute(f"ld.local.u{bits}", bits, f"[{writer.context}+{offset + 8 * i}]")
                for i, bits in enumerate(_WIDTHS)
            )
        )

    def store(self, bounds: Bounds, base: str, offset: int) -> None:
        """To a local address."""
        for i, bits in enumerate(_WIDTHS):
            self._writer.emit(f"st.local.u{bits} [{base}+{offset + 8 * i}], {bounds[i]}")

    def size_of(self, variable: Symbol) -> int | None:
        """None where the launch decides."""
        assert variable.declared
        is_dynamic = variable.space == "shared" and variable.declared.length == 0
        return self._writer.program.dynamic_shared_bytes if is_dynamic else variable.declared.size

    def address_of(self, root: Argument | Symbol, bits: int, generic: bool) -> str:
        """Where a root starts."""
        writer = self._writer
        if isinstance(root, Argument):
            name = self._routine.body.params[root.param].name
            return writer.compute("ld.param.u64", 64, f"[{name}+{root.offset}]")
        if (root, bits, generic) not in self._starts:
            with writer.in_prologue():
                start = writer.compute(f"mov.u{bits}", bits, root.name)
                if generic:
                    space = self._routine.values.space_of_root(root)
                    if space == "param":
                        self._require_generic_params(self._routine.function.start)
                    start = writer.compute(f"cvta.{space}.u64", 64, start)
            self._starts[root, bits, generic] = start
        return self._starts[root, bits, generic]

    def first_byte(self, group: Group) -> tuple[str, int]:
        """Gives a register with its address, and that register's width."""
        writer, base = self._writer, group.access.address.base
        if base is None:
            return writer.compute("mov.u64", 64, group.offset % (1 << 64)), 64
        if base.bits:
            return writer.add(base.name, group.offset, base.bits), base.bits
        generic = group.access.space is None
        bits = 64 if generic or base.space in ("global", "const") else 32
        return writer.add(self.address_of(base, bits, generic), group.offset, bits), bits

    def possible_tags(self, operand: Operand | None) -> int:
        """The bits that the tag of a traced operand may have."""
        return self._tracking.possible_tags(self._routine, operand)

    def subject_of(self, root: Argument | Symbol) -> int:
        """What a report names."""
        params = self._routine.body.params if self._writer.is_kernel else []
        index = (
            root.param
            if isinstance(root, Argument)
            else params.index(root)
            if root in params
            else -1
        )
        return index + 1 if index + 1 < UNTRACED else 0

    def of_root(self, root: Argument | Symbol) -> Bounds:
        """They are worked out once, at the start."""
        if isinstance(root, Symbol) and root.depth > 2:  # An argument of a call.
            return NOTHING
        if root not in self._of_roots:
            with self._writer.in_prologue():
                self._of_roots[root] = self._measure(root)
        return self._of_roots[root]

    def _measure(self, root: Argument | Symbol) -> Bounds:
        compute, start = self._writer.compute, self.address_of(root, 64, True)
        tag = tag_of(self._routine.values.space_of_root(root)) | self.subject_of(root)
        tag |= Tag.READ_ONLY * (root in self._writer.program.formats)
        if isinstance(root, Argument):
            word, _ = self._writer.limit(Limit(*root), 64)
            is_read_only = compute("setp.lt.s64", 1, word, 0)
            size = compute("and.b64", 64, word, (1 << 63) - 1)
            return Bounds(
                start, size, compute("selp.b32", 32, tag | Tag.READ_ONLY, tag, is_read_only)
            )
        if (known := self.size_of(root)) is not None:
            return Bounds(start, str(known), str(tag))
        return Bounds(
            start,
            compute("cvt.u64.u32", 64, compute("mov.u32", 32, "%dynamic_smem_size")),
            str(tag),
        )

    def of(self, operand: Operand | None) -> Bounds:
        """Of an operand that is traced."""
        operand = base_of(operand)
        if not isinstance(operand, Symbol):
            return NOTHING
        root = self._routine.values.of(operand, operand.bits or 64).root
        if isinstance(root, Argument | Symbol):
            return self.of_root(root)
        if root is Root.TRACKED and operand not in self._of_registers:
            self._of_registers[operand] = self._variable()
        return self._of_registers.get(operand, NOTHING)

    def generic(self, address: str, bits: int, space: str | None, instruction: Instruction) -> str:
        """Gives the generic form of an address."""
        writer = self._writer
        if space == "param" and not writer.is_kernel:
            space = "local"
        if space == "param":
            self._require_generic_params(instruction.statement.start)
        wide = address if bits == 64 else writer.compute("cvt.u64.u32", 64, address)
        return wide if space in (None, "global") else writer.compute(f"cvta.{space}.u64", 64, wide)

    def _require_generic_params(self, position: int) -> None:
        program = self._writer.program
        if program.version < (7, 7) or program.target < 70:
            reason = "a choice between parameters' addresses, which takes PTX 7.7 and sm_70"
            raise UnreadableError(position, reason)

    def resolve(self, pointer: str, from_afar: bool) -> Bounds:
        """Searches for the bounds of a generic address."""
        writer = self._writer
        if from_afar:
            start = writer.setting(fencing.RESERVATION)
            size = writer.setting(fencing.RESERVATION + 8)
            if writer.program.trusts_reservation(self._routine):
                return Bounds(start, size, str(RESERVATION_TAG))
            bounds = Bounds(start, size, writer.compute("mov.b32", 32, RESERVATION_TAG))
            found = writer.label()
            distance = writer.compute("sub.s64", 64, pointer, start)
            writer.emit(f"bra {found}", writer.compute("setp.lt.u64", 1, distance, size))
        writer.uses_table = True
        writer.emit("{")
        names = f"{library.PREFIX}_0", f"{library.PREFIX}_1"
        for name, value in zip(names, (pointer, writer.context), strict=True):
            writer.emit(f".param .b64 {name}; st.param.b64 [{name}], {value}")
        writer.emit(f"call {library.RESOLVE}, ({', '.join(names)}); }}")
        resolved = self.load(library.RESOLVED)
        if not from_afar:
            return resolved
        self._assign(bounds, resolved, None)
        writer.emit(f"{found}:")
        return bounds

    def before(self, instruction: Instruction) -> None:
        """Hands over the bounds of what it passes or returns."""
        for operand, number in self._passing.get(instruction, ()):
            self.store(self.of(operand), self._writer.context, SLOTS + BOUNDS_BYTES * number)
        for operand, bounds in self._returning.get(instruction, ()):
            self._assign(bounds, self.of(operand), guard_of(instruction))

    def after(self, instruction: Instruction) -> None:
        """Gives bounds to the registers that it has set."""
        if (
            (call := self._routine.calls.get(instruction))
            and call.callees
            and call.target.space != "reg"
        ):
            for offset, number in self._tracking.needs[call.callees[0]].returned.items():
                if not instruction.guard:
                    self._assign(
                        self._result_of(call, offset),
                        self.load(SLOTS + BOUNDS_BYTES * number),
                        None,
                    )
        for register in instruction.writes:
            if (source := self._needs.sources.get((instruction, register))) is None:
                continue
            flow, origins = (
                self._routine.flow,
                source.operands if isinstance(source, Copied) else [],
            )
            is_stable = not isinstance(source, Returned) and all(
                not isinstance(each, Address)
                and (each not in self._needs.registers or flow.sole_definition(each))
                for each in origins
            )
            bounds = self._from(source, instruction, register)
            if is_stable and flow.sole_definition(register) and register not in self._of_registers:
                self._of_registers[register] = bounds
            else:
                self._assign(self.of(register), bounds, guard_of(instruction))

    def _result_of(self, call: Call, offset: int) -> Bounds:
        if (call, offset) not in self._taken:
            self._taken[call, offset] = self._variable()
        return self._taken[call, offset]

    def _from(self, source: Source, instruction: Instruction, register: Symbol) -> Bounds:
        if isinstance(source, Rooted):
            return self.of_root(source.root)
        if isinstance(source, Received):
            return self._received[source.slot]
        if isinstance(source, Returned):
            result = self._routine.accesses[instruction][0].address.base
            assert result
            return self._result_of(self._routine.call_with_result[result], source.offset)
        if isinstance(source, Resolved):
            converted = instruction.name == "cvta" and "to" in instruction.qualifiers
            space = (
                space_of(instruction) if converted else "shared" if register.bits == 32 else None
            )
            if register.bits not in (32, 64):
                return NOTHING
            return self.resolve(
                self.generic(register.name, register.bits, space, instruction), source.from_afar
            )
        given = [self.of(each) for each in source.operands] or [NOTHING]
        if isinstance(source, Selected) and instruction.name != "selp":
            side = int(source.operands[0] is register)  # That one has been overwritten.
            bits, other = register.bits, instruction.texts[1 + side]
            is_it = self._writer.compute(f"setp.eq.u{bits}", 1, register.name, other)
            return self._select(given[side], given[1 - side], is_it)
        if isinstance(source, Selected):
            predicate = instruction.texts[-1]
            return self._select(given[0], given[1], self._writer.plain(predicate))
        if len(given) == 1:
            return given[0]
        return self._select(
            given[0], given[1], self._writer.compute("setp.ne.u64", 1, given[0].size, 0)
        )

    def on_return(self) -> None:
        """Hands back the bounds of a function's result, unless that points into its own frame."""
        writer, body = self._writer, self._routine.body
        for offset, bounds in self._results.items():
            for variable in (*body.variables, *body.params):
                if variable in self._of_roots and variable.space in ("local", "param"):
                    is_own = writer.compute(
                        "setp.le.u64",
                        1,
                        writer.compute("sub.s64", 64, self._of_roots[variable].start, bounds.start),
                        bounds.size,
                    )
                    writer.emit(f"mov.b64 {bounds.size}, 0", is_own)
            self.store(bounds, writer.context, SLOTS + BOUNDS_BYTES * self._needs.returned[offset])
