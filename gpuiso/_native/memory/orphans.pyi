from typing import final

from typing_extensions import Self

from gpuiso._native.memory.heap import Heap

@final
class Orphans:
    def __new__(cls, heap: Heap) -> Self: ...
    def release(self) -> bool: ...
