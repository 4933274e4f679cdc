from collections.abc import Callable
from typing import final

from typing_extensions import Self

from gpuiso._native.streams.resources import Resources

def begin_cancel_of(reference: Callable[[], Fence | None]) -> bool: ...

@final
class Fence:
    def __new__(cls, resources: Resources) -> Self: ...
    def report(self, cancels_before: int) -> int: ...
