from collections.abc import Callable, Sequence
from typing import Any, NoReturn, SupportsIndex, TypeAlias, final

from typing_extensions import Self

from gpuiso._base.types import InstanceId
from gpuiso._native.launch.bound import BoundLaunch
from gpuiso._native.launch.prepared import Recipe
from gpuiso._native.launch.variant import Route
from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream

_Extents: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Grid: TypeAlias = _Extents | Callable[[dict[str, Any]], _Extents]

def new_kernel(tenant: TenantState, caller: object) -> TritonKernel: ...

@final
class Forward(Route):
    def __new__(
        cls,
        meta: dict[str, object],
        names: tuple[str | None, ...],
        steps: tuple[tuple[str | None, Callable[..., object]], ...],
        kernel: TritonKernel,
        positional: tuple[str, ...],
        keywords: tuple[str, ...],
        /,
    ) -> Self: ...

@final
class TritonKernel:
    @property
    def owner(self) -> InstanceId: ...
    def __getitem__(self, grid: _Grid, /) -> TritonLauncher: ...
    def __iter__(self) -> NoReturn: ...
    def __call__(self, *args: object, **meta: object) -> NoReturn: ...
    def configure(
        self, grid: _Grid, *, stream: Stream | None = None, hold_gil: bool = False, **meta: object
    ) -> TritonLauncher: ...

@final
class TritonLauncher:
    def __call__(self, *args: object, **meta: object) -> None: ...
    def bind(self, *args: object, **meta: object) -> BoundLaunch: ...

@final
class TritonRecipe(Recipe): ...
