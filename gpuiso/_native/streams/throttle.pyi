from typing import final

from gpuiso._native.device.context import TenantContext

@final
class Throttle:
    def __init__(self, scope: TenantContext, limit: int) -> None: ...

@final
class Turn:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
