"""Sends code that a worker cannot import. This module needs the cloudpickle extra."""

from __future__ import annotations

import linecache
import pickle
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle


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
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented:
            if isinstance(value, type):
                self.classes.append(value)
            elif isinstance(value, FunctionType) and value.__module__ == "__main__":
                filename = value.__code__.co_filename
                self.sources[filename] = linecache.getlines(filename)
        return reduced


def _code_of_file(filename: str, make: Callable[..., CodeType], args: tuple[Any, ...]) -> CodeType:
    return make(*args).replace(co_filename=filename)


def _reduce_triton(function: Any) -> Any:
    from gpuiso._triton.internals import reduce_for_pickle

    module, name = function.__module__, getattr(function, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return name
    return reduce_for_pickle(function)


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
