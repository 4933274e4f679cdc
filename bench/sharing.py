"""Tenants that compete for a device, by the same code on a GPU and in simulated time."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuiso import Event, Tenant
from gpuiso.testing import Emulator, Simulation

BUSY = """
.version 8.0
.target sm_75
.address_size 64
.entry busy(.param .u64 nanoseconds) {
    .reg .u64 %now, %end;
    .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
SPIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra SPIN;
    ret;
}
"""
BATCH_SECONDS, BATCHES_AHEAD = 1e-3, 4


class RealTime:
    """What a Simulation offers, on a GPU."""

    def __init__(self) -> None:
        self._start = time.perf_counter()

    @property
    def now(self) -> float:
        return time.perf_counter() - self._start

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def run(self, *functions: Callable[[], object]) -> list[Any]:
        with ThreadPoolExecutor(len(functions)) as pool:
            return list(pool.map(lambda function: function(), functions))


Clock = RealTime | Simulation


@contextlib.contextmanager
def clock_of(emulator: Emulator | None) -> Iterator[Clock]:
    if emulator is None:
        yield RealTime()
        return
    with emulator.simulate() as simulation:
        simulation.declare("busy", 1e-9, times_argument=0, execute=False)
        yield simulation


def busy_launch(tenant: Tenant, seconds: float, blocks: int) -> Callable[[], None]:
    """Each block takes all the shared memory that it can, and so has an SM to itself."""
    kernel = tenant.load_kernel(BUSY, "busy")
    shared_bytes = 48 << 10
    for size in (64 << 10, 99 << 10, 163 << 10, 227 << 10):
        if kernel.max_active_blocks(32, shared_bytes) > tenant.sm_count:
            shared_bytes = size
    return kernel.configure(blocks, 32, shared_bytes=shared_bytes).bind(round(1e9 * seconds))


class Flooder:
    """Keeps its stream full of kernels as wide as its SMs, and notes how much has finished."""

    def __init__(self, tenant: Tenant, seconds: float, widest: int) -> None:
        self.tenant, self.seconds = tenant, seconds
        self.launch = busy_launch(tenant, seconds, min(tenant.sm_count, widest))
        self.progress = [(0.0, 0.0)]

    def flood(self, clock: Clock, stop: Callable[[], bool]) -> None:
        batch = max(round(BATCH_SECONDS / self.seconds), 1)
        ahead: deque[Event] = deque()
        while not stop():
            for _ in range(batch):
                self.launch()
            ahead.append(self.tenant.stream.record())
            while ahead and (len(ahead) > BATCHES_AHEAD or ahead[0].done()):
                ahead.popleft().synchronize()
                self.progress.append((clock.now, self.progress[-1][1] + batch * self.seconds))

    def seconds_run(self, times: Any) -> Any:
        """In each interval between these times."""
        return np.diff(np.interp(times, *zip(*self.progress, strict=True)))
