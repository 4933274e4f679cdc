from typing import final

from typing_extensions import Self

from gpuiso._native.streams.stream_set import StreamSet

@final
class Budget:
    def __new__(cls, limit: int | None) -> Self: ...
    def usage(self) -> tuple[int, int, int]: ...

@final
class DeviceMemory: ...

@final
class Heap:
    def __new__(cls, streams: StreamSet, budget: Budget, prepaid: bool) -> Self: ...
    def settle(self) -> bool: ...
