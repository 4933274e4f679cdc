"""Rewrites a module. A kernel that cannot be fenced is emptied, so that the others still load."""

from __future__ import annotations

import re

from gpuiso._base import fencing
from gpuiso._base.fencing import FencedKernel, FencedModule, Terms
from gpuiso._base.params import MAX_PARAM_BYTES, Entry, param_bytes
from gpuiso._ptx.fence import library
from gpuiso._ptx.fence.program import Program, Routine
from gpuiso._ptx.fence.routines import Rewritten
from gpuiso._ptx.fence.tracking import Tracking
from gpuiso._ptx.fence.writer import Places, Writer
from gpuiso._ptx.parser import Edits, Function, Module
from gpuiso._ptx.scopes import Symbol, UnreadableError
from gpuiso.errors import UnsupportedError

_CONTEXT = f".param .b64 {library.CONTEXT_PARAM}"
_MOST_STACK_BYTES = 448 << 10  # A thread has 512 KiB, for its calls and the fence too.
_LARGE_PARAMS_SINCE, _SMALL_PARAM_BYTES = (8, 1), 4096


def fence(text: str, entries: dict[str, Entry], terms: Terms) -> tuple[str, FencedModule]:
    """Gives the new text. Raises UnsupportedError if nothing in the module can be fenced."""
    module = Module(text)
    try:
        program = Program(module, entries, terms)
    except UnreadableError as error:
        raise UnsupportedError(
            f"the fence cannot take this PTX: it has {_described(module, error)}"
        ) from None
    tracking, places = Tracking(program), Places(program)
    done: dict[Routine, Rewritten] = {}
    for routine in program.routines:
        callees = (each.function for call in routine.calls.values() for each in call.callees)
        try:
            for callee in filter(program.refusals.__contains__, callees):
                raise program.refusals[callee].with_traceback(None)
            rewritten = Rewritten(Writer(program, routine, places), tracking, done)
            _check_size(program, routine, rewritten)
            done[routine] = rewritten
        except UnreadableError as error:
            program.refusals[routine.function] = error
    kernels = {
        function.name: FencedKernel(refusal=_described(module, error))
        for function, error in program.refusals.items()
        if function.is_kernel
    }
    for routine, rewritten in done.items():
        if routine.function.is_kernel:
            untraced = None
            if (found := rewritten.untraced) and not rewritten.syncs_grid:
                untraced = _described(module, UnreadableError(found.statement.start, found.opcode))
            kernels[routine.function.name] = FencedKernel(
                tuple(rewritten.writer.limits), untraced, None, terms.dynamic_shared_bytes or 0
            )
    return _assemble(program, done), FencedModule(kernels, tuple(places.listed))


def _hidden_bytes(rewritten: Rewritten) -> int:
    return fencing.LIMITS + 8 * len(rewritten.writer.limits)


def _check_size(program: Program, routine: Routine, rewritten: Rewritten) -> None:
    if rewritten.stack_bytes > _MOST_STACK_BYTES:
        reason = f"local arrays of {rewritten.stack_bytes} bytes, which could overflow the stack"
        raise UnreadableError(routine.function.start, reason)
    most = (
        MAX_PARAM_BYTES
        if program.version >= _LARGE_PARAMS_SINCE and program.target >= 70
        else _SMALL_PARAM_BYTES
    )
    if (
        routine.entry
        and -(-param_bytes(routine.entry.params or ()) // 8) * 8 + _hidden_bytes(rewritten) > most
    ):
        raise UnreadableError(
            routine.function.start, f"parameters that, with their bounds, pass {most} bytes"
        )


def _assemble(program: Program, done: dict[Routine, Rewritten]) -> str:
    module, edits, opening, closing = program.module, Edits(), "", ""
    by_name = {
        routine.function.name: each
        for routine, each in done.items()
        if routine is not program.printf
    }
    for variable in program.hoisted:
        assert variable.statement
        if program.hoisted[variable] in done:
            opening += " " + " ".join(
                module.code[variable.statement.start : variable.statement.end].split()
            )
    for function in module.functions:
        rewritten = by_name.get(function.name)
        if rewritten and function.is_kernel:
            _add_parameter(
                edits, function, f".param .align 8 .b8 {library.PARAM}[{_hidden_bytes(rewritten)}]"
            )
        elif rewritten and rewritten.writer.uses_context:
            _add_parameter(edits, function, _CONTEXT)
        if rewritten and function.is_defined:
            edits.extend(rewritten.writer.edits)
        elif function.is_defined:
            _empty(edits, module, function)
    if program.printf:
        function, own = program.printf.function, done[program.printf].writer.edits
        _add_parameter(own, function, _CONTEXT)
        closing += (printf := own.apply(library.PRINTF))
        opening += f" {printf.partition(chr(10))[0]};"
    if any(each.writer.uses_table for each in done.values()):
        opening += f" {library.RESOLVE_HEADER};"
        closing += library.resolver([
            f"generic({each.name}), {each.declared.size}, {_tag_of(program, each)}"
            for each in program.variables
            if each.declared and each.space in ("global", "const")
        ])  # fmt: skip
    edits.insert(program.header_end, opening)
    return edits.apply(module.text) + closing


def _tag_of(program: Program, variable: Symbol) -> int:
    return library.tag_of(variable.space) | library.Tag.READ_ONLY * (variable in program.formats)


def _add_parameter(edits: Edits, function: Function, declaration: str) -> None:
    header = function.header
    if header["params"] is None:
        edits.insert(header.end("name"), f"({declaration})")
    else:
        edits.insert(header.end("params"), ", " * bool(header["params"].strip()) + declaration)


def _empty(edits: Edits, module: Module, function: Function) -> None:
    """Labels and declarations stay, since debugging information names them."""
    edits.insert(function.header.end(), " exit; ")
    for opcode, _, _, _, start, end in function.statements():
        if opcode[0] not in "{}:.":
            edits.replace(start, end, "\n" * module.text.count("\n", start, end))


def _described(module: Module, error: UnreadableError) -> str:
    position = error.position
    start = max(module.code.rfind(kind, 0, position) for kind in (".entry", ".func"))
    found = re.compile(r"\.loc\s+\d+\s+([1-9]\d*)").findall(module.code, max(start, 0), position)
    source = f" (line {found[-1]} of the source)" if found else ""
    return f"{error.reason}, in line {module.line_at(position)} of the PTX{source}"
