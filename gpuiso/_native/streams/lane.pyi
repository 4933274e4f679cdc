from typing import final

from gpuiso._native.device.context import Scope

@final
class EventPool:
    def __init__(self, scope: Scope) -> None: ...

@final
class Marker:
    @property
    def stream_key(self) -> int: ...
    @property
    def sequence(self) -> int: ...
    def poll(self, flush: bool = False) -> bool: ...

@final
class Lane: ...

@final
class Waiting: ...

@final
class Backlog: ...
