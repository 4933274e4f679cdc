"""Packs a job: by name where its worker can import it, and otherwise by value."""

from __future__ import annotations

import importlib.util
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from gpuiso.sandbox._code import Code, current_code
from gpuiso.sandbox._messages import Job, describe_main
from gpuiso.sandbox._origins import OutdatedError, has_prompt, script_is_running, why_not_importable

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_Packer = Callable[[str, object, Arguments], tuple[bytes, dict[str, list[str]] | None, "Codec"]]


class _ByNamePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and (reason := why_not_importable(value)):
            raise pickle.PicklingError(reason)
        return NotImplemented


class Codec(NamedTuple):
    """Pickles what a job sends back. `classes` came with it, or are None if it came by name."""

    classes: list[type] | None = None

    def dumps(self, value: object) -> bytes:
        if not self.classes:
            try:
                return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
            except Exception:
                if self.classes is None:
                    raise
        from gpuiso.sandbox._by_value import ReplyPickler

        ReplyPickler(packed := io.BytesIO(), self.classes or []).dump(value)
        return packed.getvalue()

    def loads(self, packed: bytes) -> Any:
        if not self.classes:
            return pickle.loads(packed)
        from gpuiso.sandbox._by_value import ReplyUnpickler

        return ReplyUnpickler(io.BytesIO(packed), self.classes).load()


class PackedJob(NamedTuple):
    """The caller's side of a job."""

    job: Job
    code: Code
    codec: Codec


def pack_job(
    function: Callable[..., Any], arguments: Arguments, timeout: float | None, *, remote: bool
) -> PackedJob:
    """A `remote` worker cannot import the caller's script."""
    if not callable(function):
        raise TypeError(f"a job must be a function, not {type(function).__name__}")
    if timeout is not None and not (timeout := float(timeout)) >= 0:
        raise ValueError(f"timeout must be None or at least 0 seconds, not {timeout!r}")
    name = getattr(function, "__qualname__", type(function).__name__)
    # At a prompt a name can be defined again at any time, so it does not say which code is meant.
    prompt = has_prompt()
    ways: list[_Packer]
    if remote or (prompt and not describe_main() and _have_cloudpickle()):
        ways = [_by_value]
    elif prompt and not script_is_running():
        ways = [_by_value, _by_name]
    else:
        ways = [_by_name, _by_value]
    failures: dict[_Packer, TypeError] = {}
    for pack in ways:
        if pack is _by_name or _have_cloudpickle():
            try:
                call, sources, codec = pack(name, function, arguments)
            except TypeError as failure:
                failures[pack] = failure
            else:
                job = Job(name, call, sources, timeout, prompt)
                return PackedJob(job, current_code(watch_files=prompt), codec)
    raise failures.get(_by_value) or failures[_by_name]


def _have_cloudpickle() -> bool:
    return bool(sys.modules.get("cloudpickle") or importlib.util.find_spec("cloudpickle"))


def _by_name(name: str, function: object, arguments: Arguments) -> tuple[bytes, None, Codec]:
    pickler = _ByNamePickler(call := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    try:
        pickler.dump(function)
    except Exception as error:
        raise not_importable(name, error) from None
    _dump_arguments(pickler, name, arguments)
    return call.getvalue(), None, Codec()


def _by_value(
    name: str, function: object, arguments: Arguments
) -> tuple[bytes, dict[str, list[str]], Codec]:
    from gpuiso.sandbox._by_value import JobPickler

    pickler = JobPickler(call := io.BytesIO())
    try:
        pickler.dump(function)
    except Exception as error:
        raise not_portable(f"{name}, with the variables that it uses,", error) from None
    _dump_arguments(pickler, name, arguments)
    classes = list(pickler.classes)
    pickler.dump(classes)
    return call.getvalue(), pickler.sources, Codec(classes)


def _dump_arguments(pickler: pickle.Pickler, name: str, arguments: Arguments) -> None:
    try:
        pickler.dump(arguments)
    except Exception as error:
        raise not_portable(f"the arguments of {name}", error) from None


def not_importable(name: str, cause: Exception) -> TypeError:
    advice = "Define it at the top level of a module that the worker can import"
    if not _have_cloudpickle():
        advice += ", or for lambdas and interactive sessions run: pip install 'gpuiso[cloudpickle]'"
    return TypeError(
        f"the sandbox's worker cannot import {name}: {str(cause) or repr(cause)}. {advice}."
    )


def not_portable(what: str, error: Exception) -> TypeError:
    if isinstance(error, OutdatedError):
        return TypeError(str(error))
    return TypeError(
        f"{what} cannot pass between processes by pickle: {error}. Such things as buffers, kernels "
        "and locks stay in their own process; make them in the job, and pass numpy arrays."
    )
