"""Gives each name in a function its declaration. It refuses what it cannot read."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gpuiso._ptx.declarations import Declared, read_declaration
from gpuiso._ptx.parser import NAME, Function, Module, Statement, read_integer

_OPERAND = re.compile(r"\s*(\[[^\]]*\]|\{[^}]*\}|[^,]+)")
_CALL_OPERAND = re.compile(r"\s*(\([^)]*\)|[^,]+)")
_WORD = re.compile(NAME)
_NAMED = re.compile(rf"(?<![\w$.]){NAME}")
_NUMBER = r"(?:0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})U?"
_INTEGER = re.compile(rf"(-?)\s*({_NUMBER})")
_DISPLACED = re.compile(rf"\s*({NAME}|{_NUMBER})\s*((?:\+\s*-?\s*{_NUMBER}\s*)*)")
_SPECIAL = re.compile(
    r"""(?x) WARP_SZ | _ | % (?:
        (?: n?tid | n?ctaid | n?clusterid | cluster_n?ctaid ) \.[xyz] | laneid | n?warpid | n?smid
      | gridid | is_explicit_cluster | cluster_n?ctarank | lanemask_(?:eq|le|lt|ge|gt)
      | clock(?:64|_hi)? | globaltimer(?:_lo|_hi)? | (?:total|dynamic|aggr)_smem_size
      | envreg\d+ | pm\d(?:_64)? | current_graph_exec
      | reserved_smem_offset_(?:[01]|begin|end|cap) )"""
)
_USED_BYTES = re.compile(r'\.pragma\s*"used_bytes_mask (0x[0-9a-fA-F]{1,8}|[1-9]\d{0,9})"\s*;')
_WITHOUT_RESULT = frozenset(["bra", "brx", "bar", "barrier", "nanosleep", "pmevent", "call"])


class UnreadableError(Exception):
    """What stands at a position of the text is not understood."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position, self.reason = position, reason


class Symbol:
    """What a name stands for: a register, a variable, a label, a function or a list of targets."""

    __slots__ = ("bits", "declared", "depth", "labels", "name", "space", "statement")

    def __init__(
        self,
        name: str,
        space: str,
        depth: int,
        declared: Declared | None = None,
        statement: Statement | None = None,
    ) -> None:
        self.name, self.space, self.declared, self.statement = name, space, declared, statement
        self.depth = depth  # 0 in the module, 1 in a parameter list, 2 and up in a body.
        self.bits = declared.bits if declared and space == "reg" else 0
        self.labels: list[Symbol] = []

    def __repr__(self) -> str:
        return self.name


class Address(NamedTuple):
    """`[base+offset]`, or without brackets `base+offset`."""

    base: Symbol | None
    offset: int


# A list is a vector, a pair or a call's arguments. A str is a special register or a constant.
Operand: TypeAlias = "Symbol | Address | int | str | list[Operand]"
Location: TypeAlias = tuple[int, int, int]  # A file's number, a line and a column.


def base_of(operand: Operand | None) -> Operand | None:
    """An address without its offset; any other operand as it is."""
    return operand.base if isinstance(operand, Address) else operand


@lru_cache(maxsize=1024)
def _split_opcode(text: str) -> tuple[str, str, list[str]]:
    opcode = "".join(text.split())
    name, *qualifiers = opcode.split(".")
    return opcode, name, qualifiers


class Instruction:
    """An instruction with its names resolved."""

    __slots__ = (
        *("guard", "location", "name", "negated", "operands", "qualifiers", "reads"),
        *("opcode", "statement", "texts", "used_bytes_mask", "writes"),
    )

    def __init__(self, statement: Statement, location: Location | None) -> None:
        self.statement, self.location = statement, location
        self.opcode, self.name, self.qualifiers = _split_opcode(statement.opcode)
        self.guard: Symbol | None = None
        self.negated = False
        self.used_bytes_mask = 0  # Of a load that the compiler has widened.
        self.texts: list[str] = []  # Of the operands.
        self.operands: list[Operand] = []
        self.reads: list[Symbol] = []  # Registers, the guard included.
        self.writes: list[Symbol] = []


class Scope:
    """The names of a module, a parameter list or a pair of braces."""

    def __init__(self, outer: Scope | None = None) -> None:
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.names: dict[str, Symbol] = {}
        self.families: dict[str, tuple[Declared, Statement | None]] = {}

    def declare(self, declared: Declared, statement: Statement | None) -> Symbol:
        """The symbol of a family only stands for its declaration."""
        symbol = Symbol(declared.name, declared.space, self.depth, declared, statement)
        if declared.is_family and declared.space != "reg":
            raise UnreadableError(statement.start if statement else 0, "a family of variables")
        if declared.is_family:
            self.families[declared.name] = declared, statement
        else:
            self.names[declared.name] = symbol
        return symbol

    def find(self, name: str) -> Symbol | None:
        """Gives the innermost declaration so far."""
        scope: Scope | None = self
        while scope:
            if name in scope.names:
                return scope.names[name]
            stem = name.rstrip("0123456789")
            if stem in scope.families and 0 < len(name) - len(stem) < 20:
                declared, statement = scope.families[stem]
                if (number := int(name[len(stem) :])) < declared.length:
                    member = Symbol(
                        f"{stem}{number}", declared.space, scope.depth, declared, statement
                    )
                    return scope.names.setdefault(member.name, member)
            scope = scope.outer
        return None


class Body:
    """A function's instructions and labels, in the order of the text."""

    def __init__(self, module: Module, function: Function, outer: Scope) -> None:
        self.function, self._code, self._text = function, module.code, module.text
        self._masking: tuple[int, int] | None = None  # Such a pragma's start, and its mask.
        self._scope = Scope(outer)
        self.results, self.params = map(self._declare_list, ("results", "params"))
        self.items: list[Instruction | Symbol] = []
        self.variables: list[Symbol] = []  # All but the registers.
        self.mentioned: dict[Symbol, None] = {}  # Variables and functions, in order.
        self.addressed: dict[Symbol, None] = {}  # The variables whose address is taken.
        self.first_location: Location | None = None
        # Where each piece of inlined code was called from.
        self.callers: dict[Instruction, tuple[Location, ...]] = {}
        self._inlined: dict[Location, tuple[Location, ...]] = {}
        self._location: Location | None = None
        self._known: dict[str, tuple[Operand, list[Symbol]]] = {}
        self._jumps: list[tuple[Statement, Scope, list[str], list[Symbol]]] = []
        self._scope = Scope(self._scope)
        for statement in function.statements():
            self._read(statement)
        for statement, scope, names, found in self._jumps:  # Labels may be used before they stand.
            for name in names:
                label = scope.find(name.strip())
                if label is None or label.space != "label":
                    raise UnreadableError(statement.start, f"{name.strip()} is no label")
                found.append(label)

    def _declare_list(self, group: str) -> list[Symbol]:
        symbols, text = [], self.function.header[group] or ""
        for part in text.split(",") if text.strip() else ():
            declared, _ = read_declaration(part, 0, len(part))
            if len(declared) != 1 or declared[0].is_family:
                raise UnreadableError(self.function.start, f"the parameter {part.strip()!r}")
            symbols.append(self._scope.declare(declared[0], None))
        return symbols

    def _read(self, statement: Statement) -> None:
        opcode, scope = statement.opcode, self._scope
        masking, self._masking = self._masking, self._masking if opcode == ".loc" else None
        if opcode[0] not in "{}:.":
            self.items.append(instruction := self._instruction(statement))
            if masking and instruction.name == "ld":  # Nothing may come between the two.
                instruction.statement = statement._replace(start=masking[0])
                instruction.used_bytes_mask = masking[1]
        elif opcode == "{":
            self._scope = Scope(scope)
        elif opcode == "}" and scope.outer and scope.depth > 2:
            self._scope = scope.outer
            self._known.clear()
        elif opcode == ":":
            label = Symbol(statement.target, "label", scope.depth, None, statement)
            scope.names[label.name] = label
            self.items.append(label)
        elif opcode == ".loc":
            self._read_location(statement)
        elif not opcode.startswith(".pragma"):
            self._read_directive(statement)
        elif found := _USED_BYTES.fullmatch(self._text, statement.start, statement.end):
            self._masking = statement.start, read_integer(found[1])

    def _read_location(self, statement: Statement) -> None:
        found = re.findall(
            r"(?:^|inlined_at)\s*(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})", statement.sources
        )
        if not found or ";" in statement.sources:
            raise UnreadableError(statement.start, "this .loc directive")
        here, *caller = [(int(file), int(line), int(column)) for file, line, column in found]
        if here[1]:  # Line 0 is for code that the compiler merged from several.
            self._location, self.first_location = here, self.first_location or here
        self._inlined[here] = (*caller, *self._inlined.get(caller[0], ())[:32]) if caller else ()

    def _read_directive(self, statement: Statement) -> None:
        kind = statement.opcode.split()[0]
        listing = self.items[-1] if self.items else None  # Their name is written as a label.
        if kind in (".branchtargets", ".callprototype") and isinstance(listing, Symbol):
            self.items.pop()
            listing.space, listing.statement = kind[1:], statement
            if kind == ".branchtargets":
                names = (statement.target + statement.sources).split(",")
                self._jumps.append((statement, self._scope, names, listing.labels))
            return
        declared, _ = read_declaration(self._code, statement.start, statement.end)
        if not declared or any(each.lanes > 1 for each in declared if each.space == "reg"):
            raise UnreadableError(statement.start, f"the directive {statement.opcode}")
        self._known.clear()
        for each in declared:
            hidden = self._scope.find(each.name)
            if hidden and hidden.declared and hidden.space != "reg" and hidden.depth <= 2:
                raise UnreadableError(statement.start, f"a second declaration of {each.name}")
            symbol = self._scope.declare(each, statement)
            if each.space != "reg":
                self.variables.append(symbol)

    def _instruction(self, statement: Statement) -> Instruction:
        instruction = Instruction(statement, self._location)
        name, text = instruction.name, statement.target + statement.sources
        if self._location and (callers := self._inlined[self._location]):
            self.callers[instruction] = callers
        if statement.guard:
            guard = self._scope.find(statement.guard.strip("! \t\n"))
            if guard is None or guard.bits != 1:
                raise UnreadableError(statement.start, f"the guard {statement.guard}")
            instruction.guard, instruction.negated = guard, statement.guard.count("!") % 2 == 1
            instruction.reads.append(guard)
        if name == "bra":
            labels: list[Symbol] = []
            self._jumps.append((statement, self._scope, [text], labels))
            instruction.operands.append(labels)  # type: ignore[arg-type]
            return instruction
        if name == "call" or "{" in text:
            parts = (_CALL_OPERAND if name == "call" else _OPERAND).findall(text)
        else:
            parts = text.split(",")
        instruction.texts = texts = list(filter(None, map(str.strip, parts)))
        has_result = bool(texts) and texts[0][0] != "["
        if name in _WITHOUT_RESULT and has_result:
            has_result = texts[0][0] == "(" if name == "call" else "red" in instruction.qualifiers
        for each in texts:
            known = self._known.get(each)
            if known is None:
                registers: list[Symbol] = []
                known = self._known[each] = self._operand(each, statement, registers), registers
            instruction.operands.append(operand := known[0])
            if not known[1] and each[0] != "[" and name != "call":
                symbol = base_of(operand)
                if isinstance(symbol, Symbol) and symbol.declared:
                    self.addressed[symbol] = None
            (instruction.writes if has_result else instruction.reads).extend(known[1])
            has_result = False
        return instruction

    def _operand(self, text: str, statement: Statement, registers: list[Symbol]) -> Operand:
        first = text[0]
        if _WORD.fullmatch(text) and (symbol := self._scope.find(text)):
            if symbol.space == "reg":
                registers.append(symbol)
            else:
                self.mentioned[symbol] = None
            return symbol
        if number := _INTEGER.fullmatch(text):
            return -read_integer(number[2]) if number[1] else read_integer(number[2])
        if _SPECIAL.fullmatch(text) or (
            first not in "[{" and not _NAMED.search(text) and text != "()"
        ):
            return 32 if text == "WARP_SZ" else text
        if first == "!" and _WORD.fullmatch(text := text[1:].strip()):
            self._operand(text, statement, registers)
            return f"!{text}"
        if first + text[-1:] in ("{}", "()") and not re.search(r"[{(]", text[1:]):
            parts = [part for each in text[1:-1].split(",") if (part := each.strip())]
            return [self._operand(part, statement, registers) for part in parts]
        if text.count("|") == 1 and all(parts := [each.strip() for each in text.split("|")]):
            return [self._operand(part, statement, registers) for part in parts]
        found = _DISPLACED.fullmatch(text[1:-1] if first + text[-1:] == "[]" else text)
        if found and (first == "[" or found[2]):
            base = self._operand(found[1], statement, registers)
            terms = _INTEGER.findall(found[2])
            offset = sum(read_integer(digits) * (-1 if sign else 1) for sign, digits in terms)
            if isinstance(base, Symbol) and abs(offset) < 1 << 31:
                return Address(base, offset)
            if isinstance(base, int):
                return Address(None, base + offset)
        raise UnreadableError(statement.start, f"the operand {text[:80]} of {statement.opcode}")
