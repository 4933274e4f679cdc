from typing import final

from typing_extensions import Self

from gpuiso._native.device.driver import Device

@final
class SmPool:
    def __new__(cls, device: Device) -> Self: ...

@final
class SpareSms:
    def __new__(cls, device: Device, count: int, /) -> Self: ...
    def release(self) -> None: ...
