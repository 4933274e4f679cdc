"""Traces each address to its root: the argument or the variable that it was computed from.

A root is a guess, and a wrong one gives a false report, never an escape. But the range beside it is
certain: of an integer's value, or of an address's distance from the start of its root.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, IntEnum
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple, TypeAlias

from gpuiso._ptx.fence import ranges
from gpuiso._ptx.fence.allowlist import space_of
from gpuiso._ptx.fence.flow import Flow
from gpuiso._ptx.fence.ranges import Range, anything, constant
from gpuiso._ptx.scopes import Address, Body, Instruction, Operand, Symbol

_WIDTHS = {f"{letter}{bits}": bits for letter in "bsu" for bits in (8, 16, 32, 64)}
_BINARY = frozenset(["and", "or", "xor", "shl", "shr", "min", "max", "div", "rem"])
_CARRY_ROOTS = frozenset(["mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or", "xor"])
_CARRY_ROOTS |= {"min", "max"}
_COMPUTED = _BINARY | _CARRY_ROOTS | {"mul", "neg", "bfe"}
_DEPENDENT = _COMPUTED | {"ld", "ldu"}
_FAR = 1 << 24  # No address in a 32-bit space wraps this near to its root.
# How often a value may grow before its bounds are given up.
_PATIENCE, _PATIENCE_WITH_COUNTERS = 12, 4


class Argument(NamedTuple):
    """Eight bytes of a kernel's parameter."""

    param: int
    offset: int


class Root(Enum):
    """The root is known only at run time, so its bounds travel with the address."""

    TRACKED = 1


class Strength(IntEnum):
    """How likely it is to be an address. In a sum, the stronger operand is the address."""

    INTEGER = 0
    DIFFERENCE = 1
    MAYBE = 2
    ADDRESS = 3


Origin: TypeAlias = Argument | Symbol | Root | None


class Value(NamedTuple):
    """What is known of a register, wherever it is read."""

    root: Origin
    strength: Strength
    range: Range
    generic: bool = False  # Of an address in any space but the global one.

    @property
    def is_constant(self) -> bool:
        """Whether it is one known integer."""
        return self.root is None and self.range.low == self.range.high


@lru_cache(maxsize=1024)
def _integer_types(opcode: str) -> tuple[list[str], set[str]]:
    """Gives its other qualifiers too."""
    qualifiers = opcode.split(".")[1:]
    return [each for each in qualifiers if each in _WIDTHS], set(qualifiers) - _WIDTHS.keys()


def _integer(known: Range) -> Value:
    return Value(None, Strength.INTEGER, known)


def _tracked(strength: Strength, width: int) -> Value:
    return Value(Root.TRACKED, strength, anything(width))


def _number(value: Value, width: int) -> Range:
    return value.range if value.root is None else anything(width)


def _join(a: Value, b: Value, width: int) -> Value:
    strength = max(a.strength, b.strength)
    if a.root == b.root and a.generic == b.generic:
        return Value(a.root, strength, ranges.either(a.range, b.range), a.generic)
    for rooted, other in ((a, b), (b, a)):
        if other.is_constant or other.root == rooted.root:  # A null pointer, as a rule.
            return Value(
                rooted.root, strength, anything(width), rooted.generic and other.is_constant
            )
    return _tracked(strength, width)


class Values:
    """`block` bounds the threads along each axis."""

    def __init__(
        self, body: Body, flow: Flow, wanted: Iterable[Operand | None], block: tuple[int, int, int]
    ) -> None:
        self._flow, self._known = flow, dict[Symbol, Value]()
        self.param_numbers = {each: index for index, each in enumerate(body.params)}
        self._is_kernel = body.function.is_kernel
        self._pointers = {
            param
            for param, text in zip(
                body.params, (body.function.header["params"] or "").split(","), strict=False
            )
            if ".ptr" in text
        }
        self._specials = {
            "%laneid": (0, 31),
            "%ctaid.x": (0, 2**31 - 2),
            "%nctaid.x": (1, 2**31 - 1),
        }
        for axis, threads in zip("xyz", block, strict=True):
            self._specials |= {f"%tid.{axis}": (0, threads - 1), f"%ntid.{axis}": (1, threads)}
            self._specials.setdefault(f"%ctaid.{axis}", (0, 65534))
            self._specials.setdefault(f"%nctaid.{axis}", (1, 65535))
        for register in flow.unset:  # The fence clears these.
            self._known[register] = _integer(constant(0, register.bits))
        for register in body.params:
            if register.space == "reg":
                self._known[register] = _integer(anything(register.bits))
        self._solve([*{each: None for each in wanted if isinstance(each, Symbol) and each.bits}])

    def of(self, operand: Operand | None, width: int = 64) -> Value:
        """`width` is that of the instruction that reads it."""
        if isinstance(operand, Symbol):
            if operand.bits:
                known = self._known.get(operand)
                if known and operand.bits == width:
                    return known
                if known and known.root is None and operand.bits > width:
                    return _integer(ranges.within(*known.range, width))
            elif operand.declared:
                return Value(operand, Strength.ADDRESS, constant(0, width))
        elif isinstance(operand, int):
            return _integer(constant(operand, width))
        elif isinstance(operand, Address):
            base = self.of(operand.base or 0, width)
            return base._replace(
                range=ranges.add(base.range, constant(operand.offset, width), width)
            )
        elif isinstance(operand, str) and operand in self._specials:
            return _integer(ranges.within(*self._specials[operand], -1, width))
        return _integer(anything(width))

    def _solve(self, wanted: list[Symbol]) -> None:
        needed, users = set(wanted), defaultdict(list)
        relevant: set[Instruction] = set()
        while wanted:
            for instruction in self._flow.definitions.get(wanted.pop(), ()):
                relevant.add(instruction)
                if instruction.name in _DEPENDENT:
                    for register in instruction.reads:
                        if register.bits > 1 and register not in needed:
                            needed.add(register)
                            wanted.append(register)
        order = [
            each for block in self._flow.blocks for each in block.instructions if each in relevant
        ]
        for rank, instruction in enumerate(order):
            for register in self._inputs(instruction):
                users[register].append(rank)
        waiting, queued = list(range(len(order))), [True] * len(order)
        changes: defaultdict[Symbol, int] = defaultdict(int)
        while waiting:
            queued[rank := heappop(waiting)] = False
            instruction = order[rank]
            for register in instruction.writes:
                new, old = self.result(instruction, register), self._known.get(register)
                if old is not None:
                    if (new := _join(old, new, register.bits)) == old:
                        continue
                    changes[register] += 1
                    is_counter = instruction.name != "selp" and not self._flow.sole_definition(
                        register
                    )
                    if changes[register] > (_PATIENCE_WITH_COUNTERS if is_counter else _PATIENCE):
                        bits = -new.range.alignment if changes[register] < 2 * _PATIENCE else -1
                        new = new._replace(range=anything(register.bits, bits))
                self._known[register] = new
                for user in users[register]:
                    if not queued[user]:
                        queued[user] = True
                        heappush(waiting, user)

    def _inputs(self, instruction: Instruction) -> list[Symbol]:
        if instruction.name != "selp":
            return instruction.reads if instruction.name in _DEPENDENT else []
        feeding = filter(None, map(self._flow.sole_definition, instruction.reads))
        return [*instruction.reads, *(each for source in feeding for each in source.reads)]

    def result(self, instruction: Instruction, register: Symbol) -> Value:
        """What one instruction puts in a register."""
        name, width = instruction.name, register.bits
        if name in ("ld", "ldu", "atom"):
            return self._loaded(instruction, register)
        types, others = _integer_types(instruction.opcode)
        if name not in _COMPUTED or not types or instruction.operands[0] is not register:
            return _integer(anything(width))
        size, signed = _WIDTHS[types[-1]], types[-1][0] == "s"
        if name == "cvt" and len(types) == 2 and not others and len(instruction.operands) == 2:
            return self._converted(self.of(instruction.operands[1], size), types, width)
        if name == "cvta" and size == width and len(instruction.operands) == 2:
            return self._moved_to_space(instruction, width)
        wide = "wide" in others
        if others - {"lo", "wide"} or width != size * (1 + wide) or len(instruction.operands) < 2:
            return _integer(anything(width))
        sources = [self.of(each, size) for each in instruction.operands[1:]]
        a, b = sources[0], sources[1 % len(sources)]
        if name == "mov":
            return a
        if name == "selp":
            a, b = (self._when_chosen(instruction, side, sources[side]) for side in (0, 1))
            return _join(a, b, width)
        if name in ("mul", "mad"):
            factors = [ranges.convert(_number(each, size), size, signed, width) for each in (a, b)]
            a = _integer(ranges.multiply(factors[0], factors[1], width))
            if name == "mul":
                return a
            name, b = "add", self.of(instruction.operands[-1], width)
        if name == "add":
            return _sum(a, b, width)
        if name == "sub":
            return _difference(a, b, width)
        if name == "neg":
            return _integer(ranges.subtract(constant(0, width), _number(a, width), width))
        if name == "bfe":
            return _integer(_field(sources, signed, width))
        if name in ("shl", "shr"):
            b = self.of(instruction.operands[-1], 32)
        known = ranges.combine(name, _number(a, width), _number(b, width), signed, width)
        if name in ("min", "max") and a.root and b.root:
            return _join(a, b, width)
        if name in _CARRY_ROOTS and (a.root or b.root) and known.low < 0:
            return _realigned(a, b, width)
        return _integer(known)

    def _when_chosen(self, selection: Instruction, side: int, value: Value) -> Value:
        """In `i > 1 ? 0 : i << 11`, as a pipeline's stage is counted, the shift is of at most 1."""
        define = self._flow.sole_definition
        arm, predicate = selection.operands[1 + side], selection.operands[-1]
        test = define(predicate) if isinstance(predicate, Symbol) else None
        wanted = ("setp.lt.s32", "setp.gt.s32")[side]
        if not (test and test.opcode == wanted and isinstance(arm, Symbol) and arm.bits == 32):
            return value
        result, tested, bound = (*test.operands, None, None)[:3]
        if result is not predicate or not isinstance(tested, Symbol) or not isinstance(bound, int):
            return value
        known, shift = self.of(tested, 32), define(arm)
        if known.root or not define(tested):
            return value
        high = min(known.range.high, constant(bound, 32).low - 1 + side)
        narrowed = ranges.within(known.range.low, max(high, known.range.low), known.range.bits, 32)
        if arm is tested:
            return _integer(narrowed)
        if shift and shift.opcode == "shl.b32" and shift.operands[1:2] == [tested]:
            count = _number(self.of(shift.operands[-1], 32), 32)
            return _integer(ranges.combine("shl", narrowed, count, False, 32))
        return value

    def _loaded(self, instruction: Instruction, register: Symbol) -> Value:
        kind, width = instruction.qualifiers[-1], register.bits
        size = _WIDTHS.get(kind, 0)
        if size == width == 64:
            return self._argument(instruction, register) or _tracked(Strength.MAYBE, width)
        if 0 < size < width:
            return _integer(ranges.convert(anything(size), size, kind[0] == "s", width))
        return _integer(anything(width))

    def _argument(self, instruction: Instruction, register: Symbol) -> Value | None:
        """What a kernel loads from a fixed place in its parameters."""
        space, address = space_of(instruction), instruction.operands[1]
        if not (self._is_kernel and instruction.name == "ld" and isinstance(address, Address)):
            return None
        param, _, distance, generic = self.of(address, (address.base and address.base.bits) or 64)
        if param not in self.param_numbers or space != (None if generic else "param"):
            return None
        assert isinstance(param, Symbol) and param.declared
        offset = distance.low + 8 * lane_of(instruction, register)
        end = (
            distance.low + 8 * len(lanes)
            if isinstance(lanes := instruction.operands[0], list)
            else offset + 8
        )
        if (
            distance.low != distance.high
            or distance.low < 0
            or offset % 8
            or end > param.declared.size
        ):
            return None
        strength = Strength.ADDRESS if param in self._pointers else Strength.MAYBE
        return Value(Argument(self.param_numbers[param], offset), strength, constant(0, 64))

    def _converted(self, source: Value, types: list[str], width: int) -> Value:
        new_size, size = _WIDTHS[types[0]], _WIDTHS[types[1]]
        root = source.root
        in_small_space = isinstance(root, Symbol) and root.space != "global" and not source.generic
        if min(size, new_size) >= 32 and new_size == width:
            if in_small_space:
                return source._replace(range=_if_near(source.range, width))
            if root is Root.TRACKED and source.strength is Strength.ADDRESS:
                return _tracked(Strength.ADDRESS, width)
        known = ranges.convert(_number(source, size), size, types[1][0] == "s", new_size)
        return _integer(ranges.convert(known, new_size, types[0][0] == "s", width))

    def _moved_to_space(self, instruction: Instruction, width: int) -> Value:
        source, space = self.of(instruction.operands[1], width), space_of(instruction)
        root, to_generic = source.root, "to" not in instruction.qualifiers
        if source.is_constant:
            return source if space == "global" else _integer(anything(width))
        if not isinstance(root, Argument | Symbol):
            return _tracked(Strength.ADDRESS, width)
        if space != self.space_of_root(root):
            return Value(root, Strength.ADDRESS, anything(width))
        if space == "global":  # Such an address is its own generic one.
            return source._replace(strength=Strength.ADDRESS)
        known = _if_near(source.range, width) if source.generic != to_generic else anything(width)
        return Value(root, Strength.ADDRESS, known, to_generic)

    def space_of_root(self, root: Argument | Symbol) -> str:
        """Taking the address of a device function's parameter puts it in local memory."""
        if isinstance(root, Argument):
            return "global"
        return "local" if root.space == "param" and not self._is_kernel else root.space


def slot_of(instruction: Instruction, lane: int) -> tuple[Symbol, int] | None:
    """The parameter, and the offset in it, of one 64-bit lane of a load or a store."""
    address = instruction.operands[int(instruction.name != "st")]
    if not (isinstance(address, Address) and address.base and address.base.space == "param"):
        return None
    return address.base, address.offset + 8 * lane


def lane_of(instruction: Instruction, register: Symbol) -> int:
    """Its place in the vector that an instruction loads."""
    lanes = instruction.operands[0]
    return lanes.index(register) if isinstance(lanes, list) and register in lanes else 0


def _if_near(distance: Range, width: int) -> Range:
    if distance.low >= 0 and distance.high < _FAR:
        return distance
    return anything(width, -min(distance.alignment, _FAR))


def _sum(a: Value, b: Value, width: int) -> Value:
    if a.strength < b.strength:
        a, b = b, a
    if b.root and (a.strength < Strength.ADDRESS or b.strength is Strength.ADDRESS):
        return _tracked(a.strength, width)
    return a._replace(range=ranges.add(a.range, _number(b, width), width))


def _difference(a: Value, b: Value, width: int) -> Value:
    if a.root is None or b.strength is Strength.ADDRESS:
        return _integer(ranges.subtract(_number(a, width), _number(b, width), width))
    known = ranges.subtract(a.range, _number(b, width), width)
    return a._replace(range=known, strength=Strength.DIFFERENCE if b.root else a.strength)


def _realigned(a: Value, b: Value, width: int) -> Value:
    """Code rounds addresses, flips their bits and holds them to a limit."""
    if a.root == b.root:
        return a._replace(range=anything(width), strength=max(a.strength, b.strength))
    return _sum(a, b, width)._replace(range=anything(width))


def _field(sources: list[Value], signed: bool, width: int) -> Range:
    if len(sources) != 3 or signed or not (sources[1].is_constant and sources[2].is_constant):
        return anything(width)
    start, length = sources[1].range.bits & 255, sources[2].range.bits & 255
    return anything(width, _number(sources[0], width).bits >> start & (1 << length) - 1)
