"""Share an NVIDIA GPU among tenants, with owner-checked, low-latency kernel launches."""

import importlib as _importlib
import sys as _sys
import typing as _typing

try:
    from gpuiso._native.launch.values import Struct, Variable
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("gpuiso._native"):
        raise
    raise ImportError(
        "gpuiso's compiled modules are missing: this is a source tree that has not been built for "
        "this Python. Run `make build` here and use .venv/bin/python, or run `pip install .` and "
        "import gpuiso from another directory."
    ) from None

from gpuiso._base.params import Param
from gpuiso._base.types import DeviceMemEntry, InstanceId, IsolationKind, Priority, WorkloadKind
from gpuiso._native.buffers.buffer import Buffer
from gpuiso._native.device.discovery import emulator_path
from gpuiso._native.launch.bound import BoundLaunch
from gpuiso._native.launch.graph import Graph
from gpuiso._native.launch.kernel import KernelHandle, Module
from gpuiso._native.launch.launcher import Launcher
from gpuiso._native.tenant.stream import Event, Stream
from gpuiso._registries import KernelRegistry, MemoryRegistry
from gpuiso.errors import (
    ClosedError,
    CompileError,
    DeviceFaultError,
    DriverError,
    DriverNotFoundError,
    GpuIsoError,
    InvalidHandleError,
    KernelCancelledError,
    KernelFaultError,
    LaunchConfigError,
    OwnershipError,
    QuotaExceededError,
    StreamFullError,
    TypeMismatchWarning,
    UnsupportedError,
    WorkerCrashedError,
)
from gpuiso.runtime import Runtime, devices
from gpuiso.tenant import Tenant

__version__ = "0.1.0"

# Stored pickles of gpuiso's records and enumerations may name these modules.
for _former in ("_measure", "_params", "_types"):
    _sys.modules[f"gpuiso.{_former}"] = _sys.modules[__name__]

# These load on first use, which keeps `import gpuiso` close to numpy's own time.
_ON_DEMAND = {
    "gpuiso._base.reports": ("DeviceInfo", "KernelAttributes", "RuntimeStats", "TenantStats"),
    "gpuiso._native.launch.dispatch": ("TritonKernel", "TritonLauncher"),
    "gpuiso.measuring": ("Comparison", "Measurement", "Timing", "compare", "measure"),
    "gpuiso.sandbox": ("Sandbox",),
    "gpuiso.streams": (
        "ActorHints",
        "CudaOperation",
        "CudaStreamConfig",
        "CudaStreamManager",
        "PerActorAllocator",
        "PooledAllocator",
        "SingleStreamAllocator",
        "StreamAllocator",
    ),
}

if _typing.TYPE_CHECKING:
    from gpuiso._base.reports import DeviceInfo, KernelAttributes, RuntimeStats, TenantStats
    from gpuiso._native.launch.dispatch import TritonKernel, TritonLauncher
    from gpuiso.measuring import Comparison, Measurement, Timing, compare, measure
    from gpuiso.sandbox import Sandbox
    from gpuiso.streams import (
        ActorHints,
        CudaOperation,
        CudaStreamConfig,
        CudaStreamManager,
        PerActorAllocator,
        PooledAllocator,
        SingleStreamAllocator,
        StreamAllocator,
    )
else:

    def __getattr__(name: str) -> object:
        for module, names in _ON_DEMAND.items():
            if name in names:
                globals()[name] = value = getattr(_importlib.import_module(module), name)
                return value
        if name == "ray":
            return _importlib.import_module("gpuiso.ray")
        raise AttributeError(f"module 'gpuiso' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "ActorHints",
    "BoundLaunch",
    "Buffer",
    "ClosedError",
    "Comparison",
    "CompileError",
    "CudaOperation",
    "CudaStreamConfig",
    "CudaStreamManager",
    "DeviceFaultError",
    "DeviceInfo",
    "DeviceMemEntry",
    "DriverError",
    "DriverNotFoundError",
    "Event",
    "GpuIsoError",
    "Graph",
    "InstanceId",
    "InvalidHandleError",
    "IsolationKind",
    "KernelAttributes",
    "KernelCancelledError",
    "KernelFaultError",
    "KernelHandle",
    "KernelRegistry",
    "LaunchConfigError",
    "Launcher",
    "Measurement",
    "MemoryRegistry",
    "Module",
    "OwnershipError",
    "Param",
    "PerActorAllocator",
    "PooledAllocator",
    "Priority",
    "QuotaExceededError",
    "Runtime",
    "RuntimeStats",
    "Sandbox",
    "SingleStreamAllocator",
    "Stream",
    "StreamAllocator",
    "StreamFullError",
    "Struct",
    "Tenant",
    "TenantStats",
    "Timing",
    "TritonKernel",
    "TritonLauncher",
    "TypeMismatchWarning",
    "UnsupportedError",
    "Variable",
    "WorkerCrashedError",
    "WorkloadKind",
    "compare",
    "devices",
    "emulator_path",
    "measure",
]
