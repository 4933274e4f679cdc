from types import TracebackType
from typing import final

from typing_extensions import disjoint_base

@disjoint_base
class Allocation: ...

@final
class Claim:
    def __enter__(self) -> None: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...
