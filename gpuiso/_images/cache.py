"""Keeps compiled images on disk, one to a file, with the state of the files that they came from.

A hit must take about a millisecond, which is less than importing a cache library or hashlib does.
An entry appears by a rename and carries a checksum, so writers need no lock.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import time
from importlib.util import source_hash
from typing import Any

from gpuiso._base import log
from gpuiso._base.fencing import FencedKernel, FencedModule, Limit, Place
from gpuiso._base.files import MAX_IMAGE_BYTES
from gpuiso._base.params import CppType, Entry, Param
from gpuiso._base.sizes import parse_size
from gpuiso._images.contents import Image

_DEFAULT_BYTES = 256 << 20
_MOST_ENTRIES = 4096  # Each store looks at them all.
_ENTRY, _UNFINISHED = ".gpuiso-image", ".gpuiso-part"
_ABANDONED_AFTER_SECONDS = 60
_CHECKSUM_BYTES = 8
_RECORDS = {
    record.__name__: record
    for record in (CppType, Entry, FencedKernel, FencedModule, Image, Limit, Param, Place)
}

Stamp = tuple[int, int, int] | None


def stamp(path: str) -> Stamp:
    """Give what changes when an installed file is replaced, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _content(path: str) -> bytes | None:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(MAX_IMAGE_BYTES)
    except OSError:
        pass
    return None


def _digest(data: bytes | None) -> bytes | None:
    return None if data is None else source_hash(data)


class Inputs:
    """The files that a compilation read, and the places where it looked for one in vain."""

    def __init__(self) -> None:
        self.digests: dict[str, bytes | None] = {}  # The user's, which an edit must never get past.
        self.stamps: dict[str, Stamp] = {}  # Installed ones, which are many or large.
        self.relative = False  # Whether one was found from the working directory.
        self.all_known = True

    def read(self, path: str) -> bytes | None:
        """Give a file's bytes, or None."""
        data = _content(path)
        self.digests.setdefault(path, _digest(data))
        return data

    def note(self, path: str) -> bool:
        """Tell whether an installed file exists."""
        return self.stamps.setdefault(path, stamp(path)) is not None

    def state(self) -> tuple[object, ...]:
        """Give what `_unchanged` takes."""
        return self.digests, self.stamps, os.getcwd() if self.relative else None


def _unchanged(state: tuple[Any, ...]) -> bool:
    digests, stamps, folder = state
    return (
        (folder is None or folder == os.getcwd())
        and all(stamp(path) == known for path, known in stamps.items())
        and all(_digest(_content(path)) == known for path, known in digests.items())
    )


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _RECORDS[name]  # So that an entry can run no code.


class Cache:
    """The folder and the limit that the environment gives at this moment."""

    def __init__(self) -> None:
        size = os.environ.get("GPUISO_CACHE_SIZE")
        self.limit = parse_size(size, "GPUISO_CACHE_SIZE") if size else _DEFAULT_BYTES
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        self.folder = os.path.expanduser(os.environ.get("GPUISO_CACHE_DIR") or f"{caches}/gpuiso")

    def _path(self, key: bytes) -> str:
        return os.path.join(self.folder, source_hash(key).hex() + _ENTRY)

    def load(self, key: bytes) -> list[Image] | None:
        """Give what was stored under a key, unless its inputs have changed."""
        if not self.limit:
            return None
        path = self._path(key)
        try:
            with open(path, "rb") as file:
                checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
            if checksum != source_hash(payload):
                return None
            stored_key, state, images = _Reader(io.BytesIO(payload)).load()
            if stored_key != key or not _unchanged(state):
                return None
        except (OSError, pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return list(images)

    def store(self, key: bytes, inputs: Inputs, images: list[Image]) -> None:
        """Keep images if that can be done. Failing to is no reason to fail a compilation."""
        # A header that changed while the compiler ran may have been read in either state.
        if not (self.limit and inputs.all_known and _unchanged(inputs.state())):
            return
        payload = pickle.dumps((key, inputs.state(), images))
        if _CHECKSUM_BYTES + len(payload) > self.limit:
            return
        unfinished = os.path.join(self.folder, os.urandom(8).hex() + _UNFINISHED)
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            with open(unfinished, "xb") as file:
                file.write(source_hash(payload) + payload)
            os.replace(unfinished, self._path(key))
            self._evict(self._path(key))
        except OSError as error:
            log.info("compiled code was not cached: %s", error)
        finally:
            _remove(unfinished)

    def _evict(self, newest: str) -> None:
        entries = []
        for name in os.listdir(self.folder):
            path = os.path.join(self.folder, name)
            if name.endswith((_ENTRY, _UNFINISHED)) and (found := stamp(path)):
                size, used, _ = found
                if name.endswith(_ENTRY):
                    entries.append((path == newest, used, size, path))
                elif time.time() - used / 1e9 > _ABANDONED_AFTER_SECONDS:
                    _remove(path)
        total = 0
        for count, (_, _, size, path) in enumerate(sorted(entries, reverse=True)):
            total += size
            if total > self.limit or count >= _MOST_ENTRIES:
                _remove(path)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # Another process may have been quicker.
        os.unlink(path)
