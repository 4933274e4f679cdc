"""Says what each instruction does to memory, and refuses any that is not known here."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpuiso._ptx.scopes import Address, Instruction, Operand, Symbol, UnreadableError

ARITHMETIC = frozenset([
    "abs", "activemask", "add", "addc", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot",
    "copysign", "cos", "cvt", "div", "dp2a", "dp4a", "ex2", "fma", "fns", "lg2", "lop3", "mad",
    "mad24", "madc", "max", "min", "mov", "mul", "mul24", "neg", "not", "or", "popc", "prmt", "rcp",
    "rem", "rsqrt", "sad", "selp", "set", "setp", "shf", "shl", "shr", "sin", "slct", "sqrt", "sub",
    "subc", "szext", "tanh", "testp", "xor", "mma", "movmatrix", "vmad", "vshl", "vshr",
    *(
        f"v{name}{lanes}"
        for name in ("absdiff", "add", "avrg", "max", "min", "set", "sub")
        for lanes in ("", 2, 4)
    ),
])  # fmt: skip
_HARMLESS = ARITHMETIC | {
    "bar", "barrier", "bra", "brkpt", "brx", "call", "createpolicy", "cvta", "elect", "exit",
    "fence", "getctarank", "griddepcontrol", "isspacep", "match", "membar", "nanosleep", "pmevent",
    "redux", "ret", "shfl", "trap", "vote",
}  # fmt: skip
WHOLE_WARP = frozenset(["mma", "wmma", "movmatrix", "ldmatrix", "stmatrix"])
HINTS = frozenset(["prefetch", "prefetchu", "applypriority", "discard"])  # These are left out.
_WHY_NOT = {
    **dict.fromkeys(
        ["tex", "tld4", "txq", "suld", "sust", "sured", "suq"], "textures have no bounds to check"
    ),
    **dict.fromkeys(["alloca", "stacksave", "stackrestore"], "the stack could overflow"),
    **dict.fromkeys(["wgmma", "tcgen05"], "compile for sm_80 or sm_89, which use mma"),
    "mbarrier": "a thread that the fence stops would leave its count wrong",
    "mapa": "it reaches another block's shared memory",
}
_SPACES = {
    **{name: name for name in ("global", "shared", "local", "const", "param")},
    **{"shared::cta": "shared", "param::entry": "param", "param::func": "param"},
}
_PLAIN_QUALIFIER = re.compile(
    r"""(?x) weak | volatile | relaxed | acquire | release | acq_rel | cta | cluster | gpu | sys
    | c[agsv] | lu | nc | w[bt] | L[12]::(?:evict_\w+|no_allocate|cache_hint|\d+B) | noftz
    | and | or | xor | cas | exch | add | inc | dec | min | max"""
)
_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(1|4|8|16|32|64|128)(x2)?")
_ROW_BYTES = 16


class Access(NamedTuple):
    """One address of an instruction. Its space is None if that is generic."""

    instruction: Instruction
    position: int  # Among the operands.
    address: Address
    space: str | None
    span: int
    alignment: int
    writes: bool
    # Where a register decides the span: cp.async's source size, or wmma's stride.
    amount: Operand | None = None
    rows: int = 0  # Of a wmma fragment, each of `span` bytes.
    item_bits: int = 0


def refusal(instruction: Instruction, why: str = "") -> UnreadableError:
    """The error for an instruction that cannot be fenced."""
    reason = f"the instruction {instruction.opcode}{f' ({why})' if why else ''}"
    return UnreadableError(instruction.statement.start, reason)


def space_of(instruction: Instruction) -> str | None:
    """The first state space that it names."""
    return next((_SPACES[each] for each in instruction.qualifiers if each in _SPACES), None)


def accesses_of(instruction: Instruction) -> list[Access]:
    """Raises for an instruction that the fence does not know."""
    name, qualifiers = instruction.name, instruction.qualifiers
    if name in HINTS or (name in ARITHMETIC and "[" not in instruction.statement.sources):
        return []
    if "shared::cluster" in qualifiers and name != "fence":
        raise refusal(instruction, _WHY_NOT["mapa"])
    if name in ("bar", "barrier"):
        _check_barrier(instruction)
    if name in _HARMLESS or (name, *qualifiers[:1]) == ("wmma", "mma"):
        found = []
    elif name in ("ld", "ldu", "st", "atom", "red"):
        found = [_plain(instruction)]
    elif name in ("ldmatrix", "stmatrix") and {"m8n8", "b16"} <= set(qualifiers):
        stores = name == "stmatrix"
        found = [_access(instruction, int(not stores), space_of(instruction), _ROW_BYTES, stores)]
    elif name == "wmma" and qualifiers[:1] in (["load"], ["store"]):
        found = [_fragment(instruction)]
    elif name == "cp":
        found = _copy(instruction)
    else:
        raise refusal(instruction, _WHY_NOT.get(name, ""))
    if sum("[" in text for text in instruction.texts) != len(found):
        raise refusal(instruction, "its operands are not the usual ones")
    return found


def _access(
    instruction: Instruction, position: int, space: str | None, size: int, writes: bool
) -> Access:
    address = instruction.operands[position] if position < len(instruction.operands) else None
    if not isinstance(address, Address) or instruction.texts[position][0] != "[":
        raise refusal(instruction, "its operands are not the usual ones")
    base = address.base
    if base and not (base.bits in (32, 64) if base.space == "reg" else base.declared):
        raise refusal(instruction, f"{base.name} holds no address")
    if base and base.bits == 32 and space in (None, "global"):
        raise refusal(instruction, "its address has 32 bits")
    return Access(instruction, position, address, space, size, size, writes)


def _plain(instruction: Instruction) -> Access:
    size, lanes = 0, 1
    for each in instruction.qualifiers:
        if kind := _TYPE.fullmatch(each):
            size = int(kind[1]) // 8 * (2 if kind[2] else 1)
        elif each in ("v2", "v4", "v8"):
            lanes = int(each[1])
        elif each not in _SPACES and not _PLAIN_QUALIFIER.fullmatch(each):
            raise refusal(instruction)
    if not size:
        raise refusal(instruction)
    position = int(instruction.name not in ("st", "red"))
    writes = instruction.name not in ("ld", "ldu")
    access = _access(instruction, position, space_of(instruction), size * lanes, writes)
    # The rest of a widened load is never used, and being aligned it lies in the same page.
    return access._replace(
        span=min(access.span, instruction.used_bytes_mask.bit_length() or access.span)
    )


def _copy(instruction: Instruction) -> list[Access]:
    qualifiers, operands = instruction.qualifiers, instruction.operands
    if qualifiers in (["async", "commit_group"], ["async", "wait_group"], ["async", "wait_all"]):
        return []
    size = operands[2] if len(operands) > 2 else None
    if qualifiers[:2] not in (["async", "ca"], ["async", "cg"]) or not isinstance(size, int):
        raise refusal(instruction)
    optional = operands[3 : len(operands) - ("L2::cache_hint" in qualifiers)]
    if size not in (4, 8, 16) or not all(isinstance(each, int | Symbol) for each in optional):
        raise refusal(instruction, "its operands are not the usual ones")
    source = _access(instruction, 1, "global", size, False)
    target = _access(instruction, 0, "shared", size, True)
    return [target, source._replace(amount=optional[0] if optional else None)]


def _fragment(instruction: Instruction) -> Access:
    qualifiers, stores = instruction.qualifiers, instruction.qualifiers[0] == "store"
    shape = re.search(r"\.m(\d\d?)n(\d\d?)k(\d{1,3})\.", instruction.opcode)
    kind = _TYPE.fullmatch(qualifiers[-1])
    matrix = {"a", "b", "c", "d"}.intersection(qualifiers)
    if not (shape and kind and len(matrix) == 1):
        raise refusal(instruction)
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix.pop(), (m, n))
    if "col" in qualifiers:
        rows, columns = columns, rows
    bits = int(kind[1])
    stride = instruction.operands[2] if len(instruction.operands) > 2 else columns
    if not (isinstance(stride, int | Symbol) and rows and columns * bits >= 8):
        raise refusal(instruction, "its operands are not the usual ones")
    row = _access(instruction, int(not stores), space_of(instruction), columns * bits // 8, stores)
    alignment = min(row.span, _ROW_BYTES)
    return row._replace(alignment=alignment, amount=stride, rows=rows, item_bits=bits)


def _check_barrier(instruction: Instruction) -> None:
    qualifiers = instruction.qualifiers
    if "warp" in qualifiers or "cluster" in qualifiers:
        return
    if "arrive" in qualifiers or len(instruction.operands) > (3 if "red" in qualifiers else 1):
        raise refusal(
            instruction, "a barrier with a count would wait for threads that have stopped"
        )
