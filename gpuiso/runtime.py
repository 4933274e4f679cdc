"""The runtime: the administrator's hold on a device and its tenants."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from gpuiso._base import log
from gpuiso._base.options import TenantOptions, check_count, check_type
from gpuiso._base.sizes import parse_size
from gpuiso._base.types import IsolationKind, Priority
from gpuiso._native.buffers.buffer import Buffer, owner_of, share, state_of
from gpuiso._native.buffers.peer_copy import copy_between_tenants
from gpuiso._native.device.discovery import find_driver
from gpuiso._native.device.driver import Device
from gpuiso._native.device.partition import SpareSms
from gpuiso._native.host.worker import deferred
from gpuiso._native.memory.heap import Budget
from gpuiso._native.tenant.roster import Roster
from gpuiso._native.tenant.state import TenantState
from gpuiso._registries import KernelRegistry, MemoryRegistry
from gpuiso.errors import InvalidHandleError, OwnershipError
from gpuiso.tenant import Tenant

if TYPE_CHECKING:
    from gpuiso._base.reports import DeviceInfo, RuntimeStats

_SECONDS_FOR_SHARES = 1


def devices(driver: str | os.PathLike[str] | None = None) -> list[DeviceInfo]:
    """Describes each device, without making a context. Its index is the number that Runtime takes.

    `driver` is as for Runtime.
    """
    opened = find_driver(driver)
    return [_describe(opened.device(ordinal)) for ordinal in range(opened.device_count())]


def _describe(device: Device) -> DeviceInfo:
    from gpuiso._base.reports import DeviceInfo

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


class Runtime:
    """Shares one device among tenants.

    `driver` is "cuda", "emulator", "auto" or a library's path; None means $GPUISO_DRIVER, else
    "auto". `memory_limit` bounds the buffers of all the tenants together, caches included.
    `spare_sms` keeps at least that many SMs clear of every tenant but those at Priority.HIGH.
    """

    def __init__(
        self,
        device: int = 0,
        *,
        driver: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        spare_sms: int = 0,
    ) -> None:
        ordinal = check_count(device, "device", least=0)
        limit = None if memory_limit is None else parse_size(memory_limit, "memory_limit")
        spare = check_count(spare_sms, "spare_sms", least=0)
        self._device = find_driver(driver).device(ordinal)
        self._spare_sms = SpareSms(self._device, spare) if spare else None
        self._budget = Budget(limit)
        self._roster = Roster()
        self._memory = MemoryRegistry(self._roster.with_id)
        self._kernels = KernelRegistry(self._roster.with_id)
        info = self.info  # This loads the reports' module now, and not in a signal handler.
        log.info("opened device %d (%s) with %s", ordinal, info.name, self._device.driver.path)

    @property
    def device(self) -> int:
        """The device's number, which is its index in devices()."""
        return self._device.ordinal

    @property
    def info(self) -> DeviceInfo:
        """The device and its driver."""
        return _describe(self._device)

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
        priority: Priority | int | None = None,
        max_kernels: int = 4096,
        max_in_flight: int | None = None,
        sm_count: int | None = None,
        module_limit: int | str | None = None,
        pinned_limit: int | str | None = None,
        fenced: bool = False,
        max_priority: Priority | int | None = None,
        weight: float | None = None,
    ) -> Tenant:
        """Returns a tenant with all that was asked for, or raises.

        `memory_limit` bounds its buffers, `module_limit` its modules' code and variables, and
        `pinned_limit` its pinned host arrays. `reserve` takes the whole `memory_limit` from the
        driver at once. `max_in_flight` makes a launch wait while that many are unfinished.
        `sm_count` confines its kernels to that many SMs, rounded up to what the device can give.
        `fenced` puts checks in its kernels, so that their bugs hurt no other tenant.
        `max_priority` bounds all its streams; `priority` is by default NORMAL, or that if lower.
        With a `weight` it takes turns on the device, gets time in that proportion, and is billed.
        """
        options = TenantOptions(locals())
        self._roster.check_open()
        self._device.driver.check_usable()
        self._roster.check_name(options.name)
        state = TenantState(self._device, self._roster, options)
        try:
            state.open(self._budget, self._spare_sms)
            tenant = Tenant(state)
            self._roster.add(state.context, tenant)
            log.info(
                "created tenant %r (id %d): %s, %s context, memory limit %s",
                name,
                tenant.id,
                tenant.isolation,
                tenant.context_source,
                tenant.memory_limit,
            )
        except BaseException:
            state.close()
            raise
        return tenant

    def set_limits(self, tenant: Tenant, **limits: float | str | None) -> None:
        """Changes memory_limit, module_limit, pinned_limit, max_in_flight or weight.

        None lifts a limit. One that is lowered below what is in use refuses new requests, and takes
        nothing away.
        """
        state = self._own(tenant)
        checked = state.options.check_changes(limits)
        state.set_limits(checked)
        log.info("set the limits of %s: %s", state.context.who, checked)

    def share(self, buffer: Buffer, tenant: Tenant) -> Buffer:
        """Returns a read-only buffer of `tenant`'s over the same memory as `buffer`.

        Work on it comes after the work queued on `buffer` so far. The memory stays charged to its
        owner, and lives until its last holder lets go, even if the owner frees it or closes.
        """
        borrower = self._own(tenant)
        self._refuse_stranger(owner_of(check_type(buffer, Buffer, "buffer")))
        return share(buffer, borrower)

    def copy(self, dst: Buffer, src: Buffer) -> None:
        """Queues a copy between any two tenants' buffers, of the same size and dtype.

        One may belong to another runtime, on any device. The copy comes after the work queued on
        both buffers so far, and before their later work. The host does not wait for it.
        """
        target = owner_of(check_type(dst, Buffer, "dst"))
        source = owner_of(check_type(src, Buffer, "src"))
        self._roster.check_open()
        if self._roster.with_id(source.context.owner) is None:
            source.context.check_open()
            self._refuse_stranger(target)
        copy_between_tenants(dst, src)

    def _own(self, tenant: Tenant) -> TenantState:
        state = state_of(check_type(tenant, Tenant, "tenant"))
        self._refuse_stranger(state)
        return state

    def _refuse_stranger(self, state: TenantState) -> None:
        self._roster.check_open()
        if self._roster.with_id(state.context.owner) is None:
            state.context.check_open()
            raise OwnershipError(f"{state.context.who} belongs to another runtime")

    def tenant(self, name: str) -> Tenant:
        """Returns the open tenant with this name, or raises InvalidHandleError."""
        tenant: Tenant | None = self._roster.with_name(name)
        if tenant is None:
            raise InvalidHandleError(f"the runtime has no tenant named {name!r}")
        return tenant

    def tenants(self) -> list[Tenant]:
        """Returns the open tenants, oldest first."""
        return [tenant for tenant in self._roster.snapshot()[0] if not tenant.closed]

    def stats(self) -> RuntimeStats:
        """Returns the totals of its tenants' counters."""
        from gpuiso._base.reports import RuntimeStats

        tenants, launches, rejections, faults, seconds = self._roster.snapshot()
        each = [tenant.stats() for tenant in tenants]
        bills = [seconds]
        for tenant, stats in zip(tenants, each, strict=True):
            # Its stats leave out what it was billed under a weight that has been lifted.
            lifted = stats.gpu_seconds is None
            bills.append(state_of(tenant).gpu_seconds() if lifted else stats.gpu_seconds)
        billed = [bill for bill in bills if bill is not None]
        return RuntimeStats(
            *self._budget.usage(),
            buffers=sum(stats.buffers for stats in each),
            kernels=sum(stats.kernels for stats in each),
            module_bytes=sum(stats.module_bytes for stats in each),
            pinned_bytes=sum(stats.pinned_bytes for stats in each),
            launches=launches + sum(stats.launches for stats in each),
            rejections=rejections + sum(stats.rejections for stats in each),
            kernel_faults=faults + sum(stats.kernel_faults for stats in each),
            gpu_seconds=sum(billed) if billed else None,
            tenants=sum(not tenant.closed for tenant in tenants),
        )

    def close(self) -> None:
        """Closes every tenant. If this is interrupted or fails, call it again to finish."""
        if self._device.driver.forked:
            return
        was_open = self._roster.close()
        failures = []
        for tenant in reversed(self._roster.snapshot()[0]):
            try:
                tenant.close()
            except Exception as error:  # The others must still close.
                failures.append(error)
        if self._budget.usage()[1] and not failures:
            deferred.wait(_SECONDS_FOR_SHARES)  # It frees what an owner closed earlier had shared.
        if self._spare_sms is not None:
            self._spare_sms.release()
        if was_open:
            log.info("closed the runtime of device %d", self._device.ordinal)
        if failures:
            raise failures[0]

    def __enter__(self) -> Runtime:
        self._roster.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._roster.closed else f"{len(self.tenants())} tenant(s)"
        emulated = " (emulated)" if self._device.driver.emulated else ""
        return f"<Runtime on device {self._device.ordinal}, {self._device.name}{emulated}: {state}>"
