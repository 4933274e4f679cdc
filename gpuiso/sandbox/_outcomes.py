"""Carries a job's result or exception back to its caller."""

from __future__ import annotations

import traceback
from typing import Any

from gpuiso.sandbox._jobs import Codec, PackedJob, not_portable
from gpuiso.sandbox._messages import Reply

_PLAIN = Codec()


class RemoteTraceback(Exception):
    """The cause given to an exception from a worker."""


def outcome(reply: Reply, packed: PackedJob) -> Any:
    """Returns what the job returned, or raises what it raised."""
    kind, content = reply
    if kind != "returned":
        raise unpack_error(content, packed.codec)
    try:
        return packed.codec.loads(content)
    except Exception as error:
        raise not_portable(f"the result of {packed.job.name}", error) from error


def pack_error(error: BaseException, codec: Codec = _PLAIN) -> tuple[bytes, str]:
    """Returns the most faithful form of the exception that unpickles, and its traceback."""
    trace = "".join(traceback.format_exception(error))
    # Pickle calls the class with `args`, which a constructor of the user's own may not take.
    for form in (error, _Rebuilt(error, vars(error)), _Rebuilt(error, {})):
        try:
            copy = codec.loads(packed := codec.dumps(form))
            if form is not error or str(copy) == str(error):
                return packed, trace
        except Exception:
            continue
    return codec.dumps(RuntimeError(f"{type(error).__qualname__}: {error}")), trace


def unpack_error(content: tuple[bytes, str], codec: Codec = _PLAIN) -> Exception:
    packed, trace = content
    error: Exception
    try:
        error = codec.loads(packed)
    except Exception:  # Its class is known only to the worker.
        error = RuntimeError(trace.splitlines()[-1])
    error.__cause__ = RemoteTraceback(f"in the sandbox's worker:\n{trace}".rstrip())
    return error


class _Rebuilt:
    """Unpickles as the exception, without calling its constructor."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self._parts = type(error), error.args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def _rebuild(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
