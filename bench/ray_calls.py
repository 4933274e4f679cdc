"""Prints a pooled empty job's round trip beside a bare actor call's. It needs a running cluster."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable

import ray

from bench.sandbox_jobs import nothing
from gpuiso.ray import SandboxPool

LAPS, CALLS = 7, 300
IDLE_SECONDS = 0.005  # long enough that the pool asks an actor whether it lives


@ray.remote(num_cpus=0)
class Bare:
    def nothing(self) -> None:
        pass


def median_microseconds(call: Callable[[], object], pause: float) -> float:
    seconds = []
    for _ in range(CALLS // 5 if pause else CALLS):
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds)


def main() -> None:
    ray.init(address="auto", log_to_driver=False)
    bare, quiet = Bare.remote(), Bare.options(enable_task_events=False).remote()
    with SandboxPool(1, num_gpus=0.25) as pool:
        calls = {
            "a bare actor call": lambda: ray.get(bare.nothing.remote()),
            "a bare actor call without task events": lambda: ray.get(quiet.nothing.remote()),
            "SandboxPool.run": lambda: pool.run(nothing),
            "SandboxPool.submit": lambda: pool.submit(nothing).result(),
        }
        figures = [
            (name + suffix, median_microseconds(call, pause))
            for _ in range(LAPS)
            for suffix, pause in (("", 0), (", after a pause", IDLE_SECONDS))
            for name, call in calls.items()
        ]
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
