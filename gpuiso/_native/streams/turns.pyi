from typing import final

from typing_extensions import Self

from gpuiso._native.device.context import TenantContext

@final
class Turns:
    def __new__(cls, context: TenantContext) -> Self: ...
