"""The `gpuiso` logger, without importing logging up front: that takes a fifth of our own import."""

from __future__ import annotations


def info(message: str, *args: object) -> None:
    """Reports a lifecycle event."""
    import logging

    logging.getLogger("gpuiso").info(message, *args, stacklevel=2)


def exception(message: str) -> None:
    """Reports the exception being handled, where there is no caller to raise it to."""
    import logging

    logging.getLogger("gpuiso").exception(message, stacklevel=2)
