"""Judges other people's kernels in a Sandbox, while a tenant in this process keeps computing.

The fence finds a kernel's bad accesses, even where its answer is right. The Sandbox is for what the
fence cannot stop: a candidate's host code, and a kernel that is deadlocked at a barrier.

With --ray, the candidates are spread over a pool on the Ray cluster that is already running.
"""

from __future__ import annotations

import argparse
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gpuiso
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


def attempt(tenant: Tenant, ptx: str, entry: str, prepare: HostCode) -> list[float]:
    """Runs in a worker. It is given the PTX itself, since another machine may lack the file."""
    x = tenant.to_device(np.arange(N, dtype=np.float32))
    prepare(tenant, x)
    tenant.load_kernel(ptx, entry).launch(x, N, grid=1, block=N)
    return list(x.to_numpy())


def verdict(future: Future[list[float]]) -> str:
    try:
        result = future.result()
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


def open_sandbox(on_ray: bool) -> Sandbox | gpuiso.ray.SandboxPool:
    if not on_ray:
        return Sandbox(fenced=True, memory_limit="64MiB")
    import ray

    ray.init(address="auto")
    return gpuiso.ray.SandboxPool(2, num_gpus=0.25, fenced=True, memory_limit="64MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true", help="use a pool in place of a Sandbox")
    ptx, stop = (HERE / "candidates.ptx").read_text(), threading.Event()
    with open_sandbox(parser.parse_args().ray) as sandbox, Runtime() as runtime:
        with ThreadPoolExecutor() as threads:
            rounds = threads.submit(keep_computing, runtime.create_tenant("resident"), stop)
            try:
                futures = [sandbox.submit(attempt, ptx, *each, timeout=3) for each in CANDIDATES]
                for (entry, prepare), future in zip(CANDIDATES, futures, strict=True):
                    print(f"{entry} with {prepare.__name__} host code: {verdict(future)}")
            finally:
                stop.set()
        print(f"Meanwhile the resident tenant got {rounds.result()} answers, all right.")


if __name__ == "__main__":
    main()
