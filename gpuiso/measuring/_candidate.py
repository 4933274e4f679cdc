"""One piece of work that is being measured, and its runs."""

from __future__ import annotations

import inspect
import random
import time
from collections.abc import Callable

from gpuiso import BoundLaunch, Graph, Tenant
from gpuiso._base.options import check_type
from gpuiso._internal import (
    home_stream,
    placement_of,
    state_of,
    tenant_of,
    time_on_gpu,
)
from gpuiso.measuring._flushing import Flusher
from gpuiso.measuring._measurement import TITLES, Measurement, summarise

Work = BoundLaunch | Graph | Callable[[], object]

# A wait in another library cannot be seen, so a hold also ends by itself.
_LEAST_PATIENCE = 0.25  # seconds
_PATIENCE_IN_ENQUEUES = 4


def check_callable(function: object, what: str) -> None:
    if not callable(function):
        raise TypeError(f"{what} must be callable, not {type(function).__name__}")
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in kinds):
        raise TypeError(f"{what} is a coroutine or a generator, so calling it would run nothing")


class Candidate:
    def __init__(self, work: Work, what: str, tenant: Tenant | None) -> None:
        given = None if tenant is None else state_of(check_type(tenant, Tenant, "tenant"))
        self._call: Callable[[], object] = work.launch if isinstance(work, Graph) else work
        if isinstance(work, BoundLaunch):
            self.tenant, self._stream = placement_of(work)
        elif isinstance(work, Graph):
            self.tenant, self._stream = tenant_of(work), home_stream(tenant_of(work))
        elif given is None:
            raise TypeError(
                f"{what} must be a bound launch from launcher.bind(), a graph, or with tenant= any "
                f"callable; not {type(work).__name__}"
            )
        else:
            check_callable(work, what)
            self.tenant, self._stream = given, home_stream(given)
        if given not in (None, self.tenant):
            raise given.context.foreign(what, self.tenant.context.owner)
        self.what, self._all_streams = what, not isinstance(work, BoundLaunch | Graph)
        self._samples: dict[str, list[float]] = {name: [] for name in TITLES}
        self._patience, self._expiries, self._runs_to_skip = _LEAST_PATIENCE, 0, 0
        self._unheld, self._has_launched = 0, False

    def warm_up(self, setup: Callable[[], None]) -> None:
        self._wait()  # A capture refuses this, before it could record anything.
        setup()
        self._call()
        self._wait()

    def sample(
        self, setup: Callable[[], None], flusher: Flusher | None, dice: random.Random
    ) -> None:
        """Runs it twice, since the hold and the events would lengthen the round trip."""
        runs = [self._time_on_host, self._time_on_gpu]
        if self._samples["gpu"]:  # The first tells how long a hold must last.
            dice.shuffle(runs)  # Or work that alternates would show each run only one side.
        before = self.tenant.stats().launches
        for run in runs:
            setup()
            if flusher is not None:
                flusher.flush(self.tenant, self._stream)
            run()
        self._has_launched |= self.tenant.stats().launches != before

    def result(self, flushed: bool) -> Measurement:
        device = self.tenant.context.device
        conditions = flushed, device.name, device.driver.emulated
        return summarise(self._samples, self._unheld, self._has_launched, *conditions)

    def _time_on_host(self) -> None:
        arrived = time.perf_counter_ns()
        self._wait()  # It asks each stream, as a hold does, so it counts towards the patience.
        began = time.perf_counter_ns()
        self._call()
        queued = time.perf_counter_ns()
        self._wait()
        finished = time.perf_counter_ns()
        self._patience = max(self._patience, _PATIENCE_IN_ENQUEUES * (queued - arrived) / 1e9)
        self._samples["enqueue"].append((queued - began) / 1000)
        self._samples["round_trip"].append((finished - began) / 1000)

    def _time_on_gpu(self) -> None:
        self._wait()
        holds = self._runs_to_skip == 0
        microseconds, held, expired = time_on_gpu(
            self._stream, self._call, self._all_streams, self._patience if holds else 0
        )
        if holds:  # Work whose holds keep running out gets ever fewer.
            self._expiries = self._expiries + 1 if expired else 0
            self._runs_to_skip = 4**self._expiries // 16
        else:
            self._runs_to_skip -= 1
        self._unheld += not (holds and held)
        self._samples["gpu"].append(microseconds)

    def _wait(self) -> None:
        if self._all_streams:
            self.tenant.synchronize(None)
        else:
            self._stream.synchronize()
