from types import GenericAlias
from typing import Generic, NoReturn, TypeVar, final

from numpy.typing import DTypeLike
from typing_extensions import Self

_T = TypeVar("_T")

@final
class Struct:
    def __new__(cls, dtype: DTypeLike, /, **fields: object) -> Self: ...

@final
class Variable(Generic[_T]):
    value: _T
    def __init__(self, value: _T) -> None: ...
    def __bool__(self) -> NoReturn: ...
    @classmethod
    def __class_getitem__(cls, item: object) -> GenericAlias: ...
