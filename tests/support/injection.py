"""Runs an action in the middle of a call, wherever a signal handler or a finalizer could run."""

import _thread
import contextlib
import functools
import gc
import os
import random
import signal
import sys
import threading
from pathlib import Path

import gpuiso

PACKAGE = str(Path(gpuiso.__file__).parent)
# These are functions of their input alone, with hundreds of points that their caller's stand for.
PARSERS = tuple(f"{PACKAGE}/{name}" for name in ("_ptx", "_images", "_base/files", "_base/params"))
SEED = os.environ.get("GPUISO_INJECTION_SEED", "0")
STRIDE = int(os.environ.get("GPUISO_INJECTION_STRIDE", "1"))
_STARTS = random.Random(SEED)


class Rearm:
    """Dropping this makes the signal pending again, without the bytecode that would answer it."""

    __del__ = staticmethod(functools.partial(_thread.interrupt_main, signal.SIGUSR1))


@contextlib.contextmanager
def at_every_signal_check(callback):
    """In Python frames and in compiled code alike."""
    armed = True

    def handler(number, frame):
        if armed:
            callback(frame)
            return Rearm()

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        Rearm()
        yield
    finally:
        armed = False
        signal.raise_signal(signal.SIGUSR1)  # So that none is left pending.
        signal.signal(signal.SIGUSR1, previous)


@contextlib.contextmanager
def at_every_collection(callback):
    """Before Python 3.12 that is each allocation of a container, even in compiled code."""
    ballast, thread = [], threading.get_ident()

    def on_collection(phase, info):
        if phase == "stop":
            if threading.get_ident() == thread:
                callback(sys._getframe(1))
            ballast.extend(set() for _ in range(16))  # The next allocation passes the threshold.

    thresholds = gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(1, 10**9, 10**9)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(on_collection)


SOURCES = {"signal": at_every_signal_check, "finalizer": at_every_collection}


class Injection:
    """One run of a call. A point is a place in the code, and how often in a row it has come up.

    Compiled code has no frame, so its points are those of its caller.
    """

    def __init__(self, source, due=lambda point: False, action=None, also_in=()):
        self.source, self.due, self.action, self.also_in = source, due, action, also_in
        self.points, self.fired, self.error = [], False, None

    def run(self, call, *args, **keywords):
        """Give what the call raised. What the action raised goes in `error`, Ctrl-C apart."""
        self.caller = getattr(call, "__code__", None) and call.__code__.co_filename
        try:
            with SOURCES[self.source](self.reach):
                self.result = call(*args, **keywords)
        except (KeyboardInterrupt, Exception) as error:
            return error
        return None

    def distinct_points(self):
        """The polls of a wait, and the turns of a loop, are all alike."""
        return [point for point in dict.fromkeys(self.points) if point[1] < 64]

    def reach(self, frame):
        if self.fired or frame is None or frame.f_code.co_filename.startswith(PARSERS):
            return
        file = frame.f_code.co_filename
        if not (file.startswith((PACKAGE, self.caller or PACKAGE)) or file.endswith(self.also_in)):
            return
        place = file, frame.f_lineno, frame.f_code.co_name, frame.f_lasti
        again = self.points and self.points[-1][0] == place
        self.points.append((place, self.points[-1][1] + 1 if again else 0))
        if self.due(self.points[-1]):
            self.fired = True
            try:
                self.action()
            except Exception as error:
                self.error = error


def can_run_in_compiled_code(source):
    """From 3.12 the collector runs only where signals do, and perhaps not even there."""
    return source == "signal" or sys.version_info < (3, 12)


def interrupt():
    raise KeyboardInterrupt


@contextlib.contextmanager
def cheap_collections():
    """Without the GIL even a collection of the youngest objects goes through all of pytest's."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def at_each_point(source, case):
    """`case(due)` makes an Injection and runs it. Gives how many of those fired."""
    case(lambda point: False)  # Imports and caches are then as they will stay.
    fired = 0
    with cheap_collections():
        points = case(lambda point: False).distinct_points()
        stride = STRIDE if len(points) > 10 * STRIDE else 1
        for point in points[_STARTS.randrange(stride) :: stride]:
            try:
                fired += case(point.__eq__).fired
            except BaseException as error:
                raise AssertionError(f"{case} failed with a {source} at {point}") from error
    return fired
