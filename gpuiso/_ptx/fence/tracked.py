"""Writes the most general check: against bounds in registers, of a span that may vary."""

from __future__ import annotations

from gpuiso._base.fencing import UNTRACED, Cause
from gpuiso._ptx.fence.allowlist import Access
from gpuiso._ptx.fence.bounds import NOTHING, BoundsWriter
from gpuiso._ptx.fence.groups import Group
from gpuiso._ptx.fence.library import Tag, outside, tag_of
from gpuiso._ptx.fence.tracking import is_traced
from gpuiso._ptx.fence.values import Value
from gpuiso._ptx.fence.writer import Writer
from gpuiso._ptx.scopes import Symbol


def _ruled_out(access: Access, space: str | None) -> int:
    """The tags of memory that an address in `space` must not be in, for this instruction."""
    name, qualifiers = access.instruction.name, access.instruction.qualifiers
    tags = outside(space) if space else 0
    if name in ("ldmatrix", "stmatrix"):
        return tags | Tag.NOT_SHARED
    is_atomic = name in ("atom", "red")
    if name == "ldu" or "v8" in qualifiers or (is_atomic and {"v2", "v4"} & {*qualifiers}):
        return tags | Tag.NOT_GLOBAL
    return tags | Tag.PRIVATE if is_atomic or name == "wmma" else tags


def allows(space: str, access: Access) -> bool:
    """Whether memory in this space can take this kind of access."""
    return not tag_of(space) & (_ruled_out(access, access.space) | Tag.READ_ONLY * access.writes)


def check(
    writer: Writer,
    tracker: BoundsWriter,
    group: Group,
    value: Value,
    guard: str | None,
    is_fixed: bool,
) -> str:
    """Gives the guard for the group's accesses."""
    compute, access = writer.compute, group.access
    instruction, base = access.instruction, access.address.base
    possible = tracker.possible_tags(base) if is_traced(value) else -1
    if base and not base.bits and (base.depth > 2 or access.space not in (None, base.space)):
        address, bounds = compute("mov.u64", 64, 0), NOTHING
    else:
        address = tracker.generic(*tracker.first_byte(group), access.space, instruction)
        from_afar = access.space in (None, "global")
        bounds = tracker.of(base) if is_traced(value) else tracker.resolve(address, from_afar)
    variable = value.root.name if isinstance(value.root, Symbol) else None
    place = writer.place_of(instruction, variable)
    subject = compute("and.b32", 32, bounds.tag, UNTRACED)
    code = writer.code(place, group.cause, subject)
    misaligned = writer.code(place, Cause.MISALIGNED, subject)
    last: int | str = group.span - 1
    if instruction.name == "wmma":
        last, guard = _last_of_fragment(writer, access, address, guard, misaligned)
    elif not is_fixed:
        guard = writer.require([("le.u32", access.amount, access.span)], guard, code)
        last = compute("sub.s64", 64, compute("cvt.u64.u32", 64, access.amount), 1)
    end = compute("sub.s64", 64, compute("add.s64", 64, bounds.start, bounds.size), last)
    space = "local" if access.space == "param" and not writer.is_kernel else access.space
    tests = writer.between(address, bounds.start, end)
    tests += writer.lacks(bounds.tag, _ruled_out(access, space) & possible)
    passed = writer.require(tests, guard, code)
    if tests := writer.lacks(bounds.tag, Tag.READ_ONLY * access.writes & possible):
        read_only = writer.code(place, Cause.READ_ONLY, subject)
        passed = writer.require_also(passed, tests, guard, read_only)
    tests = writer.lacks(address, access.alignment - 1, 64)
    return writer.require_also(passed, tests, guard, misaligned)


def _last_of_fragment(
    writer: Writer, access: Access, address: str, guard: str | None, misaligned: int | str
) -> tuple[str, str]:
    """Gives the distance of a wmma fragment's last byte, and whether its stride is sound."""
    compute = writer.compute
    stride = compute("mov.b32", 32, access.amount)
    own = compute("xor.b32", 32, compute("cvt.u32.u64", 32, address), stride)
    first = compute("mov.b32", 32, own)
    writer.emit(f"shfl.sync.idx.b32 {first}, {own}, 0, 31, -1", guard)
    odd = writer.lacks(stride, 1 << 31 | 8 * access.alignment // access.item_bits - 1)
    passed = writer.require([("eq.u32", own, first), *odd], guard, misaligned)
    bits = compute("mul.wide.u32", 64, stride, access.item_bits * (access.rows - 1))
    return writer.add(compute("shr.u64", 64, bits, 3), access.span - 1, 64), passed
