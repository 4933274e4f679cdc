from typing import final

from gpuiso._native.device.context import TenantContext

def refuse_if_isolated(context: TenantContext, action: str) -> None: ...

@final
class Export: ...
