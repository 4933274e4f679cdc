"""A tenant's native parts, and the order in which they open and close."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from gpuiso._base import deferred, log
from gpuiso._base.options import TenantOptions, driver_priority
from gpuiso._base.types import IsolationKind
from gpuiso._native.device.context import TenantContext
from gpuiso._native.device.registry import Registry
from gpuiso._native.launch.kernel import ModuleTable
from gpuiso._native.memory.heap import Budget, Heap
from gpuiso._native.streams.timeline import Timeline
from gpuiso.errors import UnsupportedError

_SECONDS_BETWEEN_TRIES = 0.01


class TenantState:
    """Buffers, kernels and streams hold these parts, never the Tenant.

    The scope holds this object in turn. So if a tenant is never closed, this is collected once
    nothing of the tenant's is left in use, and closes it then.
    """

    heap: Heap
    modules: ModuleTable

    def __init__(
        self, scope: TenantContext, options: TenantOptions, on_closed: Callable[[], None]
    ) -> None:
        self.scope = scope
        self.timeline = Timeline(scope, options.max_in_flight)
        self._on_closed = on_closed
        self._lock = threading.RLock()
        # Run from the end, each removed once it has succeeded: an interrupted close can resume.
        self._closing_steps: list[Callable[[], None]] = []
        self._closed = False

    def open(self, options: TenantOptions, registry: Registry, budget: Budget) -> None:
        """Makes the context, the stream and the heap. If it raises, call close()."""
        scope, timeline = self.scope, self.timeline
        scope.keeper = self
        if options.isolation is IsolationKind.CONTEXT_ISOLATED:
            scope.open_own(options.sm_count)
        else:
            scope.open_primary(options.sm_count)
        shared = options.isolation is IsolationKind.SHARED
        self._closing_steps.append(timeline.close)
        timeline.open(None if shared else driver_priority(options.priority, scope))
        self.heap = Heap(timeline, registry, budget, options.memory_limit, options.reserve)
        self.modules = ModuleTable(self.heap, options.max_kernels)
        self._closing_steps += [self.modules.close, self.heap.close]
        self.heap.open()
        self._closing_steps += [timeline.finish, scope.await_visitors]

    def close(self) -> None:
        """Waits for the tenant's calls and work, and gives everything back."""
        if self.scope.device.driver.forked or not self.scope.shut(self.close):
            return
        with self._lock:
            if self._closing_steps:
                with self.scope.closing_guard():
                    while self._closing_steps:
                        self._closing_steps[-1]()
                        self._closing_steps.pop()
            if not self._closed:
                self.scope.close()
                self._closed = True
                self._on_closed()

    def __del__(self) -> None:
        if self.scope.keeper is self and not self.scope.device.driver.forked:
            deferred.submit(self._close_abandoned)

    def _close_abandoned(self) -> None:
        log.info("closing %s, which was dropped while open", self.scope.who)
        while True:
            try:
                return self.close()
            except UnsupportedError:  # Another library is capturing a stream that it must wait for.
                time.sleep(_SECONDS_BETWEEN_TRIES)
