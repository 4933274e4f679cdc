"""One piece of work that is being measured, and its runs."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable

from gpuiso import BoundLaunch, Graph, Tenant
from gpuiso._base.options import check_type
from gpuiso._internal import (
    CacheFlusher,
    home_stream,
    placement_of,
    state_of,
    tenant_of,
    time_on_gpu,
)
from gpuiso.measuring._measurement import TITLES, Measurement, summarise

Work = BoundLaunch | Graph | Callable[[], object]

# A wait in another library cannot be seen, so a hold also ends by itself.
_LEAST_PATIENCE = 0.25  # seconds
_PATIENCE_IN_ENQUEUES = 4
_MOST_EXPIRIES = 2  # in a row, after which the work is taken to wait every time


def check_callable(function: object, what: str) -> None:
    if not callable(function):
        raise TypeError(f"{what} must be callable, not {type(function).__name__}")
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in kinds):
        raise TypeError(f"{what} is a coroutine or a generator, so calling it would run nothing")


class Candidate:
    def __init__(
        self, work: Work, what: str, tenant: Tenant | None, setup: Callable[[], object] | None
    ) -> None:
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
        self._all_streams, self._setup = not isinstance(work, BoundLaunch | Graph), setup
        self.flusher: CacheFlusher | None = None
        self._samples: dict[str, list[float]] = {name: [] for name in TITLES}
        self._patience, self._expiries, self._unheld = _LEAST_PATIENCE, 0, 0

    def warm_up(self) -> None:
        self._prepare(None)
        self._call()
        self._wait()

    def sample(self) -> None:
        """Runs it twice, since the hold and the events would lengthen the round trip."""
        self._prepare(self.flusher)
        began = time.perf_counter_ns()
        self._call()
        queued = time.perf_counter_ns()
        self._wait()
        finished = time.perf_counter_ns()
        self._patience = max(self._patience, _PATIENCE_IN_ENQUEUES * (queued - began) / 1e9)

        self._prepare(self.flusher)
        holds = self._expiries < _MOST_EXPIRIES
        on_gpu, held, expired = time_on_gpu(
            self._stream, self._call, self._all_streams, self._patience if holds else 0
        )
        if holds:
            self._expiries = self._expiries + 1 if expired else 0
        self._unheld += not (holds and held)
        self._samples["enqueue"].append((queued - began) / 1000)
        self._samples["round_trip"].append((finished - began) / 1000)
        self._samples["gpu"].append(on_gpu)

    def result(self) -> Measurement:
        device, flushed = self.tenant.context.device, self.flusher is not None
        return summarise(self._samples, self._unheld, flushed, device.name, device.driver.emulated)

    def _prepare(self, flusher: CacheFlusher | None) -> None:
        if self._setup is not None:
            self._setup()
            self.tenant.synchronize(None)
        if flusher is not None:
            flusher.flush(self._stream)
        self._wait()

    def _wait(self) -> None:
        if self._all_streams:
            self.tenant.synchronize(None)
        else:
            self._stream.synchronize()
