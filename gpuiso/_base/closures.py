"""Keeps a function's view of the names around it, for calling it again later."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType


def frozen(function: object) -> object:
    """Gives a copy that later assignments do not reach, such as those of a loop's variable."""
    if not isinstance(function, FunctionType):
        return function
    scope, code = function.__globals__, function.__code__
    names = {name: scope[name] for name in ("__name__", *_names_in(code)) if name in scope}
    cells = tuple(map(_copy_of, function.__closure__ or ()))
    copy = FunctionType(code, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _copy_of(cell: CellType) -> CellType:
    with contextlib.suppress(ValueError):  # It has no value yet.
        return CellType(cell.cell_contents)
    return cell
