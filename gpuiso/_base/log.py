"""The `gpuiso` logger, without importing logging up front: that takes a fifth of our own import."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger

_INFO = 20


@functools.cache
def _logger() -> Logger:
    import logging

    return logging.getLogger("gpuiso")


def info(message: str, *args: object) -> None:
    """Reports a lifecycle event."""
    # Logging's own test of the level can take its global lock, which Ctrl-C may leave held.
    if _logger().getEffectiveLevel() <= _INFO:
        _logger().info(message, *args, stacklevel=2)


def exception(message: str) -> None:
    """Reports the exception being handled, where there is no caller to raise it to."""
    with contextlib.suppress(BaseException):  # Nor is there one for what a handler raises.
        _logger().exception(message, stacklevel=2)
