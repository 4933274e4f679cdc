"""Test GPU code without a GPU: an emulated driver, and controls over what it does.

For the `emulator` fixture, list "gpuiso.testing.plugin" in a conftest's `pytest_plugins`.
"""

from gpuiso.testing._emulator import Emulator, Hold
from gpuiso.testing._simulation import Simulation

__all__ = ["Emulator", "Hold", "Simulation"]
