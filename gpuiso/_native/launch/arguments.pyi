from collections.abc import Container
from typing import final

from typing_extensions import Self

from gpuiso._base.params import CppType, Param
from gpuiso._native.tenant.state import TenantState

@final
class Signature:
    def __new__(
        cls,
        tenant: TenantState,
        name: str,
        params: tuple[Param, ...],
        cpp_types: tuple[CppType | None, ...],
        bounded: Container[int] = ...,
    ) -> Self: ...
