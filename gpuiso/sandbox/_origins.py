"""Where a function was defined, which decides whether its name means the same to a worker."""

from __future__ import annotations

import inspect
import linecache
import os
import re
import sys
import threading
import traceback
from types import FunctionType
from typing import Any

_MAIN_GUARD = re.compile(r"""if\s+__name__\s*==\s*["']__main__["']\s*:""")


class OutdatedError(Exception):
    """A job has a function from before a reload."""


def has_prompt() -> bool:
    return hasattr(sys, "ps1") or not hasattr(sys.modules["__main__"], "__file__")


def script_is_running() -> bool:
    """As it is during IPython's %run, which must behave as it does without a prompt."""
    script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", None) or "")
    frame = sys._current_frames().get(threading.main_thread().ident or 0)  # noqa: SLF001
    return frame is not None and any(
        (each.f_code.co_name, os.path.abspath(each.f_code.co_filename)) == ("<module>", script)
        for each, _ in traceback.walk_stack(frame)
    )


def why_not_importable(function: FunctionType) -> str | None:
    """The caller's script may have another function of the same name, which would run instead."""
    if function.__module__ != "__main__":
        return None
    if not isinstance(inner := inspect.unwrap(function), FunctionType):
        return None
    code = inner.__code__
    if has_prompt() and not os.path.isfile(code.co_filename):
        return "it was defined in an interactive session"
    for line in reversed(linecache.getlines(code.co_filename)[: code.co_firstlineno]):
        if line[:1] not in " \t\n#":
            return (
                "it is defined under the script's main guard" if _MAIN_GUARD.match(line) else None
            )
    return None


def namesake_of(function: Any) -> object:
    """What the function's module has under its name now, or None."""
    found: object = sys.modules.get(function.__module__)
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def refuse_if_outdated(function: FunctionType) -> None:
    if (module := function.__module__) == "__main__":
        return
    current: Any = namesake_of(function)
    current = inspect.unwrap(current.__func__ if inspect.ismethod(current) else current)
    if (
        isinstance(current, FunctionType)
        and current.__code__.co_name == function.__code__.co_name
        and current.__code__ != function.__code__
    ):
        raise OutdatedError(
            f"this {function.__qualname__} is from before module {module!r} was reloaded. Import "
            "it again to run its new code."
        )
