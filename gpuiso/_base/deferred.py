"""Runs clean-up that a finalizer asks for but may not do, on a thread that ends with the work."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable

from gpuiso._base import log

_unfinished: deque[_thread.LockType] = deque()
_exiting = False


def submit(chore: Callable[[], object]) -> None:
    """Safe in a finalizer: unlike threading.Thread, this takes no lock that the caller may hold."""
    if _exiting or sys.is_finalizing():
        return  # The process's end returns everything.
    running = _thread.allocate_lock()
    running.acquire()
    _unfinished.append(running)
    try:
        _thread.start_new_thread(_run, (chore, running))
    except RuntimeError:
        _unfinished.remove(running)
        log.exception("cannot start a thread for clean-up; some device memory stays allocated")


def wait(timeout: float = -1) -> None:
    """Waits for the deferred submitted so far."""
    for running in _unfinished.copy():
        if not running.acquire(timeout=timeout):
            return
        running.release()


def _run(chore: Callable[[], object], running: _thread.LockType) -> None:
    try:
        chore()
    except Exception:
        log.exception("clean-up in the background failed")
    finally:
        with contextlib.suppress(ValueError):
            _unfinished.remove(running)
        running.release()


@atexit.register
def _stop() -> None:
    # A chore should not be inside the driver when the driver's own exit handlers run.
    global _exiting
    _exiting = True
    wait(timeout=1)


os.register_at_fork(after_in_child=_unfinished.clear)
