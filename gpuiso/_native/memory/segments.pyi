from typing import final

from typing_extensions import Self

from gpuiso._native.memory.addresses import AddressMap
from gpuiso._native.streams.stream_set import StreamSet

@final
class Segment: ...

@final
class Segments:
    def __new__(cls, streams: StreamSet, addresses: AddressMap) -> Self: ...
