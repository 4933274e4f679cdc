"""A module's functions as the fence understands them, and the calls between them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpuiso._base.fencing import Terms
from gpuiso._base.params import Entry
from gpuiso._ptx.declarations import read_declaration
from gpuiso._ptx.fence import library, strings
from gpuiso._ptx.fence.allowlist import Access, accesses_of, refusal
from gpuiso._ptx.fence.flow import Block, Flow
from gpuiso._ptx.fence.values import Values, slot_of
from gpuiso._ptx.parser import NAME, Function, Module
from gpuiso._ptx.scopes import Body, Instruction, Operand, Scope, Symbol, UnreadableError

_USED_BYTES_SINCE = 8, 3
_NEWEST_MAJOR_VERSION = 9
_PASSED_OVER = re.compile(
    r"\s*(?:\.(?:visible|weak|extern)\s*)*(?:\.pragma\s*;|\.global\s*\.(?:tex|surf|sampler)ref\b.*)?",
    re.DOTALL,
)
_COMPILERS_OWN = re.compile(r"_?\$|__cudart_|__unnamed_|printfFormat_")
_WITH_MEMBER_MASK = frozenset(["shfl", "vote", "match", "redux", "elect"])
Slot = tuple[int, int]  # A parameter's index, and an offset in it.


class Passed(NamedTuple):
    """A scalar that goes into a parameter or a result."""

    instruction: Instruction
    operand: Operand
    is_wide: bool


class Call:
    """One call instruction, with the stores that prepare it."""

    def __init__(self, caller: Routine, block: list[Instruction]) -> None:
        self.caller, self.instruction = caller, block[-1]
        operands = self.instruction.operands
        self.position = int(bool(operands) and isinstance(operands[0], list))  # Of the target.
        target, *rest = operands[self.position :] or [0]
        if not isinstance(target, Symbol) or (target.space != "function" and target.bits != 64):
            raise refusal(self.instruction, "its target is no function")
        self.target = target
        self.results = operands[0] if isinstance(operands[0], list) else []
        self.arguments = rest[0] if rest and isinstance(rest[0], list) else []
        self.prototype = rest[-1] if rest and isinstance(rest[-1], Symbol) else None
        self.callees: list[Routine] = []
        self.passed: dict[Slot, Passed] = {}
        self.first = self.instruction  # Of the sequence, into which no branch may come.
        indexes = {each: i for i, each in enumerate(self.arguments) if isinstance(each, Symbol)}
        for instruction in reversed(block):
            for symbol, offset, passed in _stored_by(instruction):
                if symbol in indexes and not instruction.guard:
                    self.passed.setdefault((indexes[symbol], offset), passed)
                    self.first = instruction
        sequence = block[block.index(self.first) :]
        needed = {target, self.instruction.guard}
        self.knows_target_first = not any(
            needed.intersection(each.writes) for each in sequence[:-1]
        )

    @property
    def is_assertion(self) -> bool:
        """Whether it reports a failed assert."""
        return self.target.name == "__assertfail"


def _stored_by(instruction: Instruction) -> Iterator[tuple[Symbol, int, Passed]]:
    if instruction.name == "st" and len(instruction.operands) > 1:
        data, is_wide = instruction.operands[1], instruction.qualifiers[-1].endswith("64")
        for lane, operand in enumerate(data if isinstance(data, list) and is_wide else [data]):
            if slot := slot_of(instruction, lane):
                yield *slot, Passed(instruction, operand, is_wide)


def _is_near_a_latch(block: Block) -> bool:
    following = [block, *block.successors]
    return any(each.latches for near in following for each in near.successors[:2])


def member_mask(instruction: Instruction) -> Operand | None:
    """The operand that says which lanes take part, if it has one."""
    name, qualifiers = instruction.name, instruction.qualifiers
    has_one = "sync" in qualifiers and (name in _WITH_MEMBER_MASK or "warp" in qualifiers)
    return instruction.operands[-1] if has_one and instruction.operands else None


class Routine:
    """A kernel or a device function that the fence can read."""

    def __init__(self, module: Module, function: Function, scope: Scope, entry: Entry | None):
        self.module, self.function, self.entry = module, function, entry
        self.body = body = Body(module, function, scope)
        self.flow = Flow(body)
        self.accesses: dict[Instruction, list[Access]] = {}
        self.calls: dict[Instruction, Call] = {}
        self.callers: list[Call] = []
        self.returned: dict[int, list[Passed]] = {}  # By offset in its result.
        self.is_called_by_pointer = False
        others = re.search(r"cvta\.(?:shared|local|const|param)|%envreg|\bcall\b", function.body)
        self.makes_other_pointers = bool(others) or not function.is_kernel
        wanted: list[Operand | None] = []
        for block in self.flow.blocks:
            for instruction in block.instructions:
                if found := accesses_of(instruction):
                    if instruction.name == "ld" and self._mark_unused_end(found[0]):
                        found = accesses_of(instruction)
                    self.accesses[instruction] = found
                    wanted += [part for each in found for part in (each.address.base, each.amount)]
                    for symbol, offset, passed in _stored_by(instruction):
                        wanted.append(passed.operand)
                        if symbol in body.results[:1]:
                            self.returned.setdefault(offset, []).append(passed)
                elif instruction.name == "call":
                    self.calls[instruction] = Call(self, block.instructions)
                elif instruction.name in ("bar", "barrier", "brx"):
                    wanted += instruction.operands
                elif instruction.name == "setp" and (block.latches or _is_near_a_latch(block)):
                    wanted += instruction.operands[1:]
                elif instruction.name in _WITH_MEMBER_MASK:
                    wanted.append(member_mask(instruction))
        for variable in body.variables:
            if variable.depth > 2 and variable.space != "param" and variable.statement:
                raise UnreadableError(variable.statement.start, "a variable in inner braces")
        threads = min((entry and entry.max_threads) or 1024, 1024)
        block_shape = (entry and entry.required_block) or (threads, threads, min(threads, 64))
        self.values = Values(body, self.flow, wanted, block_shape)
        self.call_with_result = {
            result: call
            for call in self.calls.values()
            for result in call.results[:1]
            if isinstance(result, Symbol)
        }

    def _mark_unused_end(self, access: Access) -> bool:
        """Compilers widen a load beyond an array's end, and do not always say so with a pragma."""
        instruction, items = access.instruction, access.instruction.operands[0]
        if not isinstance(items, list) or access.space != "global" or instruction.used_bytes_mask:
            return False
        used = len(items)
        while (
            used > 1 and isinstance(last := items[used - 1], Symbol) and last not in self.flow.read
        ):
            used -= 1
        if used < len(items) and (self.module.version or (0, 0)) >= _USED_BYTES_SINCE:
            instruction.used_bytes_mask = (1 << access.span // len(items) * used) - 1
        return instruction.used_bytes_mask != 0

    def alignment_of(self, variable: Symbol) -> int:
        """A kernel's parameter has at least that of its offset."""
        assert variable.declared
        offset = 1
        if self.entry and self.entry.params and variable.depth == 1:
            offset = self.entry.params[self.values.param_numbers[variable]].offset | 16
        return max(variable.declared.alignment, offset & -offset)

    def static_format(self, call: Call) -> Symbol | None:
        """The format of a printf that needs no check, as long as that is never written to."""
        if not ((0, 0) in call.passed and (1, 0) in call.passed):
            return None
        text, given = (self.values.of(call.passed[number, 0].operand) for number in (0, 1))
        size = None if (found := strings.text_at(text)) is None else strings.bytes_printed(found)
        if size is None or not (isinstance(text.root, Symbol) and text.root.space == "global"):
            return None
        if not _COMPILERS_OWN.match(text.root.name):  # The user may write to any other.
            return None
        frame, offset = given.root, given.range.low
        if size and not (isinstance(frame, Symbol) and frame.declared and frame.space == "local"):
            return None
        if size and isinstance(frame, Symbol) and frame.declared:
            is_inside = 0 <= offset == given.range.high <= frame.declared.size - size
            if not (given.generic and is_inside and (offset | frame.declared.alignment) % 8 == 0):
                return None
        return text.root


class Program:
    """Raises UnreadableError if nothing in the module can be fenced."""

    def __init__(self, module: Module, entries: dict[str, Entry], terms: Terms) -> None:
        self.has_fast_doubles, self.dynamic_shared_bytes = terms
        self.module, self._entries, self._scope = module, entries, Scope()
        self.version = module.version or (0, 0)
        self.target = self.header_end = 0
        self.variables: list[Symbol] = []
        self.files: dict[int, str] = {}
        self._read_directives()
        self.copies_asynchronously = "cp.async" in module.code and self.target >= 80
        self.uses_reserved_shared = "%reserved_smem_offset_1" in module.code
        self._has_users_variables = any(
            each.space == "global" and not _COMPILERS_OWN.match(each.name)
            for each in self.variables
        )
        self.formats: set[Symbol] = set()  # The strings that printf trusts, which are read-only.
        self._defined = {each.name: each for each in module.functions if each.is_defined}
        if len(self._defined) != sum(each.is_defined for each in module.functions):
            raise UnreadableError(self.header_end, "two functions of one name")
        for function in module.functions:
            self._scope.names[function.name] = Symbol(function.name, "function", 0)
        self._read: dict[Function, Routine | UnreadableError] = {}
        self._address_taken: dict[object, list[Function]] | None = None  # By their sizes.
        self.printf: Routine | None = None
        self.refusals: dict[Function, UnreadableError] = {}
        self.routines: list[Routine] = []  # Each after those that it calls.
        self._finished: set[Function] = set()
        for function in self._defined.values():
            if function.is_kernel:
                self._visit(function)
        for routine in self.routines:
            for call in routine.calls.values():
                for callee in call.callees:
                    callee.callers.append(call)
                    callee.is_called_by_pointer |= call.target.space == "reg"
        self.hoisted = self._find_hoisted()

    def trusts_reservation(self, routine: Routine) -> bool:
        """Whether the reservation is all that a pointer from global memory can be meant for."""
        return not (self._has_users_variables or routine.makes_other_pointers)

    def _find_hoisted(self) -> dict[Symbol, Routine]:
        """A function's shared variables outlive its call, so they become the module's."""
        variables = {each: routine for routine in self.routines for each in routine.body.variables}
        names = Counter(each.name for each in variables)
        statements = Counter(each.statement for each in variables)
        return {
            each: routine
            for each, routine in variables.items()
            if each.space == "shared" and not routine.function.is_kernel
            if names[each.name] == statements[each.statement] == 1
        }

    def _read_directives(self) -> None:
        code, text = self.module.code, self.module.text
        if (clash := code.find(library.PREFIX)) >= 0:
            raise UnreadableError(clash, f"a name with {library.PREFIX}, as fenced PTX has")
        if self.version[0] > _NEWEST_MAJOR_VERSION:
            raise UnreadableError(code.find(".version"), "a version of PTX that is newer than it")
        for opcode, _, _, fields, start, end in self.module.statements():
            if opcode == ".target" and (found := re.search(r"_(\d{2,3})", fields)):
                self.target = int(found[1])
            elif opcode == ".address_size" and fields.split() == ["64"]:
                self.header_end = code.index("64", start) + 2
            elif opcode == ".file" and (
                found := re.match(r'\.file\s*(\d{1,9})\s*"(.*?)"', text[start:end])
            ):
                self.files[int(found[1])] = found[2]
            elif declared := read_declaration(code, start, end)[0]:
                self.variables += [self._scope.declare(each, None) for each in declared]
            elif opcode not in (".version", ".section") and not _PASSED_OVER.fullmatch(
                code, start, end
            ):
                raise UnreadableError(
                    start, f"the directive {' '.join(code[start:end].split()[:2])}"
                )
        if not self.header_end or any(each.space in ("reg", "param") for each in self.variables):
            raise UnreadableError(0, "a module without .address_size 64, or with its own registers")

    def _routine(self, function: Function) -> Routine:
        if function not in self._read:
            entry = self._entries.get(function.name) if function.is_kernel else None
            try:
                if function.is_kernel and (entry is None or entry.params is None):
                    raise UnreadableError(function.start, "its parameter list")
                routine = Routine(self.module, function, self._scope, entry)
                self._read[function] = routine
            except UnreadableError as error:
                self._read[function] = error
        found = self._read[function]
        if isinstance(found, UnreadableError):
            raise found.with_traceback(None)
        return found

    def _visit(self, kernel: Function) -> None:
        """Lists what a kernel can reach, or refuses every function on the way to what cannot be."""
        path: dict[Function, Iterator[tuple[Call, Function]]] = {kernel: self._edges(kernel)}
        try:
            while path:
                function = next(reversed(path))
                if (edge := next(path[function], None)) is None:
                    del path[function]
                    self._finished.add(function)
                    self.routines.append(self._routine(function))
                    continue
                call, callee = edge
                if callee in self.refusals:
                    raise self.refusals[callee].with_traceback(None)
                if callee in path:
                    raise refusal(call.instruction, "it is recursive, so the stack could overflow")
                call.callees.append(self._routine(callee))
                if callee not in self._finished:
                    path[callee] = self._edges(callee)
        except UnreadableError as error:
            self.refusals.update(dict.fromkeys(path, error))

    def _edges(self, function: Function) -> Iterator[tuple[Call, Function]]:
        for call in self._routine(function).calls.values():
            name = call.target.name
            if call.target.space == "reg":
                yield from ((call, each) for each in self._candidates(call))
            elif name in self._defined and not self._defined[name].is_kernel:
                yield call, self._defined[name]
            elif name == "vprintf" and len(call.arguments) == 2:
                if text := call.caller.static_format(call):
                    self.formats.add(text)
                else:
                    call.callees.append(self._checked_printf())
            elif not call.is_assertion:
                raise refusal(call.instruction, f"{name} is not in the module, so it has no checks")

    def _checked_printf(self) -> Routine:
        if self.printf is None:
            module, scope = Module(library.PRINTF), Scope()
            scope.names["vprintf"] = Symbol("vprintf", "function", 0)
            self.printf = Routine(module, module.functions[0], scope, None)
            self.routines.append(self.printf)
        return self.printf

    def _candidates(self, call: Call) -> list[Function]:
        """The functions whose address is taken, and whose parameters suit the call."""
        if call.prototype is None or call.prototype.space != "callprototype":
            raise refusal(call.instruction, "it has no prototype")
        if self._address_taken is None:
            moved = re.findall(rf"\bmov\.[bu]64\s+[^,;]+,\s*({NAME})\s*;", self.module.code)
            stored = " ".join(each.declared.initializer for each in self.variables if each.declared)
            names = dict.fromkeys([*moved, *re.findall(NAME, stored)])
            taken = [self._defined[name] for name in names if name in self._defined]
            self._address_taken = {}
            for function in taken:
                if not function.is_kernel:
                    self._address_taken.setdefault(_sizes_in_header(function), []).append(function)
        wanted = tuple(tuple(map(_size, each)) for each in (call.results, call.arguments))
        return self._address_taken.get(wanted, [])


def _size(operand: Operand) -> int:
    if not (isinstance(operand, Symbol) and operand.declared):
        return -1
    return operand.bits // 8 or operand.declared.size


def _sizes_in_header(function: Function) -> object:
    lists = (function.header[group] or "" for group in ("results", "params"))
    return tuple(tuple(map(_declared_size, filter(str.strip, text.split(",")))) for text in lists)


def _declared_size(text: str) -> int:
    return sum(each.size for each in read_declaration(text, 0, len(text))[0])
