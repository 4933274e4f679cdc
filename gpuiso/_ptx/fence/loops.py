"""Decides which loops must poll: all but those that are certain to end soon."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

from gpuiso._ptx.fence.flow import Block
from gpuiso._ptx.fence.program import Routine
from gpuiso._ptx.fence.ranges import Range, either
from gpuiso._ptx.scopes import Instruction, Operand, Symbol

# The most instructions that a loop may run without a poll: by itself, and inside another.
_SHORT, _SHORT_IF_NESTED = 1 << 14, 1 << 10
_OPPOSITES = {"lt": "ge", "le": "gt", "eq": "ne", "ge": "lt", "gt": "le", "ne": "eq"}
_NEAR = 4  # Blocks.
_SAFE = 1 << 30  # Nothing this small wraps in one step.


class Step(NamedTuple):
    """A register's value, in terms of a counter's at the top of the loop's last block."""

    counter: Operand
    name: str | None = None  # Of the one instruction that has been applied to it.
    amount: Operand = 0


def polled_headers(routine: Routine) -> set[Block]:
    """Every cycle passes one of these, or belongs to a short loop that holds no other."""
    blocks = routine.flow.blocks
    ends = {each: max(latch.rank for latch in each.latches) for each in blocks if each.latches}
    sizes = [0, *accumulate(len(block.instructions) for block in blocks)]
    # For each block, the last of the loops that it is in; or less than its own rank.
    spans = list(accumulate((ends.get(block, -1) for block in blocks), max))
    headers, polled = list(ends), set()
    outer_end = -1 if routine.function.is_kernel else len(blocks)
    for header, following in zip(headers, [*headers[1:], None], strict=False):
        is_innermost = following is None or following.rank > ends[header]
        trips = _most_trips(routine, header, spans) if is_innermost else None
        most = _SHORT_IF_NESTED if header.rank <= outer_end else _SHORT
        if trips is None or trips * (sizes[ends[header] + 1] - sizes[header.rank]) > most:
            polled.add(header)
        outer_end = max(outer_end, ends[header])
    return polled


def _most_trips(routine: Routine, header: Block, spans: list[int]) -> int | None:
    latch, *others = header.latches
    last = [latch]
    if len(latch.successors) == len(latch.predecessors) == 1:
        last.insert(0, latch.predecessors[0])
    branch = last[0].instructions[-1] if last[0].instructions else None
    if others or routine.calls or not (branch and branch.name == "bra" and branch.guard):
        return None
    test = routine.flow.sole_definition(branch.guard)
    instructions = [each for block in last for each in block.instructions]
    if test not in last[0].instructions or len(last[0].successors) != 2:
        return None
    if not (test and test.name == "setp" and len(test.operands) == 3 == len(test.qualifiers) + 1):
        return None
    (comparison, kind), bound = test.qualifiers, routine.values.of(test.operands[2], 32)
    if comparison not in _OPPOSITES or kind[1:] != "32" or kind[0] == "f" or bound.root:
        return None
    if (last[0].successors[0] is (latch if len(last) == 2 else header)) == branch.negated:
        comparison = _OPPOSITES[comparison]
    tested, final = _follow(instructions, test)
    step = final.get(tested.counter) if tested and isinstance(tested.counter, Symbol) else None
    if not (tested and step and step.name and step.counter is tested.counter):
        return None
    assert isinstance(step.counter, Symbol)
    start = _start_of(routine, step.counter, header, set(instructions), spans)
    amount = routine.values.of(step.amount, 32)
    if start is None or amount.root or (tested.name and tested != step):
        return None
    return _trips(step.name, start, amount.range, comparison, bound.range)


def _follow(
    instructions: list[Instruction], test: Instruction
) -> tuple[Step | None, dict[Operand, Step | None]]:
    """Gives what the test compares, and what each register holds at the end."""
    known: dict[Operand, Step | None] = {}
    tested = None
    for instruction in instructions:
        source = instruction.operands[1] if len(instruction.operands) > 1 else None
        step = known.get(source, Step(source)) if isinstance(source, Symbol) else None
        opcode = instruction.opcode
        if instruction is test:
            tested = step
        if opcode in ("add.s32", "shl.b32", "shr.u32", "shr.s32") and step and not step.name:
            step = Step(step.counter, opcode, instruction.operands[-1])
        elif opcode not in ("mov.u32", "mov.b32"):
            step = None
        for register in instruction.writes:
            is_whole = register is instruction.operands[0] and not instruction.guard
            known[register] = step if is_whole else None
    return tested, known


def _start_of(
    routine: Routine, counter: Symbol, header: Block, last: set[Instruction], spans: list[int]
) -> Range | None:
    """Its values on entering the loop, if nothing in the loop sets it but the last block."""
    start = None
    for instruction in routine.flow.definitions[counter]:
        if instruction not in last:
            rank = routine.flow.block_of[instruction].rank
            source = _copied_once(routine, instruction) if spans[rank] < rank else None
            value = routine.values.result(*source or (instruction, counter))
            if value.root or rank >= header.rank:
                return None
            start = either(start or value.range, value.range)
    is_given = counter in routine.flow.unset or counter.depth == 1 or counter.bits != 32
    is_nested = spans[header.rank - 1] >= header.rank
    return None if is_given or (is_nested and not _is_reset(counter, header)) else start


def _is_reset(counter: Symbol, header: Block) -> bool:
    """Whether it is set on the only way in, so that the loop cannot start where it last ended."""
    before = [each for each in header.predecessors if each not in header.latches]
    for _ in range(_NEAR):
        if len(before) != 1:
            break
        if any(counter in each.writes and not each.guard for each in before[0].instructions):
            return True
        before = before[0].predecessors
    return False


def _copied_once(routine: Routine, copy: Instruction) -> tuple[Instruction, Symbol] | None:
    """For a mov outside any loop: the one earlier setting of a register that is set again later."""
    source, flow = copy.operands[-1], routine.flow
    if copy.name != "mov" or not isinstance(source, Symbol) or source.bits != 32:
        return None
    first, *later = flow.definitions.get(source) or [copy]
    rank = flow.block_of[copy].rank
    is_only = flow.block_of[first].rank < rank and all(
        flow.block_of[e].rank > rank for e in later[:1]
    )
    return (first, source) if is_only and source not in flow.unset and source.depth > 1 else None


def _trips(name: str, start: Range, amount: Range, comparison: str, bound: Range) -> int | None:
    """`comparison` holds for as long as the loop goes on."""
    if amount.low < 1 or amount.high > _SAFE - 1 or bound.low < 0:
        return None
    if name.startswith("shr"):
        ends_at_zero = comparison == "gt" or (comparison, bound.high) == ("ne", 0)
        return 33 if ends_at_zero and (name == "shr.u32" or start.low >= 0) else None
    if start.low < 0 or max(start.high, bound.high) >= _SAFE:
        return None
    if name == "shl.b32":
        return 32 if comparison in ("lt", "le") and start.low > 0 and amount.high == 1 else None
    is_exact = all(each.low == each.high for each in (start, amount, bound))
    hits = is_exact and bound.low > start.low and (bound.low - start.low) % amount.low == 0
    if comparison in ("lt", "le") or (comparison == "ne" and hits):
        return max(bound.high - start.low, 0) // amount.low + 2
    return None


def may_wait_for_others(routine: Routine, polled: set[Block]) -> bool:
    """Whether a loop could go on for as long as another thread does not write something."""
    flow = routine.flow
    instructions = [each for block in flow.blocks for each in block.instructions]
    if not (routine.calls or any(map(_orders_threads, instructions))):
        return False
    looping, end = [], -1
    for block in flow.blocks:
        end = max(end, *(latch.rank for latch in block.latches)) if block in polled else end
        looping += [block] * (block.rank <= end)
    waiting = [
        register
        for block in looping
        for each in block.instructions[-1:]
        if each.name in ("bra", "brx", "ret", "exit")
        for register in each.reads
    ]
    seen = set(waiting)
    while waiting:
        for instruction in flow.definitions.get(waiting.pop(), ()):
            found = routine.accesses.get(instruction)
            if instruction.name in ("bar", "barrier") or (
                found and (found[0].space != "param" or routine.calls)
            ):
                return True
            waiting += (fresh := set(instruction.reads) - seen)
            seen |= fresh
    return False


def _orders_threads(instruction: Instruction) -> bool:
    if instruction.name in ("bar", "barrier", "atom", "membar", "fence", "nanosleep"):
        return True
    ordered = "volatile", "relaxed", "acquire", "cg", "cv"
    return instruction.name == "ld" and any(each in ordered for each in instruction.qualifiers)
