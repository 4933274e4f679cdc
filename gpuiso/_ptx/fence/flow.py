"""A function's basic blocks, its loops, and the registers that it may read before it sets them."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from heapq import heappop, heappush

from gpuiso._ptx.scopes import Body, Instruction, Symbol, UnreadableError

ENDINGS = frozenset(["ret", "exit", "trap", "brkpt"])
LEAVING = ENDINGS | {"bra", "brx"}
_LAST_IN_BLOCK = LEAVING | {"call"}


class Block:
    """Instructions that run together. A call ends one too, since it may stop the thread."""

    __slots__ = (
        "instructions",
        "label",
        "latches",
        "predecessors",
        "rank",
        "subtree",
        "successors",
    )

    def __init__(self, label: Symbol | None = None) -> None:
        self.label = label
        self.instructions: list[Instruction] = []
        self.successors: list[Block] = []
        self.predecessors: list[Block] = []
        self.latches: list[Block] = []  # Those that close a loop by coming here.
        self.rank = -1  # In reverse postorder; -1 if nothing reaches it.
        self.subtree = range(0)  # Its own number in the tree of dominators, and those below it.

    def dominates(self, other: Block) -> bool:
        """Whether every way to `other` passes here."""
        return other.subtree.start in self.subtree

    @property
    def only_returns(self) -> bool:
        """Whether a thread that comes here ends."""
        first = self.instructions[0] if self.instructions else None
        return first is not None and first.name in ("ret", "exit") and not first.guard


def targets_of(instruction: Instruction) -> list[Symbol]:
    """The labels that it may jump to."""
    listing = instruction.operands[-1] if instruction.operands else None
    if instruction.name == "bra" and isinstance(listing, list):
        return [label for label in listing if isinstance(label, Symbol)]
    if instruction.name != "brx":
        return []
    if not (isinstance(listing, Symbol) and listing.labels and len(instruction.operands) == 2):
        raise UnreadableError(instruction.statement.start, "a brx without a list of targets")
    return listing.labels


class Flow:
    """`blocks` are those that can run, each after all that dominate it."""

    def __init__(self, body: Body) -> None:
        self.blocks = _in_order(_split(body))
        self.definitions: defaultdict[Symbol, list[Instruction]] = defaultdict(list)
        self.block_of = {each: block for block in self.blocks for each in block.instructions}
        for instruction in self.block_of:
            for register in instruction.writes:
                self.definitions[register].append(instruction)
        _number_dominators(self.blocks)
        self._given = {each for each in body.params if each.space == "reg"}
        self.unset = self._find_unset()

    @cached_property
    def read(self) -> set[Symbol]:
        return {register for each in self.block_of for register in each.reads}

    def sole_definition(self, register: Symbol) -> Instruction | None:
        """The instruction that gives it its value wherever it is read, if there is one."""
        found = self.definitions.get(register, ())
        if len(found) != 1 or found[0].guard or register in self.unset or register in self._given:
            return None
        return found[0]

    def _find_unset(self) -> dict[Symbol, None]:
        early_reads: list[list[Symbol]] = []
        settings: list[set[Symbol]] = []
        bits: dict[Symbol, int] = {}  # Only of registers that outlive a block, which are few.
        for block in self.blocks:
            early, is_set = [], set[Symbol]()
            for instruction in block.instructions:
                early += [each for each in instruction.reads if each not in is_set]
                if instruction.guard is None:
                    is_set.update(instruction.writes)
            early = [each for each in early if each not in self._given] if self._given else early
            for register in early:
                bits.setdefault(register, len(bits))
            early_reads.append(early)
            settings.append(is_set)
        kept = [~sum(1 << bits[each] for each in is_set if each in bits) for is_set in settings]
        unset_at = [-1] + [0] * (len(self.blocks) - 1)
        waiting, queued = [0], {0}
        while waiting:
            queued.remove(rank := heappop(waiting))
            leaving = unset_at[rank] & kept[rank]
            for following in self.blocks[rank].successors:
                if leaving & ~unset_at[following.rank]:
                    unset_at[following.rank] |= leaving
                    if following.rank not in queued:
                        queued.add(following.rank)
                        heappush(waiting, following.rank)
        return {
            register: None
            for unset, early in zip(unset_at, early_reads, strict=True)
            for register in early
            if unset >> bits[register] & 1
        }


def _split(body: Body) -> Block:
    """Gives the entry."""
    instructions = [item for item in body.items if isinstance(item, Instruction)]
    at = {label: Block(label) for each in instructions for label in targets_of(each)}
    entry = block = Block()
    for item in body.items:
        if isinstance(item, Symbol):
            if item in at:
                block.successors.append(at[item])
                block = at[item]
            continue
        block.instructions.append(item)
        if item.name in _LAST_IN_BLOCK:
            following = Block()
            block.successors += dict.fromkeys(at[label] for label in targets_of(item))
            if item.guard or item.name == "call":
                block.successors.append(following)
            block = following
    return entry


def _in_order(entry: Block) -> list[Block]:
    finished: list[Block] = []
    path, on_path, seen = [(entry, iter(entry.successors))], {entry}, {entry}
    while path:
        block, rest = path[-1]
        following = next(rest, None)
        if following is None:
            finished.append(block)
            on_path.remove(block)
            path.pop()
            continue
        following.predecessors.append(block)
        if following in on_path:
            following.latches.append(block)
        elif following not in seen:
            seen.add(following)
            on_path.add(following)
            path.append((following, iter(following.successors)))
    finished.reverse()
    for rank, block in enumerate(finished):
        block.rank = rank
    return finished


def _number_dominators(blocks: list[Block]) -> None:
    """One pass is enough unless a loop has two entries. Then none is said to dominate."""
    parents, budget = [0] * len(blocks), 64 * len(blocks)
    for block in blocks[1:]:
        ranks = sorted({each.rank for each in block.predecessors if each.rank < block.rank})
        common = ranks.pop()
        for other in reversed(ranks):
            while common != other and (budget := budget - 1) > 0:
                common, other = parents[max(common, other)], min(common, other)
        parents[block.rank] = common if budget > 0 else 0
    sizes = [1] * len(blocks)
    for rank in range(len(blocks) - 1, 0, -1):
        sizes[parents[rank]] += sizes[rank]
    free = [0] * len(blocks)
    for rank, block in enumerate(blocks):
        start = free[parents[rank]]
        free[parents[rank]] += sizes[rank]
        block.subtree, free[rank] = range(start, start + sizes[rank]), start + 1
    if not all(block.dominates(latch) for block in blocks for latch in block.latches):
        for rank, block in enumerate(blocks):
            block.subtree = range(rank, rank + 1)
