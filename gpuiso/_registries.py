"""The two views of a runtime's registry, for services that hand integers to their clients."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuiso._base.types import DeviceMemEntry
from gpuiso.errors import InvalidHandleError

if TYPE_CHECKING:
    from gpuiso._native.buffers.buffer import Buffer
    from gpuiso._native.launch.kernel import KernelHandle
    from gpuiso.tenant import Tenant


def no_such(kind: str, handle: int, owner: int) -> InvalidHandleError:
    """One error for unknown, stale and foreign handles, so that it tells nothing of others'."""
    return InvalidHandleError(f"tenant id {owner} has no {kind} {handle}")


class _View:
    def __init__(self, open_tenant: Callable[[int], Tenant | None]) -> None:
        self._open_tenant = open_tenant

    def _tenant(self, kind: str, handle: int, owner: int) -> Tenant:
        tenant = self._open_tenant(operator.index(owner))
        if tenant is None:
            raise no_such(kind, operator.index(handle), owner)
        return tenant

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of a runtime>"


class MemoryRegistry(_View):
    """`runtime.memory`: every tenant's buffers, by handle."""

    def lookup(self, handle: int, owner: int) -> DeviceMemEntry:
        """Returns the entry for one of `owner`'s live buffers, or raises InvalidHandleError."""
        buffer = self._buffer(handle, owner)
        return DeviceMemEntry(buffer.owner, buffer.nbytes)

    def free(self, handle: int, owner: int) -> None:
        """Frees one of `owner`'s live buffers, or raises InvalidHandleError."""
        self._buffer(handle, owner).free()

    def _buffer(self, handle: int, owner: int) -> Buffer:
        return self._tenant("buffer", handle, owner).buffer(handle)


class KernelRegistry(_View):
    """`runtime.kernels`: every tenant's kernels, by id."""

    def lookup(self, kernel_id: int, owner: int) -> KernelHandle:
        """Returns one of `owner`'s registered kernels, or raises InvalidHandleError."""
        return self._tenant("kernel", kernel_id, owner).kernel(kernel_id)

    def remove(self, kernel_id: int, owner: int) -> None:
        """Removes one of `owner`'s kernels. Handles that are already held still launch."""
        self.lookup(kernel_id, owner).unload()
