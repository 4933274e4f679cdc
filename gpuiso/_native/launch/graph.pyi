from types import TracebackType
from typing import final

from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream

def new_graph(tenant: TenantState) -> Graph: ...
def tenant_of(graph: Graph) -> TenantState: ...

@final
class Graph:
    def launch(self, stream: Stream | None = None) -> None: ...
    def __enter__(self) -> Graph: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
