from typing import final

from typing_extensions import Self

from gpuiso._native.memory.heap import DeviceMemory, Heap

@final
class Eviction:
    def __new__(cls, device_memory: DeviceMemory, heap: Heap | None) -> Self: ...
