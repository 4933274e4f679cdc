from typing import final

from typing_extensions import Self

@final
class Allowance:
    def __new__(cls, option: str, advice: str) -> Self: ...
