from typing import final

from gpuiso._native.device.registry import Registry
from gpuiso._native.streams.timeline import Timeline

@final
class Budget:
    def __init__(self, limit: int | None) -> None: ...
    def usage(self) -> tuple[int, int, int]: ...

@final
class Heap:
    def __init__(
        self,
        timeline: Timeline,
        registry: Registry,
        budget: Budget,
        limit: int | None,
        reserve: bool,
    ) -> None: ...
    def open(self) -> None: ...
    def usage(self) -> tuple[int, int, int, int]: ...
    def trim(self) -> None: ...
    def close(self) -> None: ...
