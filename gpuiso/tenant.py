"""A tenant: one user's share of the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuiso import _adopt
from gpuiso._base.arrays import layout
from gpuiso._base.options import TenantOptions, check_priority, driver_priority
from gpuiso._base.types import InstanceId, IsolationKind, Priority, TenantStats
from gpuiso._images.image import read_image
from gpuiso._native.buffers.buffer import Allocator, Buffer
from gpuiso._native.buffers.pinned import pinned_array
from gpuiso._native.launch.graph import Graph, new_graph
from gpuiso._native.tenant import stream as streams
from gpuiso._registries import no_such

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from gpuiso._base.files import Source
    from gpuiso._native.device.registry import Registry
    from gpuiso._native.launch.kernel import KernelHandle, Module
    from gpuiso._native.tenant.stream import Event, Stream
    from gpuiso._parts import TenantState


class Tenant(Allocator):
    """The owner of buffers, kernels and streams. Runtime.create_tenant makes one.

    Any number of threads may use a tenant at once.
    """

    __slots__ = ("__weakref__", "_options", "_parts", "_registry", "_stream")

    def __init__(self, parts: TenantState, options: TenantOptions, registry: Registry) -> None:
        super().__init__(parts.heap)
        self._parts = parts
        self._options = options
        self._registry = registry
        self._stream = streams.home_stream(parts.timeline)

    @property
    def id(self) -> InstanceId:
        """The integer that its objects give as their `owner`."""
        return self._parts.scope.owner

    @property
    def name(self) -> str:
        """Its name, unique among the runtime's open tenants."""
        return self._parts.scope.name

    @property
    def isolation(self) -> IsolationKind:
        """Its isolation level."""
        return self._options.isolation

    @property
    def stream(self) -> Stream:
        """Its own stream, which `stream=None` means."""
        return self._stream

    @property
    def context_source(self) -> str:
        """Where its context came from: "primary", "created", "mps" or "green"."""
        return self._parts.scope.source

    @property
    def sm_count(self) -> int:
        """The SMs that it was granted; all of the device's, unless it asked for a share."""
        return self._parts.scope.sm_count

    @property
    def memory_limit(self) -> int | None:
        """Its quota in bytes, or None."""
        return self._options.memory_limit

    @property
    def closed(self) -> bool:
        """Whether close() has been called."""
        return self._parts.scope.closed

    def pinned(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Returns a zeroed, page-locked host array for non-blocking copies. It is not charged."""
        return pinned_array(self._parts.timeline, *layout(shape, dtype))

    def adopt(self, array: object, *, stream: Stream | None = None) -> Buffer:
        """Borrows another library's contiguous device array, without a copy.

        Work on `stream` starts after what the producer has queued so far, and the producer never
        waits for it. The memory is neither charged nor zeroed.
        """
        return _adopt.adopt_array(self._parts, array, stream)

    def trim(self) -> None:
        """Gives its cached memory back to the driver. A reservation stays."""
        self._parts.heap.trim()

    def buffer(self, handle: int) -> Buffer:
        """Returns its live buffer with this handle, or raises InvalidHandleError."""
        scope = self._parts.scope
        scope.check_open()
        buffer = self._registry.buffer(handle, scope.owner)
        if buffer is None:
            raise scope.rejected(no_such("buffer", handle, scope.owner))
        return buffer

    def kernel(self, kernel_id: int) -> KernelHandle:
        """Returns its registered kernel with this id, or raises InvalidHandleError."""
        scope = self._parts.scope
        scope.check_open()
        kernel = self._registry.kernel(kernel_id, scope.owner)
        if kernel is None:
            raise scope.rejected(no_such("kernel", kernel_id, scope.owner))
        return kernel

    def load_module(self, image: Source) -> Module:
        """Loads PTX text, the bytes of PTX, a cubin or a fatbin, or the file at a Path."""
        self._parts.scope.check_open()
        return self._parts.modules.load_module([read_image(image)])

    def load_kernel(
        self, image: Source, entry: str, signature: str | Sequence[object] | None = None
    ) -> KernelHandle:
        """Loads an image and one kernel of it. `signature` gives the types that a cubin lacks."""
        self._parts.scope.check_open()
        return self._parts.modules.load_kernel([read_image(image)], entry, signature)

    def compile(
        self, cuda_source: Source, entry: str, *, options: Sequence[str] = ()
    ) -> KernelHandle:
        """Compiles CUDA C++ with NVRTC, and loads `entry`, which may be a template instance."""
        from gpuiso._images.nvrtc import compile_cuda  # Only those who compile pay for this import.

        self._parts.scope.check_open()
        device = self._parts.scope.device
        images, lowered_name = compile_cuda(
            cuda_source,
            entry,
            options,
            compute_capability=device.compute_capability,
            driver_version=device.driver.version,
        )
        return self._parts.modules.load_kernel(images, lowered_name, None)

    def create_stream(self, priority: Priority | int | None = None) -> Stream:
        """Returns a new non-blocking stream, by default at the tenant's priority."""
        return streams.create_stream(self._parts.timeline, self._driver_priority(priority))

    def _driver_priority(self, priority: Priority | int | None) -> int:
        wanted = self._options.priority if priority is None else check_priority(priority)
        return driver_priority(wanted, self._parts.scope)

    def adopt_stream(self, stream: object) -> Stream:
        """Borrows another library's stream: an object with __cuda_stream__, or a handle.

        A stream given as a handle must exist until the result, or the tenant, is closed.
        """
        return _adopt.adopt_stream(self._parts, stream)

    def create_event(self) -> Event:
        """Returns an event for Stream.record()."""
        return streams.create_event(self._parts.timeline)

    def capture(self) -> Graph:
        """Returns a Graph, whose `with` block records this thread's work instead of running it."""
        return new_graph(self._parts.heap)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work on all its streams. Raises TimeoutError after `timeout` seconds."""
        self._parts.timeline.synchronize(timeout)

    def stats(self) -> TenantStats:
        """Returns its counters. This works even after close() or a device fault."""
        scope = self._parts.scope
        in_use, reserved, peak, buffers = self._parts.heap.usage()
        kernels = len(self._parts.modules)
        return TenantStats(
            in_use, reserved, peak, buffers, kernels, scope.launches, scope.rejections
        )

    def close(self) -> None:
        """Waits for its work, zeroes its memory and gives everything back.

        If this is interrupted or fails, call it again to finish.
        """
        self._parts.close()

    def __enter__(self) -> Tenant:
        self._parts.scope.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<Tenant {self.name!r}: id {self.id}, {self.isolation}{closed}>"
