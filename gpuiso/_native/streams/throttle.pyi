from typing import final

from typing_extensions import Self

from gpuiso._native.device.context import TenantContext

@final
class Throttle:
    def __new__(cls, context: TenantContext) -> Self: ...
