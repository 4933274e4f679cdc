"""What gpuiso reports of a device, a kernel or a tenant.

Making these classes takes a fifth of the time of `import gpuiso`, so the first Runtime does it.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DeviceInfo:
    """The device and its driver. `driver_version` is 1000 * major + 10 * minor."""

    name: str
    driver_version: int
    emulated: bool
    mps: bool
    total_memory: int
    sm_count: int
    compute_capability: tuple[int, int]
    l2_cache_bytes: int


@dataclass(frozen=True)
class KernelAttributes:
    """A kernel's limits and its use of the device. Registers and local bytes are per thread."""

    max_threads_per_block: int
    registers: int
    static_shared_bytes: int
    max_dynamic_shared_bytes: int
    const_bytes: int
    local_bytes: int


@dataclass(frozen=True)
class TenantStats:
    """A tenant's counters.

    `bytes_in_use` is what its buffers are charged, and `bytes_reserved` what it holds from the
    driver, cache included. `rejections` counts refusals of ownership, liveness or quota.
    `module_bytes` and `pinned_bytes` are what counts against module_limit and pinned_limit.
    `kernel_faults` counts the fence's reports, with one that waits to be raised. `gpu_seconds` is
    how long its turns have had the device, or None without a weight.
    """

    bytes_in_use: int
    bytes_reserved: int
    peak_bytes: int
    buffers: int
    kernels: int
    launches: int
    rejections: int
    module_bytes: int = field(default=0, kw_only=True)
    pinned_bytes: int = field(default=0, kw_only=True)
    kernel_faults: int = field(default=0, kw_only=True)
    gpu_seconds: float | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class RuntimeStats(TenantStats):
    """The totals of a runtime's tenants.

    `launches`, `rejections`, `kernel_faults` and `gpu_seconds` include tenants that have closed. A
    tenant with reserve=True counts its whole limit towards `bytes_in_use` and `peak_bytes`, as it
    does towards the runtime's limit. What a closed tenant had shared counts until the last share
    ends.
    """

    tenants: int
