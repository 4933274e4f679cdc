"""A tenant: one user's share of the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from gpuiso import _adopt
from gpuiso._base.arrays import layout
from gpuiso._base.types import InstanceId, IsolationKind, Priority
from gpuiso._native.buffers.buffer import Allocator, Buffer
from gpuiso._native.buffers.pinned import pinned_array
from gpuiso._native.device.registry import find_buffer, find_kernel
from gpuiso._native.launch.graph import Graph, new_graph
from gpuiso._native.launch.kernel import KernelHandle, Module, load_kernel, load_module
from gpuiso._native.tenant import stream as streams
from gpuiso._registries import no_such

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from gpuiso._base.files import Source
    from gpuiso._base.reports import TenantStats
    from gpuiso._images.contents import Image
    from gpuiso._native.launch.dispatch import TritonKernel
    from gpuiso._native.tenant.state import TenantState
    from gpuiso._native.tenant.stream import Event, Stream


class Tenant(Allocator):
    """The owner of buffers, kernels and streams. Runtime.create_tenant makes one.

    Any number of threads may use a tenant at once.
    """

    __slots__ = ("__weakref__", "_state", "_stream")

    def __init__(self, state: TenantState) -> None:
        self._state = state
        self._stream = streams.home_stream(state)

    @property
    def id(self) -> InstanceId:
        """The integer that its objects give as their `owner`."""
        return self._state.context.owner

    @property
    def name(self) -> str:
        """Its name, unique among the runtime's open tenants."""
        return self._state.context.name

    @property
    def isolation(self) -> IsolationKind:
        """Its isolation level."""
        return self._state.options.isolation

    @property
    def fenced(self) -> bool:
        """Whether its kernels run inside the fence."""
        return self._state.options.fenced

    @property
    def stream(self) -> Stream:
        """Its own stream, which `stream=None` means."""
        return self._stream

    @property
    def context_source(self) -> str:
        """Where its context came from: "primary", "created", "mps" or "green"."""
        return self._state.context.source

    @property
    def sm_count(self) -> int:
        """The SMs that it was granted; all of the device's, unless it asked for a share."""
        return self._state.context.sm_count

    @property
    def memory_limit(self) -> int | None:
        """Its quota for buffers in bytes, or None."""
        return self._state.options.memory_limit

    @property
    def module_limit(self) -> int | None:
        """Its quota for modules' code and variables in bytes, or None."""
        return self._state.options.module_limit

    @property
    def pinned_limit(self) -> int | None:
        """Its quota for pinned host arrays in bytes, or None."""
        return self._state.options.pinned_limit

    @property
    def weight(self) -> float | None:
        """Its share of GPU time, in proportion to other weighted tenants'; or None."""
        return self._state.options.weight

    @property
    def closed(self) -> bool:
        """Whether close() has been called."""
        return self._state.context.closed

    def pinned(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Returns a zeroed, page-locked host array for non-blocking copies."""
        return pinned_array(self._state, *layout(shape, dtype))

    def adopt(self, array: object, *, stream: Stream | None = None) -> Buffer:
        """Borrows another library's contiguous device array, without a copy.

        Work on `stream` starts after what the producer has queued so far, and the producer never
        waits for it. The memory is neither charged nor zeroed.
        """
        return _adopt.adopt_array(self._state, array, stream)

    def trim(self) -> None:
        """Gives its cached memory back to the driver. A reservation stays."""
        self._state.trim()

    def buffer(self, handle: int) -> Buffer:
        """Returns its live buffer with this handle, or raises InvalidHandleError."""
        context = self._state.context
        context.check_open()
        buffer: Buffer | None = find_buffer(handle, context.owner)
        if buffer is None:
            raise context.rejected(no_such("buffer", handle, context.owner))
        return buffer

    def kernel(self, kernel_id: int) -> KernelHandle:
        """Returns its registered kernel with this id, or raises InvalidHandleError."""
        context = self._state.context
        context.check_open()
        kernel: KernelHandle | None = find_kernel(kernel_id, context.owner)
        if kernel is None:
            raise context.rejected(no_such("kernel", kernel_id, context.owner))
        return kernel

    def load_module(self, image: Source) -> Module:
        """Loads PTX text, the bytes of PTX, a cubin or a fatbin, or the file at a Path."""
        return load_module(self._state, self._read(image))

    def load_kernel(
        self, image: Source, entry: str, signature: str | Sequence[object] | None = None
    ) -> KernelHandle:
        """Loads an image and one kernel of it. `signature` gives the types that a cubin lacks."""
        return self._load_and_register(self._read(image), entry, signature)

    def _read(self, image: Source) -> list[Image]:
        from gpuiso._images.image import read_image  # Not at the top, to keep the import cheap.

        self._state.context.check_open()
        return [read_image(image)]

    def compile(
        self,
        cuda_source: Source,
        entry: str,
        *,
        options: Sequence[str] = (),
        compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
    ) -> KernelHandle:
        """Compiles CUDA C++, and loads `entry`: a C++ name, which may be a template's instance."""
        from gpuiso._images.compiling import check_name

        check_name(entry, "entry")
        images = self._compile(cuda_source, [entry], options, compiler, typed_variables=False)
        return self._load_and_register(images, entry, None)

    def compile_module(
        self,
        source: Source,
        *,
        names: Sequence[str] = (),
        options: Sequence[str] = (),
        compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
    ) -> Module:
        """Compiles CUDA C++ once for all its kernels. `names` lists the template instances wanted.

        NVRTC takes only device code. nvcc is slower, and also takes whole programs.
        """
        images = self._compile(source, names, options, compiler, typed_variables=True)
        return load_module(self._state, images)

    def _compile(
        self,
        source: Source,
        names: Sequence[str],
        options: Sequence[str],
        compiler: str,
        *,
        typed_variables: bool,
    ) -> list[Image]:
        from gpuiso._images.compiling import compile_cuda  # Only those who compile pay for this.

        self._state.context.check_open()
        device = self._state.context.device
        return compile_cuda(
            source,
            names,
            options,
            compiler,
            typed_variables=typed_variables,
            with_lines=self.fenced,
            compute_capability=device.compute_capability,
            driver_version=device.driver.version,
        )

    def _load_and_register(
        self, images: Sequence[Image], entry: str, signature: str | Sequence[object] | None
    ) -> KernelHandle:
        kernel = load_kernel(self._state, images, entry, signature)
        try:
            self._state.kernels.insert(kernel)
        except BaseException:  # After an interrupt, nobody would have the handle to unload it.
            self._state.kernels.remove(kernel)
            raise
        return kernel

    def load_triton(self, fn: object) -> TritonKernel:
        """Takes a @triton.jit function, with any autotune and heuristics around it.

        Each variant is compiled, or found in Triton's cache, by the first launch that needs it.
        """
        self._state.context.check_open()
        from gpuiso._triton.calls import load  # Triton is an extra, and slow to import.

        return load(self._state, fn)

    def create_stream(self, priority: Priority | int | None = None) -> Stream:
        """Returns a new non-blocking stream, by default at the tenant's priority."""
        return streams.create_stream(self._state, self._state.driver_priority(priority))

    def adopt_stream(self, stream: object) -> Stream:
        """Borrows another library's stream: an object with __cuda_stream__, or a handle.

        A stream given as a handle must exist until the result, or the tenant, is closed.
        """
        return _adopt.adopt_stream(self._state, stream)

    def create_event(self) -> Event:
        """Returns an event for Stream.record()."""
        return streams.create_event(self._state)

    def capture(self) -> Graph:
        """Returns a Graph, whose `with` block records this thread's work instead of running it."""
        return new_graph(self._state)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work on all its streams. Raises TimeoutError after `timeout` seconds."""
        self._state.synchronize(timeout)

    async def ready(self) -> None:
        """Ends when its next launch would not wait for max_in_flight, a turn or a cancel.

        Launch straight after it, with no await between.
        """
        # Not at the top, so that only those who await pay for importing asyncio.
        from gpuiso._native.streams.awaiting import ready
        from gpuiso._native.tenant.readiness import Readiness

        await ready(self.id, Readiness(self._state))

    def cancel(self, timeout: float | None = None) -> None:
        """Ends a fenced tenant's running and queued kernels, and waits for that.

        Other calls that are waiting for them raise KernelCancelledError.
        """
        self._state.cancel(timeout)

    def stats(self) -> TenantStats:
        """Returns its counters. This works even after close() or a device fault."""
        return self._state.stats()

    def close(self, timeout: float | None = None) -> None:
        """Refuses new work and frees its name, waits for its work, and gives everything back.

        After `timeout` seconds it raises TimeoutError, and goes on closing in the background, as it
        does if this is interrupted. A fenced tenant's kernels are cancelled first, and get a
        quarter of a second to end. If this fails, call it again to finish.
        """
        self._state.close(timeout)

    def __enter__(self) -> Tenant:
        self._state.context.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<Tenant {self.name!r}: id {self.id}, {self.isolation}{closed}>"
