from typing import final

from gpuiso._native.device.context import Scope

def refuse_if_isolated(scope: Scope, action: str) -> None: ...

@final
class Export: ...
