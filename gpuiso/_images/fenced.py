"""Gives the fenced form of an image, by way of the cache."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuiso import _ptx
from gpuiso._base import fencing
from gpuiso._images.cache import Cache, Inputs
from gpuiso._images.contents import Image
from gpuiso._ptx.footprint import footprint
from gpuiso._ptx.parser import Module
from gpuiso.errors import UnsupportedError

_WITH_FAST_DOUBLES = (6, 0), (7, 0), (8, 0), (9, 0), (10, 0)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The rewriting keeps all that it makes. Collections would free none, and double its time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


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
        inputs = Inputs()  # Another gpuiso may rewrite otherwise.
        inputs.note(fencing.__file__)
        for path in Path(_ptx.__file__).parent.rglob("*.py"):
            inputs.note(str(path))
        try:
            found = [_rewrite(image, terms)]
        except UnsupportedError as error:
            raise UnsupportedError(f"{who} is fenced, and {error}") from None
        cache.store(key, inputs, found)
    return image._replace(data=found[0].data, footprint=found[0].footprint, fence=found[0].fence)


def _rewrite(image: Image, terms: fencing.Terms) -> Image:
    from gpuiso._images.names import demangle  # A hit in the cache needs neither.
    from gpuiso._ptx.fence.rewrite import fence

    with _collector_paused():
        ptx, plan = fence(image.data[:-1].decode(), image.entries, terms)
    mangled = {place.about for place in plan.places if place.about and place.about[:2] == "_Z"}
    shown = {name: demangle(name).rpartition("::")[2] for name in mangled}
    places = (each._replace(about=shown.get(each.about or "", each.about)) for each in plan.places)
    plan = plan._replace(places=tuple(places))
    return Image(ptx.encode() + b"\0", "ptx", 0, {}, True, footprint(Module(ptx)), {}, {}, plan)
