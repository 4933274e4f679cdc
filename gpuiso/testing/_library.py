"""Loads the emulator's library, or a private copy of it, and declares its controls."""

from __future__ import annotations

import atexit
import ctypes
import functools
import itertools
import os
import shutil
import tempfile
from ctypes import c_bool, c_char_p, c_double, c_int, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Protocol, SupportsInt

from gpuiso._internal import emulator_path

# From csrc/emulator/driver/controls.h: the result type, then the parameters.
_CONTROLS: dict[str, tuple[Any, ...]] = {
    "Set": (c_char_p, c_char_p, c_char_p),
    "Hold": (c_void_p, c_void_p),
    "Release": (None, c_void_p),
    "Fail": (c_bool, c_char_p, c_uint64, c_int),
    "ClearFailures": (None,),
    "CountLaunchesOnly": (c_bool, c_bool),
    "WatchGil": (None, c_void_p),
    "Report": (c_void_p, c_char_p),
    "FreeReport": (None, c_void_p),
    "ResetCalls": (None,),
    "ClearLog": (None,),
    "Trim": (None,),
    "Simulate": (c_bool, c_void_p, c_void_p),
    "StopSimulating": (None,),
    "Declare": (None, c_char_p, c_double, c_int, c_bool),
    "SmSeconds": (c_double, c_bool, c_void_p),
    "ReservePlace": (c_void_p,),
    "TakePlace": (None, c_void_p),
    "LeavePlace": (None,),
    "Now": (c_double,),
    "Sleep": (None, c_double),
    "Pause": (c_bool, c_double, c_void_p, c_uint),
}

_copy_numbers = itertools.count()


class HasHandle(Protocol):
    @property
    def handle(self) -> int: ...


def handle_of(stream: HasHandle | int) -> int:
    handle = getattr(stream, "handle", stream)
    if not isinstance(handle, SupportsInt) or isinstance(handle, float):
        raise TypeError(f"stream must be a Stream or a handle, not {type(stream).__name__}")
    return int(handle)


def load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    for name, (result, *parameters) in _CONTROLS.items():
        control = getattr(library, f"gpuisoEmulator{name}")
        control.restype = result
        control.argtypes = parameters
    return library


def private_copy() -> str:
    """Copy the library to a path never used before, since the loader shares state by file."""
    path = _directory(os.getpid()) / f"libgpuiso_emulator_{next(_copy_numbers)}.so"
    shutil.copy(emulator_path(), path)
    return str(path)


@functools.cache
def _directory(owner: int) -> Path:
    directory = tempfile.mkdtemp(prefix="gpuiso-emulators-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child inherits this handler.
            shutil.rmtree(directory, ignore_errors=True)

    return Path(directory)
