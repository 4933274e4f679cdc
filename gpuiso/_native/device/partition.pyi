from typing import final

from gpuiso._native.device.driver import Device

@final
class SmPool:
    def __init__(self, device: Device) -> None: ...
