"""Checks what a tenant asks for, before anything is made for it."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gpuiso._base.sizes import parse_size
from gpuiso._base.types import IsolationKind, Priority
from gpuiso.errors import UnsupportedError

_T = TypeVar("_T")

_LIMITS = ("memory_limit", "module_limit", "pinned_limit", "max_in_flight", "weight")


class TenantOptions:
    """The arguments of Runtime.create_tenant, checked. It raises for what no device could grant."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        def optional(name: str, check: Callable[[Any, str], _T]) -> _T | None:
            return None if given[name] is None else check(given[name], name)

        name = given["name"]
        if not isinstance(name, str):
            raise TypeError(f"a tenant's name must be a str, not {type(name).__name__}")
        if not name:
            raise ValueError("a tenant's name cannot be empty")
        self.name = str(name)
        self.isolation = IsolationKind(given["isolation"])
        self.memory_limit = optional("memory_limit", parse_size)
        self.module_limit = optional("module_limit", parse_size)
        self.pinned_limit = optional("pinned_limit", parse_size)
        self.reserve = bool(given["reserve"])
        self.fenced = bool(given["fenced"])
        self.priority = optional("priority", check_priority)
        self.max_priority = optional("max_priority", check_priority)
        self.weight = optional("weight", check_positive)
        self.max_kernels = check_count(given["max_kernels"], "max_kernels", least=0)
        self.max_in_flight = optional("max_in_flight", check_count)
        self.sm_count = optional("sm_count", check_count)
        self._refuse_conflicts()

    def limits(self) -> dict[str, float | None]:
        """Returns those that can change."""
        return {name: getattr(self, name) for name in _LIMITS}

    def check_changes(self, changes: Mapping[str, Any]) -> dict[str, float | None]:
        """Returns the arguments of Runtime.set_limits, checked."""
        for name in changes:
            if name not in _LIMITS:
                raise TypeError(f"{name!r} is not a limit that can change: {', '.join(_LIMITS)}")
        changed = TenantOptions({**vars(self), **changes})
        if self.fenced and self.reserve and changed.memory_limit != self.memory_limit:
            raise UnsupportedError(
                f"the memory_limit of tenant {self.name!r} cannot change: it is fenced, and its "
                "queued kernels and graphs are bounded by its reservation"
            )
        return {name: getattr(changed, name) for name in changes}

    def _refuse_conflicts(self) -> None:
        if self.reserve and self.memory_limit is None:
            raise ValueError("reserve=True needs a memory_limit to reserve")
        if self.isolation is IsolationKind.SHARED and (
            self.sm_count is not None or self.priority not in (None, Priority.NORMAL, 0)
        ):
            raise not_granted(
                f"tenant {self.name!r}",
                f"{self.sm_count} SMs" if self.sm_count else f"priority {self.priority}",
                "a SHARED tenant runs on the default stream, which is common to all of them. Use "
                "STREAM_ISOLATED.",
            )


def not_granted(who: str, asked: str, reason: str) -> UnsupportedError:
    """The error for an option that cannot be had."""
    error = UnsupportedError(f"{who} asked for {asked}, but {reason}")
    vars(error)["_reason"] = reason
    return error


def reason_of(error: Exception) -> str:
    """Why an option was not granted, without who asked for it; any other error's whole message."""
    return str(vars(error).get("_reason", error))


def check_type(value: object, kind: type[_T], what: str) -> _T:
    """Returns `value`, if it is an instance of `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def check_count(value: Any, what: str, least: int = 1) -> int:
    """Returns `value` as an int, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    count = operator.index(value)
    if count < least:
        raise ValueError(f"{what} must be at least {least}, not {count}")
    if count > sys.maxsize:
        raise OverflowError(f"{what} is too large: it must fit in 63 bits")
    return count


def check_positive(value: Any, what: str, kind: str = "number") -> float:
    """Returns `value` as a float, if it is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a {kind}, not {type(value).__name__}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{what} must be a finite {kind} above zero, not {value}")
    return float(value)


def check_priority(priority: Any, what: str = "priority") -> Priority | int:
    """Returns a Priority, or the driver's integer."""
    if isinstance(priority, (Priority, str)):
        return Priority(priority)
    if isinstance(priority, bool) or not hasattr(type(priority), "__index__"):
        raise TypeError(f"{what} must be a Priority or an integer, not {type(priority).__name__}")
    return operator.index(priority)
