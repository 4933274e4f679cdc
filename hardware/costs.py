"""The probes that time the driver itself, from the C loops in loops.c."""

from __future__ import annotations

import ctypes
import statistics
import subprocess
import tempfile
import time
from ctypes import POINTER, byref, c_size_t, c_void_p
from pathlib import Path

from hardware.driver import RELAXED_CAPTURE, Answers, Driver, KernelNodeParams

ROUNDS = 25


class Work(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("function", "stream", "event", "graph", "node")),
        ("params", POINTER(c_void_p)),
        ("node_params", POINTER(KernelNodeParams)),
    )


class Loops:
    """Times steps on an empty kernel."""

    def __init__(self, driver: Driver) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, built = Path(__file__).with_name("loops.c"), Path(folder, "loops.so")
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
            self._library = ctypes.CDLL(str(built))
        self._driver, self._stream = driver, driver.stream()
        node = driver.node_params("nothing", 0)
        self._work = Work(node.function, self._stream, driver.event(), params=node.params)
        self._work.node_params = ctypes.pointer(node)

    def capture(self, count: int) -> None:
        """Make the graph a chain of launches."""
        driver, graph, node = self._driver, c_void_p(), c_void_p()
        driver.call("cuStreamBeginCapture_v2", self._stream, RELAXED_CAPTURE)
        for _ in range(count):
            driver.launch("nothing", 0, stream=self._stream)
        driver.call("cuStreamEndCapture", self._stream, byref(graph))
        driver.call("cuGraphGetNodes", graph, byref(node), byref(c_size_t(1)))
        flags = ctypes.c_ulonglong(0)
        self._work.graph = driver.create("cuGraphInstantiateWithFlags", graph, flags)
        self._work.node = node

    def microseconds(self, step: str, times: int) -> tuple[float, float]:
        """Give a step's median time on the host, and until its work has finished."""
        queued, finished = [], []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            status = self._library.repeat(getattr(self._library, step), byref(self._work), times)
            queued.append(time.perf_counter() - start)
            self._driver.check(step, status)
            self._driver.call("cuStreamSynchronize", self._stream)
            finished.append(time.perf_counter() - start)
        return 1e6 * statistics.median(queued) / times, 1e6 * statistics.median(finished) / times


def chain_microseconds(driver: Driver, length: int = 50) -> float:
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        driver.chain(driver.node_params("nothing", 0), length)
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds) / length


def wait_costs(driver: Driver) -> Answers:
    loops = Loops(driver)
    for step, name in {
        "launch_and_synchronize": "cuStreamSynchronize",
        "launch_and_poll_stream": "polling the stream",
        "launch_and_poll_event": "polling an event",
        "launch_poll_and_flush": "polling an event, then cuEventSynchronize",
    }.items():
        round_trip, _ = loops.microseconds(step, 50)
        yield f"What does a round trip cost by {name}?", f"{round_trip:.2f} µs"


def launch_costs(driver: Driver) -> Answers:
    loops = Loops(driver)

    def cost(step: str, times: int, parts: int = 1) -> str:
        queued, finished = (each / parts for each in loops.microseconds(step, times))
        return f"{queued:.3f} µs on the host, {finished:.3f} µs until finished"

    # Each round fits in the launch queue.
    yield "What does a launch from C cost?", cost("launch", 200)
    for count in (1, 20, 100):
        loops.capture(count)
        yield f"What does a node cost in a replay of {count}?", cost("replay", 5, count)
    loops.capture(20)
    yield "What does a node's update cost?", cost("update", 200)
    yield "What does a node of a chain cost to build?", f"{chain_microseconds(driver):.1f} µs"
    yield "What does an update and a replay of 20 cost?", cost("update_and_replay", 5)
