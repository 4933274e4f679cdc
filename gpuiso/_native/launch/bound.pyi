from typing import SupportsIndex, final

from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream

def placement_of(bound: BoundLaunch) -> tuple[TenantState, Stream]: ...

@final
class BoundLaunch:
    def __call__(self) -> None: ...
    def repeat(self, n: SupportsIndex) -> None: ...
