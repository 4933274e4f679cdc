from typing import final

from typing_extensions import Self

from gpuiso._native.streams.resources import Resources

@final
class Capture: ...

@final
class Captures:
    def __new__(cls, resources: Resources) -> Self: ...
