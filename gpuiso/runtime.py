"""The runtime: the administrator's hold on a device and its tenants."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from functools import partial

from gpuiso._base import log
from gpuiso._base.options import TenantOptions, check_count, check_options
from gpuiso._base.sizes import parse_size
from gpuiso._base.types import DeviceInfo, InstanceId, IsolationKind, Priority, RuntimeStats
from gpuiso._native.device.context import TenantContext
from gpuiso._native.device.discovery import find_driver
from gpuiso._native.device.registry import Registry
from gpuiso._native.memory.heap import Budget
from gpuiso._parts import TenantState
from gpuiso._registries import KernelRegistry, MemoryRegistry
from gpuiso.errors import ClosedError, InvalidHandleError
from gpuiso.tenant import Tenant

_tenant_ids = itertools.count(1)


class _Roster:
    """A runtime's tenants. They refer to it only weakly, so none can reach another through it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # guards the rest; never held across a driver call
        self.closed = False
        self.ids: dict[str, int] = {}  # also has the tenants that are still being made
        self.tenants: dict[int, Tenant] = {}
        self.past_launches = self.past_rejections = 0

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the runtime is closed")

    def open_tenant(self, tenant_id: int) -> Tenant | None:
        self.check_open()
        tenant = self.tenants.get(tenant_id)
        return None if tenant is None or tenant.closed else tenant

    def enrol(self, name: str) -> InstanceId:
        with self.lock:
            self.check_open()
            if name in self.ids:
                raise ValueError(f"there is already a tenant named {name!r}")
            self.ids[name] = tenant_id = InstanceId(next(_tenant_ids))
            return tenant_id


def _strike_off(reference: weakref.ref[_Roster], scope: TenantContext) -> None:
    if roster := reference():
        with roster.lock:
            del roster.ids[scope.name]
            if roster.tenants.pop(scope.owner, None) is None:
                return
            roster.past_launches += scope.launches
            roster.past_rejections += scope.rejections
    log.info("closed %s (id %d) after %d launches", scope.who, scope.owner, scope.launches)


class Runtime:
    """Shares one device among tenants.

    `driver` is "cuda", "emulator", "auto" or a library's path; None means $GPUISO_DRIVER, else
    "auto". `memory_limit` bounds the bytes that all the tenants have in use together.
    """

    def __init__(
        self,
        device: int = 0,
        *,
        driver: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        ordinal = check_count(device, "device", least=0)
        limit = None if memory_limit is None else parse_size(memory_limit, "memory_limit")
        self._device = find_driver(driver).device(ordinal)
        self._budget = Budget(limit)
        self._registry = Registry()
        self._roster = _Roster()
        self._memory = MemoryRegistry(self._roster.open_tenant)
        self._kernels = KernelRegistry(self._roster.open_tenant)
        log.info("opened device %d (%s) with %s", ordinal, self.info.name, self._device.driver.path)

    @property
    def info(self) -> DeviceInfo:
        """The device and its driver."""
        device = self._device
        return DeviceInfo(
            name=device.name,
            driver_version=device.driver.version,
            emulated=device.driver.emulated,
            mps=device.mps,
            total_memory=device.total_memory,
            sm_count=device.sm_count,
            compute_capability=device.compute_capability,
            l2_cache_bytes=device.l2_cache_bytes,
        )

    @property
    def memory(self) -> MemoryRegistry:
        """Every tenant's buffers, by handle and owner."""
        return self._memory

    @property
    def kernels(self) -> KernelRegistry:
        """Every tenant's kernels, by id and owner."""
        return self._kernels

    def create_tenant(
        self,
        name: str,
        *,
        isolation: IsolationKind | str = IsolationKind.STREAM_ISOLATED,
        memory_limit: int | str | None = None,
        reserve: bool = False,
        priority: Priority | int = Priority.NORMAL,
        max_kernels: int = 4096,
        max_in_flight: int | None = None,
        sm_count: int | None = None,
    ) -> Tenant:
        """Returns a tenant with all that was asked for, or raises.

        `reserve` takes the whole `memory_limit` from the driver at once. `max_in_flight` makes a
        launch wait while that many are unfinished. `sm_count` confines its kernels to that many
        SMs, rounded up to what the device can give.
        """
        options = check_options(
            name,
            isolation=isolation,
            memory_limit=memory_limit,
            reserve=reserve,
            priority=priority,
            max_kernels=max_kernels,
            max_in_flight=max_in_flight,
            sm_count=sm_count,
        )
        self._roster.check_open()
        self._device.driver.check_usable()
        tenant = self._open_tenant(str(name), options)
        log.info(
            "created tenant %r (id %d): %s, %s context, memory limit %s",
            name,
            tenant.id,
            tenant.isolation,
            tenant.context_source,
            tenant.memory_limit,
        )
        return tenant

    def _open_tenant(self, name: str, options: TenantOptions) -> Tenant:
        roster = self._roster
        scope = TenantContext(self._device, roster.enrol(name), name)
        parts = TenantState(scope, options, partial(_strike_off, weakref.ref(roster), scope))
        try:
            parts.open(options, self._registry, self._budget)
            tenant = Tenant(parts, options, self._registry)
            with roster.lock:
                roster.check_open()
                roster.tenants[tenant.id] = tenant
        except BaseException:
            parts.close()
            raise
        return tenant

    def tenant(self, name: str) -> Tenant:
        """Returns the open tenant with this name, or raises InvalidHandleError."""
        tenant = self._roster.open_tenant(self._roster.ids.get(name, 0))
        if tenant is None:
            raise InvalidHandleError(f"the runtime has no tenant named {name!r}")
        return tenant

    def tenants(self) -> list[Tenant]:
        """Returns the open tenants, oldest first."""
        with self._roster.lock:
            return [tenant for tenant in list(self._roster.tenants.values()) if not tenant.closed]

    def stats(self) -> RuntimeStats:
        """Returns the totals of its tenants' counters."""
        roster = self._roster
        with roster.lock:
            each = [tenant.stats() for tenant in list(roster.tenants.values())]
            launches, rejections = roster.past_launches, roster.past_rejections
        return RuntimeStats(
            *self._budget.usage(),
            buffers=sum(stats.buffers for stats in each),
            kernels=sum(stats.kernels for stats in each),
            launches=launches + sum(stats.launches for stats in each),
            rejections=rejections + sum(stats.rejections for stats in each),
            tenants=len(each),
        )

    def close(self) -> None:
        """Closes every tenant. If this is interrupted or fails, call it again to finish."""
        if self._device.driver.forked:
            return
        with self._roster.lock:
            was_closed, self._roster.closed = self._roster.closed, True
            tenants = list(self._roster.tenants.values())
        failures = []
        for tenant in reversed(tenants):
            try:
                tenant.close()
            except Exception as error:  # The others must still close.
                failures.append(error)
        if not was_closed:
            log.info("closed the runtime of device %d", self._device.ordinal)
        if failures:
            raise failures[0]

    def __enter__(self) -> Runtime:
        self._roster.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._roster.closed else f"{len(self._roster.tenants)} tenant(s)"
        emulated = " (emulated)" if self._device.driver.emulated else ""
        return f"<Runtime on device {self._device.ordinal}, {self._device.name}{emulated}: {state}>"
