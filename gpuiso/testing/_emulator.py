"""The emulator's test controls."""

from __future__ import annotations

import ctypes
import operator
import os
import threading
from collections import Counter
from pathlib import Path
from typing import ClassVar, SupportsIndex, overload

from gpuiso._base.sizes import parse_size
from gpuiso._internal import deferred, emulator_path
from gpuiso.testing import _library
from gpuiso.testing._library import HasHandle, handle_of
from gpuiso.testing._simulation import Simulation

_OUT_OF_MEMORY = 2
_LARGEST_CODE = 999


class Hold:
    """A held stream, from `Emulator.hold`. Leaving its `with` block releases it."""

    def __init__(self, emulator: Emulator, handle: int, gate: int) -> None:
        self._emulator = emulator
        self._handle = handle
        self._gate = gate

    def release(self) -> None:
        """Let the stream run. A second call does nothing."""
        self._emulator._open([self])

    def __enter__(self) -> Hold:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<Hold on stream {self._handle:#x}>"


class Emulator:
    """An emulated driver with a state of its own: use it as `Runtime(driver=emulator.path)`.

    A setting left as None comes from its `GPUISO_EMULATOR_*` variable, or is the default.

    Args:
        memory: Each device's memory, such as "1GiB". The default is 8 GiB.
        driver_version: From 12000 (12.0) to 13000, the default.
        mps: Whether an MPS daemon listens where `CUDA_MPS_PIPE_DIRECTORY` points now.
        devices: How many devices there are, from 0 to 8. The default is 1.
        compute_capability: Such as (8, 0). By default the device reports (9, 0), yet runs
            PTX for any target.
        sm_count: The default is 132.
        max_contexts: The most contexts on a device, the primary one included. The default is
            48 under MPS, and otherwise no limit.
        queue_depth: The unfinished work that a stream takes before a launch blocks. The default
            is 1024.
        stall_frees: Whether frees and unloads wait for the context's work. By default they don't.
        stall_loads: Whether loads do, while other driver calls wait for them. By default they
            don't.
    """

    _shared: ClassVar[Emulator | None] = None

    def __init__(
        self,
        *,
        memory: int | str | None = None,
        driver_version: int | None = None,
        mps: bool | None = None,
        devices: int | None = None,
        compute_capability: tuple[int, int] | None = None,
        sm_count: int | None = None,
        max_contexts: int | None = None,
        queue_depth: int | None = None,
        stall_frees: bool | None = None,
        stall_loads: bool | None = None,
    ) -> None:
        numbers = {
            "memory": None if memory is None else parse_size(memory, "memory"),
            "driver_version": driver_version,
            "devices": devices,
            "compute_capability": _pack_capability(compute_capability),
            "sm_count": sm_count,
            "max_contexts": max_contexts,
            "queue_depth": queue_depth,
            "stall_frees": stall_frees,
            "stall_loads": stall_loads,
        }
        self._attach(_library.private_copy())
        try:
            for name, number in numbers.items():
                if isinstance(number, SupportsIndex):
                    self._set(name, str(int(number)))
                elif number is not None:
                    raise TypeError(f"{name} must be an integer, not {type(number).__name__}")
            if mps is not None:
                self._set("mps", os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "1") if mps else "0")
        except BaseException:
            self.close()
            raise

    @classmethod
    def shared(cls) -> Emulator:
        """Give the controls of the library that `driver="emulator"` and `gpuiso emulate` use."""
        if Emulator._shared is None:
            emulator = cls.__new__(cls)
            emulator._attach(os.fspath(emulator_path()))
            Emulator._shared = emulator
        return Emulator._shared

    def _attach(self, path: str) -> None:
        self._path = path
        self._library = _library.load(path)
        self._holds: dict[Hold, bool] = {}
        self._holds_lock = threading.RLock()  # A signal handler may release a hold too.
        self._settings: dict[str, str] = {}

    def _set(self, name: str, value: str) -> None:
        expected = self._library.gpuisoEmulatorSet(name.upper().encode(), os.fsencode(value))
        if expected is not None:
            raise ValueError(f"{name} must be {expected.decode()}, not {value}")
        self._settings[f"GPUISO_EMULATOR_{name.upper()}"] = value

    def _report(self, topic: str) -> list[str]:
        report = self._library.gpuisoEmulatorReport(topic.encode())
        try:
            return ctypes.string_at(report).decode(errors="replace").splitlines()
        finally:
            self._library.gpuisoEmulatorFreeReport(report)

    @property
    def path(self) -> str:
        """The library's file, to pass as `driver=`."""
        return self._path

    @property
    def environ(self) -> dict[str, str]:
        """The environment variables that give a child process an emulator with these settings."""
        return dict(self._settings)

    def hold(self, stream: HasHandle | int) -> Hold:
        """Make the stream busy until it is released: work queued from now on does not start.

        Handle 0 is the default stream of the current context, or else of the primary one.
        """
        handle = handle_of(stream)
        gate = self._library.gpuisoEmulatorHold(handle) if 0 <= handle < 2**64 else None
        if gate is None:
            raise ValueError(f"{handle:#x} is not a live stream of this emulator")
        hold = Hold(self, handle, gate)
        self._holds[hold] = True
        return hold

    def release(self, stream: HasHandle | int | None = None) -> None:
        """Let a held stream run, or with no argument every held stream."""
        holds = list(self._holds)
        if stream is not None:
            handle = handle_of(stream)
            holds = [hold for hold in holds if hold._handle == handle]
            if not holds:
                raise ValueError(f"stream {handle:#x} is not held")
        self._open(holds)

    def _open(self, holds: list[Hold]) -> None:
        with self._holds_lock:
            for hold in holds:
                if self._holds.pop(hold, False):
                    self._library.gpuisoEmulatorRelease(hold._gate)

    def simulate(
        self,
        *,
        call: float = 2e-6,
        notice: float = 10e-6,
        gap: float = 1.5e-6,
        kernel: float = 5e-6,
        bytes_per_second: float = 1e12,
    ) -> Simulation:
        """Give a `with` block in which time is simulated.

        Args:
            call: The seconds that a driver call takes.
            notice: How late a waiting thread wakes.
            gap: What passes before each kernel, copy or fill starts.
            kernel: How long a block takes, unless its kernel is declared.
            bytes_per_second: The speed of copies and fills.
        """
        costs = {"call": call, "notice": notice, "gap": gap, "kernel": kernel}
        return Simulation(self._library, costs | {"bytes_per_second": bytes_per_second})

    def fail(self, function: str, nth: int = 1, code: int = _OUT_OF_MEMORY) -> None:
        """Make the nth call from now of a driver function, such as "cuMemAlloc", return `code`.

        That call has no other effect, except that a sticky code (700, say) faults the device.
        """
        if not 1 <= operator.index(nth) < 2**64:
            raise ValueError(f"nth counts from 1, but is {nth}")
        if not 1 <= operator.index(code) <= _LARGEST_CODE:
            raise ValueError(f"code must be a CUresult from 1 to {_LARGEST_CODE}, not {code}")
        if not self._library.gpuisoEmulatorFail(function.encode(), nth, code):
            raise _unknown_function(function)

    def clear_failures(self) -> None:
        """Forget the failures from `fail` whose call has not come."""
        self._library.gpuisoEmulatorClearFailures()

    @overload
    def calls(self, function: None = None) -> Counter[str]: ...
    @overload
    def calls(self, function: str) -> int: ...
    def calls(self, function: str | None = None) -> Counter[str] | int:
        """Count one driver function's calls since `reset_calls`, or those of all that were called.

        Names have no version suffix: "cuMemAlloc", not "cuMemAlloc_v2".
        """
        counts: Counter[str] = Counter()
        for name, count in map(str.split, self._report("calls")):
            counts[name] += int(count)
        if function is None:
            return +counts
        if function not in counts:
            raise _unknown_function(function)
        return counts[function]

    def reset_calls(self) -> None:
        """Start `calls` and `launch_count` again from zero."""
        self._library.gpuisoEmulatorResetCalls()

    def launch_count(self) -> int:
        """Count the kernels launched since `reset_calls`, one by one or by a graph's replay."""
        return int(*self._report("kernels"))

    def count_launches_only(self, enabled: bool) -> None:
        """For benchmarks: count launches, without checking, capturing, failing or running them."""
        if not self._library.gpuisoEmulatorCountLaunchesOnly(enabled):
            raise OSError("cannot count launches: the process has no thread-local key left")

    def stall_frees(self, enabled: bool) -> None:
        """Choose whether frees, unloads and context destruction wait for the context's work."""
        self._set("stall_frees", "1" if enabled else "0")

    def stall_loads(self, enabled: bool) -> None:
        """Choose whether loads wait for the context's work, and other driver calls for them."""
        self._set("stall_loads", "1" if enabled else "0")

    def lazy_loads(self) -> int:
        """Count the kernels that were not loaded until their first launch."""
        return int(self._report("lazy loads")[0])

    def sm_partitions(self) -> list[frozenset[int]]:
        """Give the SMs of each live green context."""
        return [frozenset(map(int, line.split())) for line in self._report("partitions")]

    def fault(self) -> str | None:
        """Describe the device's fault, if it has had one."""
        return "\n".join(self._report("fault")) or None

    def live_handles(self) -> list[str]:
        """List what has been created and not destroyed, as "stream 0x...", "device memory 0x...".

        The primary context is not listed. What gpuiso is releasing in the background gets a moment
        to go first.
        """
        deferred.wait(0.1)
        return self._report("handles")

    def undefined_behaviour(self, *, clear: bool = False) -> list[str]:
        """List the misuse seen so far, oldest first. A test that expects some can `clear` it."""
        entries = self._report("log")
        if clear:
            self._library.gpuisoEmulatorClearLog()
        return entries

    def assert_clean(self) -> None:
        """Raise AssertionError if anything has leaked, or any misuse was logged.

        Nothing can be destroyed after a device fault, so what is left then is no leak.
        """
        deferred.wait()  # What was dropped while open is closed in the background.
        problems = [f"undefined behaviour in {entry}" for entry in self.undefined_behaviour()]
        if self.fault() is None:
            problems += [f"leaked {handle}" for handle in self.live_handles()]
        if problems:
            raise AssertionError("the emulator is not clean:\n  " + "\n  ".join(problems))

    def close(self) -> None:
        """Release every hold, give freed device memory back, and delete a private copy's file."""
        self.release()
        self._library.gpuisoEmulatorTrim()
        if self is not Emulator._shared:
            Path(self._path).unlink(missing_ok=True)

    def __enter__(self) -> Emulator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Emulator at {self._path}>"


def _pack_capability(capability: tuple[int, int] | None) -> int | None:
    match capability:
        case None:
            return None
        case (int(major), int(minor)) if 0 <= minor <= 9:
            return 10 * major + minor
    raise TypeError(f"compute_capability must be a pair such as (9, 0), not {capability!r}")


def _unknown_function(name: str) -> ValueError:
    return ValueError(
        f"the emulator has no driver function {name!r}; "
        "give a name without its version suffix, such as 'cuMemAlloc'"
    )
