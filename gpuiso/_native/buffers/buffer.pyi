from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Buffer as BytesLike
from typing_extensions import CapsuleType, Self, disjoint_base

from gpuiso._base.types import InstanceId
from gpuiso._native.tenant.allocation import Allocation
from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream

_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

def state_of(tenant: Allocator) -> TenantState: ...
def adopt_memory(
    tenant: TenantState,
    address: int,
    shape: _Shape,
    dtype: DTypeLike,
    read_only: bool,
    producer: object,
    stream: Stream | None,
    producer_stream: int | None,
) -> Buffer: ...

@final
class Buffer(Allocation):
    @property
    def handle(self) -> int: ...
    @property
    def owner(self) -> InstanceId: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ptr(self) -> int: ...
    def free(self) -> None: ...
    def to_handle(self) -> int: ...
    def __getitem__(self, index: slice, /) -> Buffer: ...
    def copy_from(
        self,
        src: Buffer | NDArray[Any] | np.generic | BytesLike,
        blocking: bool = True,
        *,
        stream: Stream | None = None,
    ) -> None: ...
    def copy_to(
        self,
        dst: Buffer | NDArray[Any] | BytesLike,
        blocking: bool = True,
        *,
        stream: Stream | None = None,
    ) -> None: ...
    def to_numpy(self, *, stream: Stream | None = None) -> NDArray[Any]: ...
    def fill_bytes(self, byte: SupportsIndex, *, stream: Stream | None = None) -> None: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

@disjoint_base
class Allocator:
    def __new__(cls, tenant: TenantState) -> Self: ...
    def alloc(self, nbytes: SupportsIndex | str) -> Buffer: ...
    def empty(self, shape: _Shape, dtype: DTypeLike) -> Buffer: ...
    def zeros(self, shape: _Shape, dtype: DTypeLike) -> Buffer: ...
    def to_device(self, array: ArrayLike) -> Buffer: ...
