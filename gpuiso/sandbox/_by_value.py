"""Sends code that a worker cannot import. This module needs the cloudpickle extra."""

from __future__ import annotations

import functools
import linecache
import pickle
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle

from gpuiso.sandbox._origins import namesake_of, refuse_if_outdated

_CACHED_FUNCTION: Any = type(functools.cache(print))


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the classes that it sends by value, and the source of the caller's functions."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.classes: list[type] = []
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__ == "triton.runtime.jit":
            return _reduce_triton(value)
        if isinstance(value, CodeType):
            # cloudpickle drops the name of the file, by which tracebacks and Triton find source.
            return _code_of_file, (value.co_filename, *self.dispatch_table[CodeType](value))
        if isinstance(value, _CACHED_FUNCTION) and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, functools.cached_property):  # Before Python 3.12 it has a lock.
            return type(value), (value.func,), {"attrname": value.attrname}
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if isinstance(value, FunctionType):
            refuse_if_outdated(value)
            if value.__module__ == "__main__":
                filename = value.__code__.co_filename
                self.sources[filename] = linecache.getlines(filename)
        elif isinstance(value, type) and len(reduced) > 2:
            self.classes.append(value)
            # Given the id that is last but one, the worker would patch the class of an earlier job.
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


def _is_importable(function: Any) -> bool:
    return function.__module__ != "__main__" and namesake_of(function) is function


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _code_of_file(filename: str, make: Callable[..., CodeType], args: tuple[Any, ...]) -> CodeType:
    return make(*args).replace(co_filename=filename)


def _reduce_triton(function: Any) -> Any:
    from gpuiso._triton.internals import reduce_for_pickle

    return function.__qualname__ if _is_importable(function) else reduce_for_pickle(function)


class ReplyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the job's classes back by number. cloudpickle would overwrite the caller's own."""

    def __init__(self, file: IO[bytes], classes: list[type]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._numbers = {id(each): number for number, each in enumerate(classes)}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._numbers:
            return _class_of_the_job, (self._numbers[id(value)],)
        return super().reducer_override(value)


class ReplyUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], classes: list[type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _class_of_the_job.__name__):
            return self._classes.__getitem__
        return super().find_class(module, name)


def _class_of_the_job(number: int) -> type:
    raise pickle.UnpicklingError("only a ReplyUnpickler knows a job's classes")
