from typing import final

from gpuiso._native.device.context import TenantContext

@final
class EventPool:
    def __init__(self, scope: TenantContext) -> None: ...

@final
class Marker:
    @property
    def stream_key(self) -> int: ...
    @property
    def sequence(self) -> int: ...
    def poll(self, flush: bool = False) -> bool: ...

@final
class StreamState: ...

@final
class Waiting: ...

@final
class Backlog: ...
