"""Judges other people's kernels in a Sandbox, while a tenant in this process keeps computing.

The fence finds a kernel's bad accesses, even where its answer is right. The Sandbox is for what the
fence cannot stop: a candidate's host code, and a kernel that is deadlocked at a barrier.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gpuiso import (
    Buffer,
    DeviceFaultError,
    KernelFaultError,
    QuotaExceededError,
    Runtime,
    Sandbox,
    Tenant,
    WorkerCrashedError,
)

HERE = Path(__file__).parent
N = 256
HostCode = Callable[[Tenant, Buffer], None]


def modest(tenant: Tenant, x: Buffer) -> None:
    tenant.alloc("1MiB").to_handle()


def greedy(tenant: Tenant, x: Buffer) -> None:
    tenant.alloc("1GiB").to_handle()


def careless(tenant: Tenant, x: Buffer) -> None:
    ctypes.string_at(x.ptr, 4)  # The host cannot read a device's address.


# Each is a kernel, and the host code that prepares for it.
CANDIDATES = [
    ("good", modest),
    ("overrun", modest),
    ("out_of_bounds", modest),
    ("misaligned", modest),
    ("endless", modest),
    ("good", greedy),
    ("good", careless),
    ("good", modest),
]


def attempt(tenant: Tenant, entry: str, prepare: HostCode) -> list[float]:
    """Runs in the worker, which imports it from this file."""
    x = tenant.to_device(np.arange(N, dtype=np.float32))
    prepare(tenant, x)
    tenant.load_kernel(HERE / "candidates.ptx", entry).launch(x, N, grid=1, block=N)
    return list(x.to_numpy())


def verdict(sandbox: Sandbox, entry: str, prepare: HostCode) -> str:
    try:
        result = sandbox.run(attempt, entry, prepare, timeout=3)
    except KernelFaultError as fault:
        return f"faulty, {fault.kind} in line {fault.line}"
    except DeviceFaultError as fault:
        return fault.name
    except WorkerCrashedError:
        return "crashed"
    except TimeoutError:
        return "too slow"
    except QuotaExceededError:
        return "over quota"
    return "correct" if result == list(range(0, 2 * N, 2)) else "wrong"


def keep_computing(tenant: Tenant, stop: threading.Event) -> int:
    saxpy = tenant.load_kernel(HERE / "kernels.ptx", "saxpy").configure(grid=1, block=N)
    ones, total = tenant.to_device(np.ones(N, np.float32)), tenant.zeros(N, np.float32)
    rounds = 0
    while not stop.wait(0.01):
        saxpy(N, 1, ones, total)
        rounds += 1
        assert (total.to_numpy() == rounds).all()
    return rounds


def main() -> None:
    stop = threading.Event()
    with Runtime() as runtime, Sandbox(fenced=True, memory_limit="64MiB") as sandbox:
        with ThreadPoolExecutor() as threads:
            rounds = threads.submit(keep_computing, runtime.create_tenant("resident"), stop)
            try:
                for entry, prepare in CANDIDATES:
                    outcome = verdict(sandbox, entry, prepare)
                    print(f"{entry} with {prepare.__name__} host code: {outcome}")
            finally:
                stop.set()
        print(f"Meanwhile the resident tenant got {rounds.result()} answers, all right.")


if __name__ == "__main__":
    main()
