"""Gives the fenced form of an image, by way of the cache."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpuiso import _ptx
from gpuiso._base import fencing
from gpuiso._images.cache import Cache, Inputs
from gpuiso._images.contents import Image
from gpuiso._ptx.footprint import footprint
from gpuiso._ptx.parser import Module
from gpuiso.errors import UnsupportedError

_WITH_FAST_DOUBLES = (6, 0), (7, 0), (8, 0), (9, 0), (10, 0)


def fenced_image(
    images: Sequence[Image],
    who: str,
    compute_capability: tuple[int, int],
    shared_bytes: int | None = None,
) -> Image:
    """Rewrite the PTX among `images`. With `shared_bytes`, every launch must give that much."""
    image = next((each for each in images if each.kind == "ptx"), None)
    if image is None:
        raise UnsupportedError(
            f"{who} is fenced, and the fence takes only PTX, not a {images[0].kind}. Pass the "
            "source to tenant.compile(), or load what nvcc -ptx makes of it."
        )
    if image.fence is not None:
        return image
    terms = fencing.Terms(compute_capability in _WITH_FAST_DOUBLES, shared_bytes)
    key, cache = image.data + ascii((terms, __file__)).encode(), Cache()
    if not (found := cache.load(key)):
        from gpuiso._ptx.fence.rewrite import fence  # A hit has no need of it.

        inputs = Inputs()  # Another gpuiso may rewrite otherwise.
        inputs.note(fencing.__file__)
        for folder, _, names in os.walk(os.path.dirname(_ptx.__file__)):
            for name in filter(lambda name: name.endswith(".py"), names):
                inputs.note(os.path.join(folder, name))
        try:
            ptx, plan = fence(image.data[:-1].decode(), image.entries, terms)
        except UnsupportedError as error:
            raise UnsupportedError(f"{who} is fenced, and {error}") from None
        size = footprint(Module(ptx))
        found = [Image(ptx.encode() + b"\0", "ptx", 0, {}, True, size, {}, {}, plan)]
        cache.store(key, inputs, found)
    return image._replace(data=found[0].data, footprint=found[0].footprint, fence=found[0].fence)
