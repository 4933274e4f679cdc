"""Checks what a tenant asks for, before anything is made for it."""

from __future__ import annotations

import operator
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gpuiso._base.sizes import parse_size
from gpuiso._base.types import IsolationKind, Priority
from gpuiso.errors import UnsupportedError

if TYPE_CHECKING:
    from gpuiso._native.device.context import TenantContext

_T = TypeVar("_T")


class TenantOptions(NamedTuple):
    """The arguments of Runtime.create_tenant, checked."""

    isolation: IsolationKind
    memory_limit: int | None
    reserve: bool
    priority: Priority | int
    max_kernels: int
    max_in_flight: int | None
    sm_count: int | None


def check_options(
    name: str,
    *,
    isolation: IsolationKind | str,
    memory_limit: int | str | None,
    reserve: bool,
    priority: Priority | int,
    max_kernels: int,
    max_in_flight: int | None,
    sm_count: int | None,
) -> TenantOptions:
    """Raises for whatever no device could grant."""
    if not isinstance(name, str):
        raise TypeError(f"a tenant's name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("a tenant's name cannot be empty")
    if reserve and memory_limit is None:
        raise ValueError("reserve=True needs a memory_limit to reserve")
    options = TenantOptions(
        IsolationKind(isolation),
        None if memory_limit is None else parse_size(memory_limit, "memory_limit"),
        bool(reserve),
        check_priority(priority),
        check_count(max_kernels, "max_kernels", least=0),
        None if max_in_flight is None else check_count(max_in_flight, "max_in_flight"),
        None if sm_count is None else check_count(sm_count, "sm_count"),
    )
    if options.isolation is IsolationKind.SHARED:
        asked = None
        if options.priority not in (Priority.NORMAL, 0):
            asked = f"priority {options.priority}"
        if sm_count is not None:
            asked = f"{sm_count} SMs"
        if asked:
            raise UnsupportedError(
                f"tenant {name!r} asked for {asked}, but a SHARED tenant runs on the default "
                "stream, which is common to all of them. Use STREAM_ISOLATED."
            )
    return options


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


def check_priority(priority: Any) -> Priority | int:
    """Returns a Priority, or the driver's integer."""
    if isinstance(priority, (Priority, str)):
        return Priority(priority)
    if isinstance(priority, bool) or not hasattr(type(priority), "__index__"):
        raise TypeError(f"priority must be a Priority or an integer, not {type(priority).__name__}")
    return operator.index(priority)


def driver_priority(priority: Priority | int, scope: TenantContext) -> int:
    """Maps a priority onto the driver's range, in which lower numbers are more urgent."""
    least, greatest = scope.least_priority, scope.greatest_priority
    if priority is Priority.NORMAL:
        # The driver's default is the bottom of its range, which would leave no room for LOW.
        return least - (least - greatest) // 2
    if isinstance(priority, Priority):
        if least == greatest:
            raise UnsupportedError(
                f"{scope.who} asked for priority {priority}, but the device has no priorities"
            )
        return least if priority is Priority.LOW else greatest
    if not greatest <= priority <= least:  # The driver would clamp it, and say nothing.
        raise UnsupportedError(
            f"{scope.who} asked for priority {priority}, but the device's range is from {least} "
            f"(lowest) to {greatest} (highest)"
        )
    return priority
