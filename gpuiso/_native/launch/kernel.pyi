from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias, final

from gpuiso._base.params import Param
from gpuiso._base.reports import KernelAttributes
from gpuiso._base.types import InstanceId
from gpuiso._images.contents import Image
from gpuiso._native.buffers.buffer import Buffer
from gpuiso._native.device.registry import RegisteredKernel
from gpuiso._native.launch.launcher import Launcher
from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream

_Extents: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Signature: TypeAlias = str | Sequence[object]

def load_module(tenant: TenantState, images: Sequence[Image]) -> Module: ...
def load_kernel(
    tenant: TenantState, images: Sequence[Image], entry: str, signature: _Signature | None
) -> KernelHandle: ...

@final
class Module:
    @property
    def owner(self) -> InstanceId: ...
    @property
    def entries(self) -> tuple[str, ...]: ...
    @property
    def ptx(self) -> str | None: ...
    def kernel(self, entry: str, signature: _Signature | None = None) -> KernelHandle: ...
    def symbol(self, name: str) -> Buffer: ...

@final
class KernelHandle(RegisteredKernel):
    @property
    def id(self) -> int: ...
    @property
    def owner(self) -> InstanceId: ...
    @property
    def entry(self) -> str: ...
    @property
    def ptx_bytes_len(self) -> int: ...
    @property
    def params(self) -> tuple[Param, ...]: ...
    @property
    def attributes(self) -> KernelAttributes: ...
    @property
    def module(self) -> Module: ...
    def configure(
        self,
        grid: _Extents,
        block: _Extents,
        *,
        shared_bytes: SupportsIndex | str = 0,
        stream: Stream | None = None,
        hold_gil: bool = False,
        cluster: _Extents | None = None,
        cooperative: bool = False,
        dependent: bool = False,
    ) -> Launcher: ...
    def max_active_blocks(self, block: _Extents, shared_bytes: SupportsIndex | str = 0) -> int: ...
    def launch(
        self,
        /,
        *args: object,
        grid: _Extents,
        block: _Extents,
        shared_bytes: SupportsIndex | str = 0,
        stream: Stream | None = None,
    ) -> None: ...
    def unload(self) -> None: ...
    def __copy__(self) -> KernelHandle: ...
    def __deepcopy__(self, memo: object) -> KernelHandle: ...
