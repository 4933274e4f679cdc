from typing import final

from typing_extensions import Self

from gpuiso._native.device.context import TenantContext

@final
class EventPool:
    def __new__(cls, context: TenantContext) -> Self: ...

@final
class Marker:
    @property
    def stream_id(self) -> int: ...
    @property
    def sequence(self) -> int: ...
    def poll(self, flush: bool = False) -> bool: ...
