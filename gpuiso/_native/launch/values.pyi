from collections.abc import Callable
from types import GenericAlias
from typing import Generic, NoReturn, TypeVar, final

from numpy.typing import DTypeLike
from typing_extensions import Self

_T = TypeVar("_T")

def watch(
    rule: Callable[[_T], object], meta: _T
) -> tuple[object, dict[Variable[object], object]]: ...

@final
class Struct:
    def __new__(cls, dtype: DTypeLike, /, **fields: object) -> Self: ...

@final
class Variable(Generic[_T]):
    value: _T
    def __init__(self, value: _T) -> None: ...
    def __bool__(self) -> NoReturn: ...
    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn: ...
    @classmethod
    def __class_getitem__(cls, item: object) -> GenericAlias: ...
