"""Runs a program with the emulator in place of NVIDIA's driver."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from gpuiso._internal import emulator_path

_DRIVER_NAMES = ("libcuda.so.1", "libcuda.so")


@contextlib.contextmanager
def environment() -> Iterator[dict[str, str]]:
    """Give an environment in which every client of the driver gets the same emulator."""
    library = os.fspath(emulator_path())
    with tempfile.TemporaryDirectory(prefix="gpuiso-emulate-") as directory:
        # The loader knows a library by its inode, so links share the one instance.
        for name in _DRIVER_NAMES:
            Path(directory, name).symlink_to(library)
        search_path = filter(None, [directory, os.environ.get("LD_LIBRARY_PATH")])
        yield {
            "GPUISO_EMULATOR_VERBOSE": "1",
            **os.environ,
            "LD_LIBRARY_PATH": os.pathsep.join(search_path),
            "GPUISO_DRIVER": library,
        }


def run(command: list[str]) -> int:
    """Run the command on the emulator, and give its exit status as a shell would."""
    with environment() as variables:
        try:
            child = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            print(f"gpuiso emulate: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        with _signals_left_to(child):
            status = child.wait()
    return status if status >= 0 else 128 - status


@contextlib.contextmanager
def _signals_left_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        # A terminal sends Ctrl-C to its whole foreground group, and so to the child already.
        if number != signal.SIGINT or not _in_foreground():
            child.send_signal(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if on_main_thread else []
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
