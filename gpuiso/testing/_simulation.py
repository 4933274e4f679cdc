"""Simulated time: a virtual clock for an emulator's devices, and for the threads that use them."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable
from typing import Any, Protocol

from gpuiso._base.options import check_count, check_positive
from gpuiso._internal import use_clock
from gpuiso.testing._library import HasHandle, handle_of

# The fields of gi_clock, in csrc/core/clock.h.
_CLOCK_CONTROLS = ("Now", "Pause", "ReservePlace", "TakePlace", "LeavePlace")
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.05

_clocks: list[object] = []  # gpuiso's own threads may go by one after its simulation has ended.
_here = threading.local()


class _HasEntry(Protocol):
    @property
    def entry(self) -> str: ...


class Simulation:
    """A virtual clock, from `Emulator.simulate`. It runs for the length of a `with` block.

    The thread that enters the block, and those of `run`, are on the clock. They run one at a time,
    and time moves only while they wait or call the driver. Other threads never move it.
    """

    def __init__(self, library: ctypes.CDLL, costs: dict[str, float]) -> None:
        self._library = library
        self._costs = [check_positive(value, name) for name, value in costs.items()]
        controls = [getattr(library, f"gpuisoEmulator{name}") for name in _CLOCK_CONTROLS]
        addresses = [ctypes.cast(control, ctypes.c_void_p) for control in controls]
        self._clock = (ctypes.c_void_p * len(addresses))(*addresses)
        self._ended_at: float | None = None
        self._entered = False

    def __enter__(self) -> Simulation:
        if self._entered:
            raise ValueError("a simulation runs once; call emulator.simulate() for another")
        costs = (ctypes.c_double * len(self._costs))(*self._costs)
        holds_gil = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p)
        if getattr(_here, "simulation", None) or not self._library.gpuisoEmulatorSimulate(
            costs, holds_gil
        ):
            raise ValueError("this emulator, or this thread, is in another simulation already")
        self._entered = True
        _clocks.append(self._clock)
        self._take(self._library.gpuisoEmulatorReservePlace())
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended_at = self.now
        self._library.gpuisoEmulatorStopSimulating()
        self._leave()

    def _take(self, place: int) -> None:
        _here.simulation = self
        use_clock(ctypes.addressof(self._clock))
        self._library.gpuisoEmulatorTakePlace(place)

    def _leave(self) -> None:
        self._library.gpuisoEmulatorLeavePlace()
        use_clock(0)
        _here.simulation = None

    def _check_running(self) -> None:
        if not self._entered or self._ended_at is not None:
            raise ValueError("this simulation is not running: use it inside its `with` block")

    def _check_on_clock(self) -> None:
        self._check_running()
        if getattr(_here, "simulation", None) is not self:
            raise ValueError("this thread is not on the simulation's clock; start it with run()")

    @property
    def now(self) -> float:
        """The seconds since it began."""
        if self._ended_at is not None:
            return self._ended_at
        return float(self._library.gpuisoEmulatorNow()) if self._entered else 0.0

    def declare(
        self,
        kernel: _HasEntry | str,
        seconds: float,
        *,
        times_argument: int | None = None,
        execute: bool = True,
    ) -> None:
        """Say how long each block takes, for every tenant's kernels with this entry name.

        With `times_argument`, the integer argument at that index multiplies `seconds`. math.inf
        means as long as its code really runs. With `execute=False` it only takes its time.
        """
        self._check_running()
        name = getattr(kernel, "entry", kernel)
        if not isinstance(name, str):
            raise TypeError(f"kernel must be a KernelHandle or a name, not {type(kernel).__name__}")
        if seconds != math.inf:
            seconds = check_positive(seconds, "seconds")
        index = -1
        if times_argument is not None:
            index = min(check_count(times_argument, "times_argument", least=0), 2**31 - 1)
        self._library.gpuisoEmulatorDeclare(name.encode(), seconds, index, execute)

    def sleep(self, seconds: float) -> None:
        """Let this much time pass, in which the device and the other threads go on."""
        self._check_on_clock()
        left = seconds and check_positive(seconds, "seconds")
        while True:
            step = min(left, 1.0)  # so that Ctrl-C is answered
            self._library.gpuisoEmulatorSleep(step)
            left -= step
            if left <= 0:
                return

    def run(self, *functions: Callable[[], object]) -> list[Any]:
        """Call each on a thread of its own, on the clock, and return their results.

        If any raises, the first exception is raised once all have ended.
        """
        self._check_on_clock()
        results: list[Any] = [None] * len(functions)
        failures: list[BaseException] = []
        ended = ctypes.c_uint(0)

        def act(index: int, place: int) -> None:
            self._take(place)
            try:
                results[index] = functions[index]()
            except BaseException as error:
                failures.append(error)
            ended.value += 1
            self._leave()

        for index in range(len(functions)):
            place = self._library.gpuisoEmulatorReservePlace()
            threading.Thread(target=act, args=(index, place), daemon=True).start()
        while (seen := ended.value) < len(functions):
            self._library.gpuisoEmulatorPause(
                _SECONDS_BETWEEN_SIGNAL_CHECKS, ctypes.byref(ended), seen
            )
        if failures:
            raise failures[0]
        return results

    def sm_seconds(self, stream: HasHandle | int | None = None) -> float:
        """Give the time that a stream's blocks, or all blocks, have spent on SMs, added up."""
        self._check_running()
        handle = None if stream is None else handle_of(stream)
        seconds = self._library.gpuisoEmulatorSmSeconds(handle is None, handle)
        if seconds < 0:
            raise ValueError(f"{handle:#x} is not a live stream of this emulator")
        return float(seconds)

    def __repr__(self) -> str:
        return f"<Simulation at {self.now:.6f} s>"
