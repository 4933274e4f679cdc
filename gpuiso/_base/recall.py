"""Calls a kept launch's grid function and heuristics again only when their inputs have changed.

Whatever else they read, such as a loop's variable or `self.n`, may have moved on since.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping
from numbers import Number
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

Rule = Callable[[Mapping[str, Any]], object]
# Makes a call, and also gives the value of each Variable that it read.
Watcher = Callable[[Rule, Mapping[str, Any]], tuple[object, dict[Any, object]]]


class _WatchedMeta(Mapping[str, Any]):
    def __init__(self, meta: Mapping[str, Any]) -> None:
        self._meta = meta
        self.read: dict[str, object] = {}

    def __getitem__(self, name: str) -> Any:
        self.read[name] = self._meta[name]
        return self.read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._meta)

    def __len__(self) -> int:
        return len(self._meta)


class _Answer(NamedTuple):
    rule: Rule
    meta: dict[str, object]
    variables: dict[Any, object]
    result: object


class Recall:
    """One launch's last answer from each rule. `variables` are its arguments."""

    def __init__(self, kernel: str, variables: Container[object], watch: Watcher) -> None:
        self._kernel, self._variables, self._watch = kernel, variables, watch
        self._answers: dict[int, _Answer] = {}  # by the rule's id; the launch keeps its rules

    def __call__(self, rule: Rule, meta: Mapping[str, Any]) -> object:
        last = self._answers.get(id(rule))
        if (
            last is not None
            and all(is_same(meta.get(name), value) for name, value in last.meta.items())
            and all(is_same(variable.value, value) for variable, value in last.variables.items())
        ):
            return last.result
        frozen, watched = _frozen(rule) if last is None else last.rule, _WatchedMeta(meta)
        result, variables = self._watch(frozen, watched)
        if any(variable not in self._variables for variable in variables):
            raise TypeError(
                f"a grid function or heuristic of kernel {self._kernel!r} reads a Variable that "
                "is none of the launch's arguments, so it could not follow that one"
            )
        result = tuple(result) if type(result) is list else result
        self._answers[id(rule)] = _Answer(frozen, watched.read, variables, result)
        return result


def is_same(a: object, b: object) -> bool:
    """The same object, or equal numbers of one type. 0.0 is not -0.0."""
    return a is b or (type(a) is type(b) and isinstance(a, Number) and repr(a) == repr(b))


def _frozen(function: Rule) -> Rule:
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
