"""Writes the check before each access. One that fails is skipped, and the thread notes a fault."""

from __future__ import annotations

from gpuiso._base.fencing import Cause, Limit
from gpuiso._ptx.fence import tracked
from gpuiso._ptx.fence.allowlist import WHOLE_WARP, Access
from gpuiso._ptx.fence.bounds import BoundsWriter
from gpuiso._ptx.fence.groups import Group, Groups, Verdict, line_of
from gpuiso._ptx.fence.indexes import Indexes
from gpuiso._ptx.fence.values import Argument, Value
from gpuiso._ptx.fence.writer import Test, Writer, clearing, guard_of, negated
from gpuiso._ptx.scopes import Instruction, Symbol

_ALL_LANES_COUNT_UP_TO = 75  # The newest target whose ldmatrix needs an address from every lane.
_LONG_RUN = 4
_WIDEST = 16  # Of the accesses that ptxas merges narrower ones into.


class Checks:
    """For one routine."""

    def __init__(self, writer: Writer, bounds: BoundsWriter) -> None:
        self._writer, self._bounds, self._routine = writer, bounds, writer.routine
        self._values = writer.routine.values
        self.groups, self.indexes = Groups(writer.routine), Indexes(writer)

    def write(self, instruction: Instruction) -> None:
        """Emits an instruction's checks, and rewrites it to heed them."""
        writer, guard = self._writer, guard_of(instruction)
        texts, passed = list(instruction.texts), None
        for access in self._routine.accesses[instruction]:
            group = self.groups.of(access)
            verdict = group.verdict = group.verdict or self._check(group)
            if verdict.is_hopeless:
                writer.replace(instruction.statement)
                return
            if verdict.clamped and not access.writes:
                offset = access.address.offset - group.offset
                texts[access.position] = f"[{verdict.clamped}+{offset}]"
            else:
                passed = writer.both(passed, verdict.passed)
        if passed is None and texts == instruction.texts and not instruction.used_bytes_mask:
            return
        # Otherwise a register's old value stays alive, or whatever another kernel left in it.
        for register in instruction.writes if passed and not guard else ():
            if register not in instruction.reads:
                writer.emit(clearing(register))
        if instruction.used_bytes_mask:
            writer.emit(f'.pragma "used_bytes_mask {instruction.used_bytes_mask}"')
        writer.emit(f"{instruction.opcode} {', '.join(texts)}", passed or guard)
        writer.replace(instruction.statement)

    def _check(self, group: Group) -> Verdict:
        writer, access = self._writer, group.access
        instruction, base = access.instruction, access.address.base
        value = self._values.of(base or 0, (base and base.bits) or 64)
        root, is_warps = value.root, instruction.name in WHOLE_WARP
        own_guard = guard_of(instruction)
        guard, is_fixed = self._where_it_counts(access, own_guard)
        if is_fixed and isinstance(root, Argument) and tracked.allows("global", access):
            verdict = Verdict(self._against_limit(group, root, value, guard))
        elif is_fixed and isinstance(root, Symbol) and self._suits(access, root):
            verdict = self._against_variable(group, root, value, guard)
        else:
            verdict = Verdict(tracked.check(writer, self._bounds, group, value, guard, is_fixed))
        passed = None if is_warps and verdict.clamped else verdict.passed
        if passed and guard and guard != own_guard:
            harmless = writer.plain(negated(guard))
            passed = writer.both(own_guard, writer.compute("or.pred", 1, passed, harmless))
        if passed and is_warps:  # No lane can be left out, so all stop.
            agreed = writer.compute("mov.pred", 1, 1)
            writer.emit(f"vote.sync.all.pred {agreed}, {passed}, -1", own_guard)
            writer.stop(f"!{agreed}")
            passed, writer.stops_blameless, writer.is_warp_whole = None, True, not own_guard
        elif passed and not guard and access.writes and _is_long_run(group):
            writer.stop(f"!{passed}")
            return Verdict()
        return verdict._replace(passed=passed)

    def _where_it_counts(self, access: Access, guard: str | None) -> tuple[str | None, bool]:
        """Gives whether a thread's address is used at all, and whether its span is then fixed."""
        writer, amount, instruction = self._writer, access.amount, access.instruction
        if instruction.name in ("ldmatrix", "stmatrix") and "x4" not in instruction.qualifiers:
            if writer.program.target > _ALL_LANES_COUNT_UP_TO:
                lanes = 8 if "x1" in instruction.qualifiers else 16
                lane = writer.compute("mov.u32", 32, "%laneid")
                guard = writer.both(guard, writer.compute("setp.lt.u32", 1, lane, lanes))
        elif instruction.name == "cp" and amount is not None:
            if isinstance(amount, Symbol) and amount.bits == 1:
                return writer.both(guard, f"!{amount.name}"), True
            known = self._values.of(amount, 32).range
            if not known.low == access.span == known.high:
                guard = writer.both(guard, writer.compute("setp.ne.u32", 1, amount, 0))
            return guard, known.bits == access.span
        return guard, amount is None

    def _suits(self, access: Access, variable: Symbol) -> bool:
        """Whether the variable's memory allows this kind of access."""
        is_named = access.address.base is variable
        if variable.space == "param" and access.space == "param":
            is_own = variable.depth == 1 and (self._writer.is_kernel or not is_named)
            return (is_named or variable.depth == 1) and not (access.writes and is_own)
        if variable.depth > 2 or (access.writes and variable in self._writer.program.formats):
            return False
        return tracked.allows(self._values.space_of_root(variable), access)

    def _against_limit(self, group: Group, root: Argument, value: Value, guard: str | None) -> str:
        writer, access, base = self._writer, group.access, group.access.address.base
        assert base
        is_aligned = group.is_aligned(value)  # Then the host tests the argument.
        limit = Limit(*root, 1, group.span, access.alignment if is_aligned else 1, access.writes)
        index, bits = None, 64
        if found := self.indexes.of(base, group.offset, limit):
            index, bits, limit = found
        else:
            limit = limit._replace(is_address=writer.program.has_fast_doubles)
        register, number = writer.limit(limit, bits)
        place = writer.place_of(access.instruction)
        cause = Cause.STORE_PAST_LIMIT if access.writes else Cause.LOAD_PAST_LIMIT
        code, chain = writer.code(place, cause, number), (line_of(access), number)
        tests: list[Test] = [(f"lt.u{bits}", index, register)]
        if index is None:
            address = self._bounds.first_byte(group)[0]
            start = self._bounds.address_of(root, 64, generic=True)
            if limit.is_address:
                tests = writer.between(address, start, register)
            else:
                tests = [("lt.u64", writer.compute("sub.s64", 64, address, start), register)]
        passed = writer.require(tests, guard, code, chain)
        if is_aligned:
            return passed
        tests = writer.lacks(self._bounds.first_byte(group)[0], access.alignment - 1, 64)
        code = writer.code(place, Cause.MISALIGNED, self._bounds.subject_of(root))
        return writer.require_also(passed, tests, guard, code)

    def _against_variable(
        self, group: Group, root: Symbol, value: Value, guard: str | None
    ) -> Verdict:
        writer, access, base = self._writer, group.access, group.access.address.base
        assert base
        space, size = self._values.space_of_root(root), self._bounds.size_of(root)
        generic = access.space is None
        is_related = base is root or space == "global" or value.generic == generic
        starts_aligned = self._routine.alignment_of(root) >= access.alignment
        is_aligned = is_related and starts_aligned and group.is_aligned(value)
        lowest, highest = value.range.low + group.offset, value.range.high + group.offset
        is_inside = is_related and size is not None and lowest >= 0 and highest + group.span <= size
        if is_inside and is_aligned:
            return Verdict()
        place = writer.place_of(access.instruction, root.name)
        subject = self._bounds.subject_of(root)
        code = writer.code(place, group.cause, subject)
        misaligned = writer.code(place, Cause.MISALIGNED, subject)
        if root.space == "param" and lowest == highest and is_related:
            # Were it only skipped, what follows would take its result for an argument.
            writer.stop(guard, misaligned if is_inside else code)
            return Verdict(is_hopeless=True)
        (address, bits), passed = self._bounds.first_byte(group), guard
        # The other spaces heed only the low half of an address.
        used = bits if generic or space in ("global", "const") else 32
        if not is_inside:
            start = self._bounds.address_of(root, bits, generic)
            if distance := self.indexes.distance(base) if base.bits and used == 32 else None:
                distance = writer.add(distance, group.offset, used)
            else:
                distance = writer.compute(f"sub.s{bits}", bits, address, start)
                distance = writer.compute("cvt.u32.u64", 32, distance) if used < bits else distance
            tests = [(f"lt.u{used}", distance, self._room(size, group.span, used))]
            passed = writer.require(tests, guard, code, (line_of(access), root, group.cause))
        if not is_aligned:
            odd = writer.lacks(address, access.alignment - 1, bits)
            passed = writer.require_also(passed, odd, guard, misaligned) if odd else passed
        may_load = access.instruction.name in ("ld", "st", "ldmatrix") and space != "global"
        if is_inside or not (may_load and starts_aligned and size and size >= group.span):
            return Verdict(None if passed == guard else passed)
        assert distance
        clamped = self._clamp(group, value if is_aligned else None, distance, size, used)
        clamped = writer.compute("cvt.u64.u32", 64, clamped) if used < bits else clamped
        return Verdict(passed, writer.compute(f"add.s{bits}", bits, start, clamped))

    def _clamp(self, group: Group, value: Value | None, distance: str, size: int, bits: int) -> str:
        """A clamped load needs no guard, and no zeros. `value` is given if it is aligned."""
        compute, alignment = self._writer.compute, group.access.alignment
        clamped = compute(f"min.u{bits}", bits, distance, size - group.span & -alignment)
        if value is None:
            return compute(f"and.b{bits}", bits, clamped, -alignment)
        known = min(value.range.alignment, (group.offset | _WIDEST) & -(group.offset | _WIDEST))
        if known > alignment < group.span:  # Restated, or ptxas could not merge the loads.
            return compute(f"and.b{bits}", bits, clamped, -known)
        return clamped

    def _room(self, size: int | None, span: int, bits: int) -> int | str:
        """At how many distances from the start an access fits."""
        if size is not None:
            return min(max(size - span + 1, 0), (1 << bits) - 1)
        compute = self._writer.compute
        given = compute("mov.u32", 32, "%dynamic_smem_size")
        room = compute("max.s32", 32, compute("sub.s32", 32, given, min(span - 1, 1 << 30)), 0)
        return room if bits == 32 else compute("cvt.u64.u32", 64, room)


def _is_long_run(group: Group) -> bool:
    """ptxas would branch around so many guarded stores, and that costs more than leaving."""
    return group.count >= _LONG_RUN and group.access.space == "shared"
