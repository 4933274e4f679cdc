from collections.abc import Sequence
from typing import final

from typing_extensions import Self, disjoint_base

from gpuiso._native.device.registry import KernelTable, RegisteredKernel
from gpuiso._native.launch.launcher import Launcher

def prepare(launcher: Launcher, names: Sequence[str], positions: Sequence[int | None]) -> None: ...

@final
class Registration:
    def __new__(cls, table: KernelTable, kernel: RegisteredKernel, /) -> Self: ...

@disjoint_base
class Route: ...

@final
class Variant(Route):
    def __new__(
        cls,
        meta: dict[str, object],
        names: tuple[str | None, ...],
        launcher: Launcher,
        sources: Sequence[tuple[int, object]],
        scratch_bytes: int,
        /,
    ) -> Self: ...
