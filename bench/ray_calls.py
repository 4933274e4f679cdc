"""Prints a pooled empty job's round trip beside a bare actor call's. It needs a running cluster."""

from __future__ import annotations

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

import ray

from bench.sandbox_jobs import nothing
from gpuiso.ray import SandboxPool

# Short laps in turn, so that a slow spell of the machine meets every contender.
LAPS, CALLS = 60, 30
IDLE_SECONDS = 0.005  # long enough that the pool asks an actor whether it lives


@ray.remote(num_cpus=0)
class Bare:
    def nothing(self) -> None:
        pass


def time_calls(call: Callable[[], object], pause: float) -> Iterator[float]:
    call()  # Its actor has been idle during the others' laps.
    for _ in range(CALLS // 6 if pause else CALLS):
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        call()
        yield 1e6 * (time.perf_counter() - start)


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
        samples = defaultdict[str, list[float]](list)
        for suffix, pause in (("", 0), (", after a pause", IDLE_SECONDS)):
            for name, call in [*calls.items()] * LAPS:
                samples[name + suffix] += time_calls(call, pause)
    print(json.dumps([(name, statistics.median(each)) for name, each in samples.items()]))


if __name__ == "__main__":
    main()
