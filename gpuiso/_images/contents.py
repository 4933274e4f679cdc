"""An image, once it has been read."""

from __future__ import annotations

from typing import NamedTuple

from gpuiso._base.fencing import FencedModule
from gpuiso._base.params import CppType, Entry


class Image(NamedTuple):
    """Code for the driver, and what is known of it."""

    data: bytes  # Exactly what goes to the driver.
    kind: str  # "ptx", "cubin" or "fatbin".
    size: int  # In bytes, as the user gave it.
    entries: dict[str, Entry]
    complete: bool  # Whether `entries` is known to list every kernel, and `footprint` to cover all.
    footprint: int  # The device memory that its code and variables take.
    variables: dict[str, CppType | None]
    aliases: dict[str, str]  # The image's name for each C++ name that the compiler was given.
    fence: FencedModule | None = None  # If `data` has been rewritten.
