"""Asks a driver what NVIDIA's documents leave open: `python -m hardware.probes LIBRARY PROBE`.

A probe yields questions with their answers, and has a process to itself, since it may fault.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint, c_void_p

from hardware.costs import launch_costs, wait_costs
from hardware.driver import (
    GREEN_DEFAULT_STREAM,
    NON_BLOCKING,
    PTX,
    SM_RESOURCE,
    Answers,
    Driver,
    DriverFailure,
    SmResource,
)
from hardware.fence import FENCE_PROBES


def whether(attempt: Callable[[], object]) -> str:
    """Yes, unless it gives False or the driver refuses."""
    try:
        return "no" if attempt() is False else "yes"
    except DriverFailure as failure:
        return f"no: {failure}"


def device(driver: Driver) -> Answers:
    name = ctypes.create_string_buffer(256)
    driver.call("cuDeviceGetName", name, len(name), 0)
    yield "Which device and driver answer?", f"{name.value.decode()}, CUDA {driver.version}"


def another_contexts_memory(driver: Driver) -> Answers:
    owner, word = driver.create("cuCtxCreate_v2", 0, 0), driver.words(1)
    driver.enter_new_context()

    def write() -> bool:
        driver.run("store", word, 7)
        driver.call("cuCtxSetCurrent", owner)
        return driver.read(word) == [7]

    yield "Does a kernel's write to another context's memory land?", whether(write)


def pageable_memory(driver: Driver) -> Answers:
    word = c_int64()

    def write() -> bool:
        driver.run("store", ctypes.addressof(word), 7)
        return word.value == 7

    yield "Does a kernel's write to pageable host memory land?", whether(write)


def after_a_fault(driver: Driver) -> Answers:
    in_primary, culprit = driver.kernels, driver.enter_new_context()
    driver.launch("store", 8, 1)
    status, text = driver.status("cuCtxSynchronize"), c_char_p()
    driver.call("cuGetErrorString", status, byref(text))
    yield "What does a wild write report?", f"{status}: {(text.value or b'').decode()}"

    def use_sibling() -> None:
        driver.call("cuCtxSetCurrent", driver.primary)
        driver.kernels = in_primary
        driver.run("nothing", 0)

    def start_again() -> None:
        driver.status("cuCtxDestroy_v2", culprit)
        driver.status("cuDevicePrimaryCtxReset_v2", 0)
        driver.enter_new_context()
        driver.run("nothing", 0)

    yield "Does a sibling context survive the fault?", whether(use_sibling)
    yield "Does a new context work, once the old ones are destroyed?", whether(start_again)


def queue_depth(driver: Driver) -> Answers:
    stream, queued, took = driver.stream(), 0, 0.0
    driver.run("nothing", 0)
    driver.launch("spin", 1500, driver.words(3), stream=stream)
    end = time.monotonic() + 1
    while took < 0.25 and (start := time.monotonic()) < end:
        queued += 1
        driver.launch("nothing", 0, stream=stream)
        took = time.monotonic() - start
    answer = str(queued) if took >= 0.25 else f"over {queued}"
    yield "How many unfinished launches does a stream take before one blocks?", answer


def stalls(driver: Driver) -> Answers:
    busy, aside, notes = driver.stream(), driver.stream(), driver.words(3)
    module, memory, size = c_void_p(), c_void_p(), c_size_t(4 << 20)
    pages = (ctypes.c_char * size.value).from_buffer(mmap.mmap(-1, size.value))
    calls: dict[str, tuple[object, ...]] = {
        "cuModuleLoadData": (byref(module), PTX),
        "cuModuleGetFunction": (byref(c_void_p()), module, b"store"),
        "cuModuleUnload": (module,),
        "cuMemAlloc_v2": (byref(memory), size),
        "cuMemFree_v2": (memory,),
        "cuMemHostRegister_v2": (pages, size, 0),
        "cuMemHostUnregister": (pages,),
    }

    def longest_round_trip(stop: threading.Event) -> float:
        driver.call("cuCtxSetCurrent", driver.primary)
        longest = 0.0
        while not stop.wait(0.001):
            start = time.monotonic()
            driver.launch("nothing", 0, stream=aside)
            driver.call("cuStreamSynchronize", aside)
            longest = max(longest, time.monotonic() - start)
        return longest

    driver.run("nothing", 0)
    for function, arguments in calls.items():
        driver.launch("spin", 300, notes, stream=busy)
        with ThreadPoolExecutor(1) as thread:
            bystander = thread.submit(longest_round_trip, stop := threading.Event())
            try:
                time.sleep(0.01)
                start = time.monotonic()
                driver.call(function, *arguments)
                took, waited = time.monotonic() - start, not driver.is_busy(busy)
            finally:
                stop.set()
        driver.call("cuStreamSynchronize", busy)
        yield (
            f"Does {function.removesuffix('_v2')} wait for another stream's 300 ms kernel?",
            f"{'yes' if waited else 'no'}: it took {1000 * took:.1f} ms, and another thread's "
            f"round trip up to {1000 * bystander.result():.1f} ms",
        )


def queued_replays(driver: Driver) -> Answers:
    stream, words = driver.stream(), driver.words(2)
    graph, node = driver.chain(driver.node_params("store", words, 1), 1)
    driver.launch("spin", 500, driver.words(3), stream=stream)
    driver.call("cuGraphLaunch", graph, stream)
    changed = driver.node_params("store", words + 8, 2)
    driver.call("cuGraphExecKernelNodeSetParams_v2", graph, node, byref(changed))
    driver.call("cuGraphLaunch", graph, stream)
    yield "Does an update wait for a queued replay?", whether(lambda: not driver.is_busy(stream))
    driver.chain(driver.node_params("nothing", 0), 50)
    yield "Does building a graph wait for it?", whether(lambda: not driver.is_busy(stream))
    driver.call("cuStreamSynchronize", stream)
    yield "Does that replay keep its arguments?", whether(lambda: driver.read(words, 2) == [1, 2])


def held_stream(driver: Driver) -> Answers:
    stream, took = driver.stream(), ctypes.c_float()
    start, end = (driver.create("cuEventCreate", 0) for _ in range(2))
    driver.run("nothing", 0)
    driver.call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, c_void_p(500_000))
    driver.call("cuEventRecord", start, stream)
    time.sleep(0.1)
    driver.launch("nothing", 0, stream=stream)
    driver.call("cuEventRecord", end, stream)
    driver.call("cuStreamSynchronize", stream)
    driver.call("cuEventElapsedTime", byref(took), start, end)
    yield (
        "Does a host function keep a delay of 100 ms out of the time between two events?",
        f"{'yes' if took.value < 50 else 'no'}: an empty kernel took {1000 * took.value:.1f} µs",
    )


def allocation_rounding(driver: Driver) -> Answers:
    def free_bytes() -> int:
        driver.call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
        return free.value

    count = 64  # Several, since small ones may share a page.
    for kibibytes in (64, 600, 1100, 2100):
        before = free_bytes()
        for _ in range(count):
            driver.create("cuMemAlloc_v2", c_size_t(kibibytes << 10))
        taken = (before - free_bytes()) // count >> 10
        yield f"How much of the device does an allocation of {kibibytes} KiB take?", f"{taken} KiB"


def green_contexts(driver: Driver) -> Answers:
    if driver.version < 12050:
        yield "Are there green contexts with streams?", "no: they need a driver for CUDA 12.5"
        return
    whole, shares, streams = SmResource(), (SmResource * 2)(), []
    driver.call("cuDeviceGetDevResource", 0, byref(whole), SM_RESOURCE)
    driver.call("cuDevSmResourceSplitByCount", shares, byref(c_uint(2)), byref(whole), None, 0, 8)
    for share in shares:
        description = driver.create("cuDevResourceGenerateDesc", byref(share), 1)
        green = driver.create("cuGreenCtxCreate", description, 0, GREEN_DEFAULT_STREAM)
        streams.append(driver.create("cuGreenCtxStreamCreate", green, NON_BLOCKING, 0))

    def spin_on_both(milliseconds: int, blocks: int) -> list[list[int]]:
        notes = [driver.words(3 * blocks) for _ in streams]
        for stream, address in zip(streams, notes, strict=True):
            driver.launch("spin", milliseconds, address, stream=stream, blocks=blocks)
        for stream in streams:
            driver.call("cuStreamSynchronize", stream)
        return [driver.read(address, 3 * blocks) for address in notes]

    yield (
        "Can the primary context's event be recorded on a green context's stream?",
        whether(lambda: driver.call("cuEventRecord", driver.event(), streams[0])),
    )
    yield "Does its kernel launch on such a stream?", whether(lambda: spin_on_both(0, 1))
    first, second = (set(notes[::3]) for notes in spin_on_both(0, 1024))
    yield (
        "Which SMs do two green contexts of one split use?",
        f"{len(first)} and {len(second)} of {shares[0].sm_count} each, "
        f"{len(first & second)} in common",
    )
    _, starts, ends = zip(*spin_on_both(200, 1), strict=True)
    yield "Do their kernels overlap in time?", whether(lambda: max(starts) < min(ends))


def printed_text(driver: Driver) -> Answers:
    stream, event, unrecorded = driver.stream(), driver.event(), driver.event()
    libc = ctypes.CDLL(None)
    calls = {
        "cuStreamQuery": ("cuStreamQuery", stream),
        "cuEventSynchronize on a reached event": ("cuEventSynchronize", event),
        "cuEventSynchronize on an unrecorded event": ("cuEventSynchronize", unrecorded),
        "cuStreamSynchronize": ("cuStreamSynchronize", stream),
    }
    for name, call in calls.items():
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), 1)
            driver.launch("say", stream=stream)
            driver.call("cuEventRecord", event, stream)
            while driver.is_busy(stream):
                pass
            driver.call(*call)
            written = os.fstat(1).st_size
            libc.fflush(None)
            answer = "yes" if written else "only with fflush" if os.fstat(1).st_size else "no"
            driver.call("cuCtxSynchronize")
            libc.fflush(None)
        yield f"Is a finished kernel's printf text out after {name}?", answer


PROBES: dict[str, Callable[[Driver], Answers]] = {
    probe.__name__: probe
    for probe in (
        device,
        another_contexts_memory,
        queue_depth,
        stalls,
        queued_replays,
        held_stream,
        allocation_rounding,
        green_contexts,
        printed_text,
        wait_costs,
        launch_costs,
        pageable_memory,
        after_a_fault,
    )
}


def main(library: str, name: str) -> None:
    with open(os.dup(1), "w", buffering=1) as answers:  # A probe may redirect standard output.
        for question, answer in (PROBES | FENCE_PROBES)[name](Driver(library)):
            print(question, answer, sep="\t", file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
