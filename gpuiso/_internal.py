"""What the packages above the facade may use beyond the public API. Nothing here is public."""

from gpuiso._native.buffers.buffer import Allocator, state_of
from gpuiso._native.device.discovery import driver_choice, emulator_path, find_driver
from gpuiso._native.host.locks import Lock
from gpuiso._native.host.threads import in_background, use_clock
from gpuiso._native.host.worker import Worker, defer, deferred
from gpuiso._native.launch.bound import placement_of
from gpuiso._native.launch.graph import tenant_of
from gpuiso._native.launch.launcher import launch_on
from gpuiso._native.streams.events import Marker
from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import check_stream_open, home_stream, mark_end, retain_until_done
from gpuiso._native.tenant.timing import CacheFlusher, time_on_gpu

__all__ = [
    "Allocator",
    "CacheFlusher",
    "Lock",
    "Marker",
    "TenantState",
    "Worker",
    "check_stream_open",
    "defer",
    "deferred",
    "driver_choice",
    "emulator_path",
    "find_driver",
    "home_stream",
    "in_background",
    "launch_on",
    "mark_end",
    "placement_of",
    "retain_until_done",
    "state_of",
    "tenant_of",
    "time_on_gpu",
    "use_clock",
]
