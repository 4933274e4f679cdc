"""Empties the L2 cache between runs."""

from __future__ import annotations

from gpuiso import Buffer, DriverError, QuotaExceededError, Stream
from gpuiso._internal import Allocator, CacheFlusher, TenantState


class Flusher:
    """Each tenant's memory for that is taken at its first flush."""

    def __init__(self) -> None:
        self._memory: dict[TenantState, CacheFlusher | Buffer] = {}

    def flush(self, tenant: TenantState, stream: Stream) -> None:
        if tenant not in self._memory:
            self._memory[tenant] = _memory_for(tenant)
        if isinstance(memory := self._memory[tenant], Buffer):
            memory.fill_bytes(0, stream=stream)
        else:
            memory.flush(stream)

    def close(self) -> None:
        while self._memory:
            if isinstance(memory := self._memory.popitem()[1], CacheFlusher):
                memory.close()


def _memory_for(tenant: TenantState) -> CacheFlusher | Buffer:
    try:
        return CacheFlusher(tenant)
    except DriverError as error:
        if error.name != "CUDA_ERROR_OUT_OF_MEMORY":
            raise
        try:  # What fills the device may be this tenant's own reservation.
            return Allocator(tenant).alloc(2 * tenant.context.device.l2_cache_bytes)
        except (DriverError, QuotaExceededError):
            raise error from None
