"""Reads the kernels and their parameter lists from PTX, in linear time.

Judging the text is the driver's job, and its log is better than ours could be. So what cannot be
read here is left without types, and only what passes a limit is refused.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import accumulate

from gpuiso._base.files import refusal
from gpuiso._base.params import MAX_PARAM_BYTES, Entry, Param, ParamType, lay_out, param_bytes
from gpuiso._ptx.calls import grid_behaviour
from gpuiso._ptx.parser import NAME, Function, Module, read_integer
from gpuiso.errors import CompileError

MAX_NESTING = 128

_NUMBER = r"(?:0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19})U?\b"
_PARAM = rf"""(?x) \s* \.param
    (?: \s* \.align \s+ (?P<align>{_NUMBER}) )?
    \s* \.(?P<letter>[bfsu]) (?P<bits>8|16|32|64|128) \b
    (?: \s* (?P<ptr>\.ptr) (?: \s* \.(?P<space>global|const|local|shared) )? )?
    (?: \s* \.align \s+ (?P<later_align>{_NUMBER}) )?
    \s* (?P<name>{NAME}) \s* (?: \[ \s* (?P<count>{_NUMBER}) \s* \] \s* )?"""
_ADDRESS = r"\[[^\[\]]*\]"


def read_entries(module: Module) -> dict[str, Entry]:
    """Give the kernels that a module defines."""
    _check_nesting(module.code)
    entries = {}
    syncing, waiting = grid_behaviour(module)
    for kernel in module.functions:
        if not (kernel.is_kernel and kernel.is_defined):
            continue
        name, directives = kernel.name, kernel.header["directives"]
        params = None if "(" in directives else _read_params(kernel)
        limit = _block_directive("maxntid", directives)
        entries[name] = Entry(
            params,
            _block_directive("reqntid", directives),
            math.prod(limit) if limit else None,
            syncs_grid=name in syncing,
            awaits_previous_grid=name in waiting,
        )
    return entries


def _check_nesting(code: str) -> None:
    others = bytes(set(range(256)).difference(b"{([])}"))
    steps = code.encode().translate(bytes.maketrans(b"{([])}", b"\1\1\1\xff\xff\xff"), others)
    if any(map(MAX_NESTING.__lt__, accumulate(memoryview(steps).cast("b")))):
        raise refusal(f"the PTX nests brackets more than {MAX_NESTING} deep, as no compiler does")


def _block_directive(directive: str, text: str) -> tuple[int, int, int] | None:
    following = rf"(?:\s*,\s*({_NUMBER}))?"
    match = re.search(rf"\.{directive}\s+({_NUMBER}){following}{following}", text)
    if match is None:
        return None
    x, y, z = map(read_integer, match.groups("1"))
    return x, y, z


def _read_params(kernel: Function) -> tuple[Param, ...] | None:
    entry, text = kernel.name, kernel.header["params"] or ""
    if text.count(",") >= MAX_PARAM_BYTES:
        raise _too_many_parameters(entry)
    types = {}
    for declaration in text.split(",") if text.strip() else ():
        match = re.fullmatch(_PARAM, declaration)
        if match is None or match["name"] in types or not (declared := _declared_type(match)):
            return None
        types[match["name"]] = declared
    params = lay_out(types.items())
    if param_bytes(params) > MAX_PARAM_BYTES:
        raise _too_many_parameters(entry)
    unsettled = {param.name for param in params if param.kind in ("int_or_pointer", "untyped")}
    if not unsettled:
        return params
    # Unless there are bare bits to type, nothing after the last cvta can change a kind.
    body = kernel.body
    last_use = len(body) if any(p.kind == "untyped" for p in params) else body.rfind("cvta.")
    uses = _find_uses(kernel, unsettled, kernel.header.end() + last_use) if last_use >= 0 else {}
    return tuple(
        param._replace(kind=_settle(param, uses[param.name])) if param.name in uses else param
        for param in params
    )


def _too_many_parameters(entry: str) -> CompileError:
    return refusal(
        f"the parameters of kernel {entry!r} pass the limit of {MAX_PARAM_BYTES} bytes; "
        "put large data in a Buffer"
    )


def _declared_type(param: re.Match[str]) -> ParamType | None:
    """Give what the declaration alone says of a parameter."""
    letter, width = param["letter"], int(param["bits"]) // 8
    size = width * read_integer(param["count"] or "1")
    # After .ptr, an alignment is that of the memory pointed to.
    alignment = param["align"] or (None if param["ptr"] else param["later_align"])
    if param["count"] or width == 16 or (letter == "f" and width < 4):
        kind = "bytes"
    elif letter == "f":
        kind = "float"
    elif width == 8 and param["ptr"] and param["space"] in (None, "global"):
        kind = "pointer"
    elif letter == "b" and width > 1:
        kind = "untyped"
    else:
        kind = "int_or_pointer" if width == 8 else "int"
    return ParamType(kind, size, max(width, read_integer(alignment or "1"))) if size else None


def _settle(param: Param, uses: set[str]) -> str:
    """Give the kind of a parameter that may be a pointer, or that is declared as bare bits."""
    if "cvta" in uses and param.size == 8:
        return "pointer"
    if param.kind != "untyped":
        return param.kind
    as_integer = any(re.fullmatch(r"[su][0-9]+|address", use) for use in uses)
    as_float = any(re.fullmatch(r"b?f[0-9x]+", use) for use in uses)
    if as_integer and not as_float:
        return "int_or_pointer" if param.size == 8 else "int"
    if not as_integer and param.size > 2 and f"f{param.size * 8}" in uses:
        return "float"
    return "untyped"


def _find_uses(kernel: Function, names: Collection[str], last_use: int) -> dict[str, set[str]]:
    """Say how each named parameter is used while it is certainly still its own value.

    A use is "cvta", "address", or the type of an instruction that reads it. A register that is
    written once holds its value everywhere. Any other is followed only to the next label or
    brace, where control may join or a name may change its meaning.
    """
    find_names = re.compile(NAME).findall
    statements = kernel.statements()
    targets = [each.target for each in statements if not each.opcode.startswith((".", ":"))]
    writes = Counter(find_names(" ".join(targets)))
    uses: defaultdict[str, set[str]] = defaultdict(set)
    everywhere: dict[str, str] = {}
    for_now: dict[str, str] = {}
    for opcode, guard, target, sources, start, _ in statements:
        if start > last_use:
            break
        if opcode in "{}:":
            for_now.clear()
        if opcode[0] in "{}:.":
            continue
        copied = None
        if opcode.startswith("ld.param"):
            loaded = re.fullmatch(rf",\s*\[\s*({NAME})\s*(?:\+\s*0\s*)?\]\s*", sources)
            if loaded and loaded[1] in names:
                copied = loaded[1]
                uses[copied].add(opcode.rpartition(".")[2])
        else:
            held = [r for r in find_names(sources) if r in everywhere or r in for_now]
            addresses = set(find_names(" ".join(re.findall(_ADDRESS, sources)))) if held else ()
            for register in held:
                name = everywhere.get(register) or for_now[register]
                uses[name].add("address" if register in addresses else _use(opcode))
            if len(held) == 1 and opcode.startswith("mov.") and sources[1:].strip() == held[0]:
                copied = name
        for register in find_names(target):
            for_now.pop(register, None)
        if copied and not guard and (register := target.strip()) in writes:
            (everywhere if writes[register] == 1 else for_now)[register] = copied
    return uses


def _use(opcode: str) -> str:
    is_cvta = opcode.startswith(("cvta.to.global.", "cvta.global."))
    return "cvta" if is_cvta else opcode.rpartition(".")[2]
