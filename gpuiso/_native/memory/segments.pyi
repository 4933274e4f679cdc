from typing import final

from typing_extensions import Self

from gpuiso._native.streams.stream_state import StreamState

@final
class Segment: ...

@final
class Segments:
    def __new__(cls, stream: StreamState, owners: dict[int, int]) -> Self: ...
