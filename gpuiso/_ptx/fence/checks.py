"""Writes the check before each access. One that fails is skipped, and the thread notes a fault."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gpuiso._base.fencing import UNTRACED, Cause, Limit
from gpuiso._ptx.fence.allowlist import WHOLE_WARP, Access
from gpuiso._ptx.fence.bounds import BoundsWriter
from gpuiso._ptx.fence.flow import Block
from gpuiso._ptx.fence.indexes import Indexes
from gpuiso._ptx.fence.library import Tag, outside
from gpuiso._ptx.fence.tracking import is_traced
from gpuiso._ptx.fence.values import Argument, Value
from gpuiso._ptx.fence.writer import Writer, guard_of, negated
from gpuiso._ptx.scopes import Instruction, Symbol

_ALL_LANES_COUNT_UP_TO = 75  # The newest target whose ldmatrix needs an address from every lane.


class Verdict(NamedTuple):
    """What a check leaves for its accesses."""

    passed: str | None = None  # A guard, which includes the instruction's own.
    base: str | None = None  # Where the first of them goes instead, if it was clamped.
    is_hopeless: bool = False


class Group:
    """Accesses at fixed distances from each other, which run together and so share a check."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.offset = self._last = access.address.offset
        self.verdict: Verdict | None = None

    def add(self, offset: int) -> None:
        """Widens it."""
        self.offset, self._last = min(self.offset, offset), max(self._last, offset)

    @property
    def span(self) -> int:
        """From the first byte to the last."""
        return self._last - self.offset + self.access.span


class Checks:
    """For one routine."""

    def __init__(self, writer: Writer, bounds: BoundsWriter) -> None:
        self._writer, self._bounds, self._routine = writer, bounds, writer.routine
        self._values, self._indexes = writer.routine.values, Indexes(writer)
        self._groups: dict[tuple[Instruction, int], Group] = {}

    def begin(self, block: Block) -> None:
        """Groups a block's accesses."""
        groups: dict[object, Group] = {}
        versions: Counter[Symbol | None] = Counter()
        for instruction in block.instructions:
            for access in self._routine.accesses.get(instruction, ()):
                base, offset = access.address
                key: object = instruction, access.position
                if base and base.bits and access.amount is None:
                    registers = base, versions[base], instruction.guard, versions[instruction.guard]
                    line = instruction.location and instruction.location[:2]
                    kind = (
                        instruction.opcode if instruction.name in WHOLE_WARP else instruction.name
                    )
                    form = kind, access.position, access.space, access.span, offset % access.span
                    key = registers, instruction.negated, line, form
                group = self._groups[instruction, access.position] = groups.setdefault(
                    key, Group(access)
                )
                group.add(offset)
            for register in instruction.writes:
                versions[register] += 1

    def write(self, instruction: Instruction) -> None:
        """Emits an instruction's checks, and rewrites it to heed them."""
        writer, guard = self._writer, guard_of(instruction)
        texts, passed = list(instruction.texts), None
        for access in self._routine.accesses[instruction]:
            group = self._groups.pop((instruction, access.position))
            verdict = group.verdict = group.verdict or self._check(group)
            if verdict.is_hopeless:
                writer.replace(instruction.statement)
                return
            if verdict.base:
                texts[access.position] = f"[{verdict.base}+{access.address.offset - group.offset}]"
            passed = writer.both(passed, verdict.passed)
        if passed is None and texts == instruction.texts:
            return
        if passed and not guard:
            # Otherwise a register's old value stays alive, or whatever another kernel left in it.
            for register in instruction.writes:
                if register not in instruction.reads:
                    writer.emit(clearing(register))
        writer.emit(f"{instruction.opcode} {', '.join(texts)}", passed or guard)
        writer.replace(instruction.statement)

    def _check(self, group: Group) -> Verdict:
        writer, access = self._writer, group.access
        instruction, base = access.instruction, access.address.base
        own_guard = guard = guard_of(instruction)
        value = self._values.of(base or 0, (base and base.bits) or 64)
        root, is_fixed = value.root, access.amount is None
        if instruction.name == "cp" and access.amount is not None:
            guard, is_fixed = self._copying(access, guard)
        count = next((each for each in instruction.qualifiers if each in ("x1", "x2")), None)
        if (
            count
            and instruction.name in WHOLE_WARP
            and writer.program.target > _ALL_LANES_COUNT_UP_TO
        ):
            lane = writer.compute("mov.u32", 32, "%laneid")
            guard = writer.both(guard, writer.compute("setp.lt.u32", 1, lane, 8 * int(count[1])))
        if (
            is_fixed
            and isinstance(root, Argument)
            and access.space in (None, "global")
            and instruction.name not in WHOLE_WARP
        ):
            verdict = Verdict(self._against_limit(group, root, value, guard))
        elif is_fixed and isinstance(root, Symbol) and self._suits(access, root):
            verdict = self._against_variable(group, root, value, guard)
        else:
            verdict = Verdict(self._against_bounds(group, value, guard, is_fixed))
        passed = verdict.passed
        if passed and guard and guard != own_guard:  # It does no harm where it was not checked.
            either = writer.compute(
                "or.pred", 1, writer.plain(passed), writer.plain(negated(guard))
            )
            passed = writer.both(own_guard, either)
        if passed and instruction.name in WHOLE_WARP:  # No lane can be left out, so all stop.
            agreed = writer.new(1)
            writer.emit(f"mov.pred {agreed}, 1")
            writer.emit(f"vote.sync.all.pred {agreed}, {passed}, -1", own_guard)
            writer.stop(f"!{agreed}")
            passed = None
        return verdict._replace(passed=passed)

    def _copying(self, access: Access, guard: str | None) -> tuple[str | None, bool]:
        """Gives whether a cp.async reads at all, and whether it then reads its whole size."""
        writer, amount = self._writer, access.amount
        if isinstance(amount, Symbol) and amount.bits == 1:
            return writer.both(guard, f"!{amount.name}"), True
        known = self._values.of(amount, 32).range
        if known.low == access.span == known.high:
            return guard, True
        return writer.both(
            guard, writer.compute("setp.ne.u32", 1, amount, 0)
        ), known.bits == access.span

    def _suits(self, access: Access, variable: Symbol) -> bool:
        """Whether the variable's memory allows this kind of access."""
        space = self._values.space_of_root(variable)
        is_named = access.address.base is variable
        if variable.space == "param" and access.space == "param":
            is_own = variable.depth == 1 and (self._writer.is_kernel or not is_named)
            return (is_named or variable.depth == 1) and not (access.writes and is_own)
        tag = 0 if space == "global" else Tag.NOT_GLOBAL.value
        tag |= Tag.NOT_SHARED.value * (space != "shared") | Tag.PRIVATE.value * (
            space not in ("global", "shared")
        )
        is_writable = not access.writes or space not in ("const", "param")
        return (
            access.space in (None, space)
            and is_writable
            and not tag & _ruled_out(access)
            and variable.depth <= 2
        )

    def _against_limit(self, group: Group, root: Argument, value: Value, guard: str | None) -> str:
        writer, access = self._writer, group.access
        assert access.address.base
        is_aligned = _is_aligned(value, group)  # Then the host tests the argument.
        limit = Limit(*root, 1, group.span, access.alignment if is_aligned else 1, access.writes)
        index, bits, limit = self._indexes.of(access.address.base, group.offset, limit) or (
            self._distance(group, root, 64, True), 64, limit
        )  # fmt: skip
        register, number = writer.limit(limit, bits)
        place = writer.place_of(access.instruction)
        cause = Cause.STORE_PAST_LIMIT if access.writes else Cause.LOAD_PAST_LIMIT
        passed = writer.require(
            f"lt.u{bits}", index, register, guard, writer.code(place, cause, number)
        )
        if is_aligned:
            return passed
        code = writer.code(place, Cause.MISALIGNED, self._bounds.subject_of(root))
        return self._require_aligned(*self._address(group), access.alignment, passed, code)

    def _against_variable(
        self, group: Group, root: Symbol, value: Value, guard: str | None
    ) -> Verdict:
        writer, access = self._writer, group.access
        assert root.declared and access.address.base
        space, size = self._values.space_of_root(root), self._bounds.size_of(root)
        is_named, generic = access.address.base is root, access.space is None
        is_related = is_named or space == "global" or value.generic == generic
        starts_aligned = self._alignment_of(root) >= access.alignment
        is_aligned = is_related and starts_aligned and _is_aligned(value, group)
        lowest, highest = value.range.low + group.offset, value.range.high + group.offset
        is_inside = is_related and size is not None and lowest >= 0 and highest + group.span <= size
        if is_inside and is_aligned:
            return Verdict()
        place, subject = (
            writer.place_of(access.instruction, root.name),
            self._bounds.subject_of(root),
        )
        code = writer.code(place, _cause(access), subject)
        misaligned = writer.code(place, Cause.MISALIGNED, subject)
        if root.space == "param" and is_named:  # What follows would take it for an argument.
            writer.stop(guard, misaligned if is_inside else code)
            return Verdict(is_hopeless=True)
        bits = access.address.base.bits or (64 if generic or space == "global" else 32)
        passed = guard
        if not is_inside:
            start = self._bounds.address_of(root, bits, generic)
            address, _ = self._address(group)
            distance = writer.compute(f"sub.s{bits}", bits, address, start)
            passed = writer.require(
                f"lt.u{bits}", distance, self._room(size, group.span, bits), guard, code
            )
        if not is_aligned:
            passed = self._require_aligned(
                *self._address(group), access.alignment, passed, misaligned
            )
        if (
            access.writes
            or space == "global"
            or is_inside
            or not starts_aligned
            or size is None
            or size < group.span
        ):
            return Verdict(passed)
        # A load that is clamped needs no predicate, and no zeros in its registers.
        clamped = writer.compute(f"min.u{bits}", bits, distance, size - group.span)
        clamped = writer.compute(f"and.b{bits}", bits, clamped, -access.alignment)
        if is_aligned and value.range.alignment > access.alignment and group.offset % 16 == 0:
            clamped = writer.compute(f"and.b{bits}", bits, clamped, -min(value.range.alignment, 16))
        return Verdict(base=writer.compute(f"add.s{bits}", bits, start, clamped))

    def _alignment_of(self, variable: Symbol) -> int:
        assert variable.declared
        entry, params = self._routine.entry, self._routine.body.params
        offset = (
            entry.params[params.index(variable)].offset
            if entry and entry.params and variable in params
            else 1
        )
        return max(variable.declared.alignment, (offset | 16) & -(offset | 16))

    def _room(self, size: int | None, span: int, bits: int) -> int | str:
        """At how many distances from the start an access fits."""
        if size is not None:
            return min(max(size - span + 1, 0), (1 << bits) - 1)
        compute = self._writer.compute
        room = compute(
            "sub.s32", 32, compute("mov.u32", 32, "%dynamic_smem_size"), min(span - 1, 1 << 30)
        )
        room = compute("max.s32", 32, room, 0)
        return room if bits == 32 else compute("cvt.u64.u32", 64, room)

    def _against_bounds(self, group: Group, value: Value, guard: str | None, is_fixed: bool) -> str:
        writer, access = self._writer, group.access
        compute, instruction, base = writer.compute, access.instruction, access.address.base
        if base and not base.bits and not self._is_nameable(access, base):
            address, bounds = compute("mov.u64", 64, 0), self._bounds.of(None)
        else:
            address = self._bounds.generic(*self._address(group), access.space, instruction)
            from_afar = access.space in (None, "global")
            bounds = (
                self._bounds.of(base)
                if is_traced(value)
                else self._bounds.resolve(address, from_afar)
            )
        place = writer.place_of(
            instruction, value.root.name if isinstance(value.root, Symbol) else None
        )
        subject = (
            int(bounds.tag) & UNTRACED
            if bounds.tag.isdigit()
            else compute("and.b32", 32, bounds.tag, UNTRACED)
        )
        code = writer.code(place, _cause(access), subject)
        misaligned = writer.code(place, Cause.MISALIGNED, subject)
        last: int | str = group.span - 1
        if instruction.name == "wmma":
            last, guard = self._last_of_fragment(access, address, guard, misaligned)
        elif not is_fixed:
            guard = writer.require("le.u32", access.amount, access.span, guard, code)
            last = compute("sub.s64", 64, compute("cvt.u64.u32", 64, access.amount), 1)
        room = compute("max.s64", 64, compute("sub.s64", 64, bounds.size, last), 0)
        passed = writer.require(
            "lt.u64", compute("sub.s64", 64, address, bounds.start), room, guard, code
        )
        space = "local" if access.space == "param" and not writer.is_kernel else access.space
        if ruled_out := _ruled_out(access) | (outside(space) if space else 0):
            passed = writer.require(
                "eq.u32", compute("and.b32", 32, bounds.tag, ruled_out), 0, passed, code
            )
        if access.writes:
            flag = compute("and.b32", 32, bounds.tag, Tag.READ_ONLY.value)
            passed = writer.require(
                "eq.u32", flag, 0, passed, writer.code(place, Cause.READ_ONLY, subject)
            )
        return (
            self._require_aligned(address, 64, access.alignment, passed, misaligned)
            if access.alignment > 1
            else passed
        )

    def _is_nameable(self, access: Access, variable: Symbol) -> bool:
        return variable.depth <= 2 and access.space in (None, variable.space)

    def _last_of_fragment(
        self, access: Access, address: str, guard: str | None, misaligned: int | str
    ) -> tuple[str, str]:
        """Gives the distance of a wmma fragment's last byte, and whether its stride is sound."""
        writer, compute = self._writer, self._writer.compute
        stride = compute("mov.b32", 32, access.amount)
        own = compute("xor.b32", 32, compute("cvt.u32.u64", 32, address), stride)
        first = compute("mov.b32", 32, own)
        writer.emit(f"shfl.sync.idx.b32 {first}, {own}, 0, 31, -1", guard)
        passed = writer.require("eq.u32", own, first, guard, misaligned)
        passed = writer.require("ge.s32", stride, 0, passed, misaligned)
        bits = compute("mul.wide.u32", 64, stride, access.item_bits)
        passed = self._require_aligned(bits, 64, 8 * access.alignment, passed, misaligned)
        rows = compute("mul.lo.u64", 64, compute("shr.u64", 64, bits, 3), access.rows - 1)
        return writer.add(rows, access.span - 1, 64), passed

    def _address(self, group: Group) -> tuple[str, int]:
        """Gives a register with the first byte's address, and its width."""
        writer, base = self._writer, group.access.address.base
        if base is None:
            return writer.compute("mov.u64", 64, group.offset % (1 << 64)), 64
        if base.bits:
            return writer.add(base.name, group.offset, base.bits), base.bits
        generic = group.access.space is None
        bits = 64 if generic or base.space == "global" else 32
        return writer.add(self._bounds.address_of(base, bits, generic), group.offset, bits), bits

    def _distance(self, group: Group, root: Argument, bits: int, generic: bool) -> str:
        address, _ = self._address(group)
        return self._writer.compute(
            "sub.s64", 64, address, self._bounds.address_of(root, bits, generic)
        )

    def _require_aligned(
        self, address: str, bits: int, alignment: int, guard: str | None, code: int | str
    ) -> str:
        writer = self._writer
        low = address if bits == 32 else writer.compute("cvt.u32.u64", 32, address)
        return writer.require(
            "eq.u32", writer.compute("and.b32", 32, low, alignment - 1), 0, guard, code
        )

    def before(self, instruction: Instruction) -> None:
        """Keeps an index that a later check compares."""
        self._indexes.note(instruction)


def _is_aligned(value: Value, group: Group) -> bool:
    """Whether its distance from the root is."""
    known, alignment = value.range, group.access.alignment
    if known.low == known.high:
        return (known.low + group.offset) % alignment == 0
    return known.alignment >= alignment and group.offset % alignment == 0


def _cause(access: Access) -> Cause:
    return Cause.BAD_STORE if access.writes else Cause.BAD_LOAD


def _ruled_out(access: Access) -> int:
    """The memory in which a generic address would not serve this instruction."""
    name, qualifiers = access.instruction.name, access.instruction.qualifiers
    if name in ("ldmatrix", "stmatrix"):
        return Tag.NOT_SHARED.value
    if (
        name == "ldu"
        or "v8" in qualifiers
        or (name in ("atom", "red") and {"v2", "v4"} & {*qualifiers})
    ):
        return Tag.NOT_GLOBAL.value
    return Tag.PRIVATE.value if name in ("atom", "red", "wmma") else 0


def clearing(register: Symbol) -> str:
    """The instruction that sets a register to zero."""
    name = register.name
    special = {
        1: f"mov.pred {name}, 0",
        8: f"cvt.u8.u32 {name}, 0",
        128: f"mov.b128 {name}, {{0, 0}}",
    }
    return special.get(register.bits) or f"mov.b{register.bits} {name}, 0"
