from typing import final

from typing_extensions import Self

from gpuiso._native.streams.stream_set import StreamSet

@final
class Segment: ...

@final
class Segments:
    def __new__(cls, streams: StreamSet, owners: dict[int, int]) -> Self: ...
