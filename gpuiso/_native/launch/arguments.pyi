from typing import final

from numpy.typing import DTypeLike
from typing_extensions import Self

from gpuiso._base.params import Param

@final
class Struct:
    def __new__(cls, dtype: DTypeLike, /, **fields: object) -> Self: ...

@final
class Signature:
    def __new__(cls, entry: str, params: tuple[Param, ...]) -> Self: ...
