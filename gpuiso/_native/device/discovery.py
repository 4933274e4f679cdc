"""Chooses the driver library."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from gpuiso._native.device.driver import Driver, open_driver
from gpuiso.errors import DriverNotFoundError

_NVIDIA_LIBRARY = "libcuda.so.1"


def emulator_path() -> str:
    """Returns the path of the emulator, a shared library with the CUDA driver's ABI."""
    return str(Path(__file__).absolute().parents[2] / "libgpuiso_emulator.so")


def driver_choice(choice: str | os.PathLike[str] | None) -> str:
    """Settles what `driver=choice` takes from the environment and the working directory."""
    if choice is None:
        choice = os.environ.get("GPUISO_DRIVER") or "auto"
    if not isinstance(choice, (str, os.PathLike)):
        raise TypeError(
            f"driver must be 'cuda', 'emulator', 'auto' or a path, not {type(choice).__name__}"
        )
    if choice in ("cuda", "emulator", "auto") or not os.path.isfile(choice):
        return os.fspath(choice)
    return os.path.abspath(choice)  # or dlopen would search for a bare name


def find_driver(choice: str | os.PathLike[str] | None) -> Driver:
    """Opens the library that `Runtime(driver=choice)` means."""
    choice = driver_choice(choice)
    if choice in ("cuda", "auto"):
        if driver := open_driver(_NVIDIA_LIBRARY):
            return driver
        if choice == "cuda":
            raise DriverNotFoundError(
                f"no NVIDIA driver is installed: {_NVIDIA_LIBRARY} was not found. Install one, or "
                'pass driver="emulator" to run without a GPU.'
            )
        warnings.warn(
            f"no NVIDIA driver ({_NVIDIA_LIBRARY}) is installed, so kernels will run on the CPU, "
            'in the emulator. Pass driver="emulator" or set GPUISO_DRIVER=emulator to choose that.',
            RuntimeWarning,
            stacklevel=3,
        )
    path = emulator_path() if choice in ("emulator", "auto") else choice
    if path and (driver := open_driver(path)):
        return driver
    raise DriverNotFoundError(
        f"there is no driver library {path!r}. Give 'cuda', 'emulator', 'auto' or a library's path."
    )
