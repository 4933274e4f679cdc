from typing import final

from typing_extensions import Self

from gpuiso._native.streams.stream_set import StreamSet

@final
class Resource: ...

@final
class Lease: ...

@final
class Resources:
    def __new__(cls, streams: StreamSet) -> Self: ...
