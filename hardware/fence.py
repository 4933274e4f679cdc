"""The probes of what the fence assumes of a GPU. They use gpuiso, so they need the build."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import c_size_t
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hardware.driver import Answers, Driver

if TYPE_CHECKING:  # The report lists these probes before there is a build to import.
    from gpuiso import Graph, Runtime, Stream, Tenant

KERNELS = Path(__file__).with_name("fence.ptx")
SM80_KERNELS = Path(__file__).with_name("fence_sm80.ptx")
MILLISECONDS = 2000  # Until a kernel gives up by itself.
MOST_BLOCKS, EMULATED_BLOCKS = 1 << 26, 1 << 14


class Progress(NamedTuple):
    """As in fence.cu."""

    start: int
    begun: int
    overdue: int


@contextmanager
def fenced_tenant(library: str) -> Iterator[tuple[Runtime, Tenant]]:
    from gpuiso import Runtime

    with Runtime(driver=library) as runtime:
        yield runtime, runtime.create_tenant("probe", fenced=True)


class Running:
    """A kernel that has begun. The plain driver reads its progress, since a readback would wait."""

    def __init__(self, driver: Driver, tenant: Tenant, entry: str, grid: int, block: int) -> None:
        self._driver, self._tenant = driver, tenant
        # Both are kept, since an unload or a free could wait for the kernel.
        self._kernel, self._progress = tenant.load_kernel(KERNELS, entry), tenant.zeros(3, "u8")
        self._address = self._progress.ptr
        tenant.synchronize()
        self._kernel.launch(self._progress, MILLISECONDS, grid=grid, block=block)
        while not self.progress().begun:
            time.sleep(0.001)

    def progress(self) -> Progress:
        return Progress(*self._driver.read(self._address, 3))

    def cancel(self) -> str:
        """Give how long it took."""
        start = time.perf_counter()
        self._tenant.cancel()
        return f"{1000 * (time.perf_counter() - start):.2f} ms"

    def verdict(self) -> str:
        return "no, it ended by itself" if self.progress().overdue else "yes"


def cancel_when_saturated(driver: Driver) -> Answers:
    with fenced_tenant(driver.path) as (_, tenant):
        wave = tenant.load_kernel(KERNELS, "spin").max_active_blocks(256)
        for what, grid in {
            "one spinning block": 1,
            "a GPU full of spinning blocks": wave,
            "16 times as many spinning blocks as fit": 16 * wave,
        }.items():
            running = Running(driver, tenant, "spin", grid, 256)
            time.sleep(0.02)  # For the rest of the wave.
            took = running.cancel()
            yield (
                f"Does a cancel end {what}?",
                f"{running.verdict()}: it took {took}, and {running.progress().begun} of {grid} "
                "blocks began",
            )


def cancel_past_a_call(driver: Driver) -> Answers:
    memory = driver.create("cuMemAlloc_v2", c_size_t(4 << 20))
    calls: dict[str, Callable[[], object]] = {
        "cuModuleLoadData": driver.load,
        "cuMemFree": lambda: driver.call("cuMemFree_v2", memory),
    }
    with fenced_tenant(driver.path) as (_, tenant), ThreadPoolExecutor(1) as thread:
        thread.submit(driver.call, "cuCtxSetCurrent", driver.primary).result()
        for name, call in calls.items():
            running = Running(driver, tenant, "spin", 1, 1)
            outcome = thread.submit(call)
            time.sleep(0.1)
            state = "had returned" if outcome.done() else "was blocked"
            took = running.cancel()
            outcome.result()
            yield (
                f"Does a cancel end a kernel after another thread has called {name}?",
                f"{running.verdict()}: it took {took}, and that call {state}",
            )


def cancel_without_loops(driver: Driver) -> Answers:
    with fenced_tenant(driver.path) as (runtime, tenant):
        grid = EMULATED_BLOCKS if runtime.info.emulated else MOST_BLOCKS
        running = Running(driver, tenant, "dawdle", grid, 1)
        time.sleep(0.02)  # So that every SM has the word's old value in its cache.
        before, took = running.progress().begun, running.cancel()
        after = running.progress().begun
        yield (
            "Do the later blocks of a running, loop-free grid see a cancel?",
            f"{'yes' if after < grid else 'no'}: {before} of {grid} began before it, "
            f"and {after - before} after",
        )
        yield "How long does that grid take to drain?", took


def health_after(tenant: Tenant, check: Callable[[], str]) -> str:
    """Whether the launched kernel's trap is reported, and what `check` then says."""
    from gpuiso import DeviceFaultError, KernelFaultError

    try:
        try:
            tenant.synchronize()
        except KernelFaultError:
            return check()
    except DeviceFaultError as fault:
        return f"no: {fault.name}"
    return "no: nothing was reported"


def early_exits(driver: Driver) -> Answers:
    with fenced_tenant(driver.path) as (runtime, tenant):
        grid = 8 if runtime.info.emulated else 4096
        multiply = tenant.load_kernel(KERNELS, "multiply").configure(grid, 128)
        products = tenant.zeros((grid, 128, 4), "f4")

        def multiplies() -> str:
            multiply(products, -1)
            return "yes" if (products.to_numpy() == 8).all() else "no: later products are wrong"

        multiply(products, 5)
        answer = health_after(tenant, multiplies)
        yield "Is the device well after one lane traps before mma?", answer
        if answer != "yes":
            return

        question = "Is the device well after threads trap with cp.async pending?"
        if runtime.info.compute_capability < (8, 0):
            yield question, "unknown: it needs compute capability 8.0"
            return
        counts = tenant.zeros(2, "u4")

        def is_intact() -> str:
            intact, damaged = counts.to_numpy()
            verdict = "no" if damaged else multiplies()
            return f"{verdict}: {damaged} of {intact + damaged} later shared words changed"

        abandon = tenant.load_kernel(SM80_KERNELS, "abandon_copies").configure(8 * grid, 128)
        abandon(tenant.zeros(8 * grid * 128, "u4"), counts)
        yield question, health_after(tenant, is_intact)


def grid_ids(driver: Driver) -> Answers:
    with fenced_tenant(driver.path) as (_, tenant):
        kernel = tenant.load_kernel(KERNELS, "note_grid")
        count, ids = tenant.zeros(1, "u8"), tenant.zeros(4, "u8")

        def note(stream: Stream | None = None) -> None:
            kernel.launch(count, ids, grid=1, block=1, stream=stream)

        def capture(nodes: int) -> Graph:
            with tenant.capture() as graph:
                for _ in range(nodes):
                    note()
            return graph

        streams, single, pair = [tenant.create_stream() for _ in range(4)], capture(1), capture(2)
        cases: dict[str, list[Callable[[], None]]] = {
            "launches on one stream": [note] * 4,
            "launches on different streams": [partial(note, each) for each in streams],
            "replays of a graph": [pair.launch] * 2,
            "different graphs and launches": [single.launch, pair.launch, note],
        }
        for what, steps in cases.items():
            count.fill(0)
            tenant.synchronize()
            for step in steps:
                step()
            tenant.synchronize()
            found = [int(each) for each in ids.to_numpy()]
            distinct = len({each % (1 << 31) for each in found})  # The fence compares 31 bits.
            verdict = "yes" if distinct == len(found) else "no"
            yield f"Does %gridid differ between {what}?", f"{verdict}: {str(found)[1:-1]}"


def jit_cache(driver: Driver) -> Answers:
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "driver")
        cache.mkdir()

        def load(name: str) -> tuple[str, str, set[Path]]:
            # Each process rewrites for itself, so that the text has to come out the same.
            variables = {"CUDA_CACHE_PATH": str(cache), "GPUISO_CACHE_DIR": f"{folder}/{name}"}
            digest, took = subprocess.check_output(
                [sys.executable, "-m", __name__, driver.path],
                env={**os.environ, **variables, "CUDA_CACHE_DISABLE": "0"},
                text=True,
            ).split()
            return digest, took, {each for each in cache.rglob("*") if each.is_file()}

        (text, cold, stored), (same_text, warm, later) = load("first"), load("second")
    yield "Do two processes fence PTX into the same text?", "yes" if text == same_text else "no"
    yield (
        "Does the second find it in the driver's JIT cache?",
        f"{'yes' if stored and later == stored else 'no'}: they stored {len(stored)} and "
        f"{len(later - stored)} files, and loaded in {cold} and {warm} ms",
    )


def load_once(library: str) -> None:
    """Print the fenced text's digest, and the milliseconds of a load apart from rewriting."""
    from gpuiso._images.fenced import fenced_image
    from gpuiso._images.image import read_image

    with fenced_tenant(library) as (runtime, tenant):
        capability = runtime.info.compute_capability
        text = fenced_image([read_image(KERNELS)], "the probe", capability).data
        start = time.perf_counter()
        tenant.load_kernel(KERNELS, "spin")
        print(hashlib.sha256(text).hexdigest(), f"{1000 * (time.perf_counter() - start):.1f}")


FENCE_PROBES: dict[str, Callable[[Driver], Answers]] = {
    probe.__name__: probe
    for probe in (
        cancel_when_saturated,
        cancel_past_a_call,
        cancel_without_loops,
        grid_ids,
        jit_cache,
        early_exits,
    )
}

if __name__ == "__main__":
    load_once(sys.argv[1])
