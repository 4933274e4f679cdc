from collections.abc import Callable
from typing import final

from typing_extensions import Self

from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream

def time_on_gpu(
    stream: Stream, work: Callable[[], object], all_streams: bool, patience: float
) -> tuple[float, bool, bool]: ...

@final
class CacheFlusher:
    def __new__(cls, tenant: TenantState, /) -> Self: ...
    def flush(self, stream: Stream) -> None: ...
    def close(self) -> None: ...
