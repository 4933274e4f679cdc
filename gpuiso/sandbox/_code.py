"""Which version of each module a process has, so that no worker runs code that was replaced."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import os
import site
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(os.__file__),
        str(Path(__file__).parents[1]),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)
_reloads = itertools.count(1)


class _Stamp(NamedTuple):
    nanoseconds: int
    size: int


class Source(NamedTuple):
    file: str
    digest: bytes | None  # None if it is not known what the file held when it was imported


class Version(NamedTuple):
    reload: int  # 0 until the module is reloaded, and then a new number each time
    source: Source | None


class Code(NamedTuple):
    """A process's import path, and the modules that are its user's own or have been reloaded."""

    path: list[str]
    modules: dict[str, Version]

    def outdates(self, earlier: Code, workers: Code) -> bool:
        """In a worker: whether the caller has changed, since `earlier`, a module that is here."""
        for name, version in self.modules.items():
            here = workers.modules.get(name)
            imported = here or (version.reload and name in sys.modules)
            if imported and version != earlier.modules.get(name, here and Version(0, here.source)):
                return True
        return False

    def require_same(self, workers: Code, remote: bool) -> None:
        """On the caller's machine, the same file counts as the same module, even if edited."""
        for name in self.modules.keys() & sys.modules.copy():
            theirs, here = self.modules[name].source, workers.modules.get(name)
            ours = here.source if here else _installed_source(name)
            if not (theirs and ours and theirs.digest and ours.digest):
                continue
            if theirs.digest != ours.digest and (remote or theirs.file != ours.file):
                advice = (
                    "If its file has changed, reload it in the caller, and give the nodes the new "
                    "version or pass it to cloudpickle.register_pickle_by_value()."
                )
                raise ImportError(
                    f"module {name!r} on node {os.uname().nodename} differs from the caller's: it "
                    f"is {ours.file}, and the caller's is {theirs.file}. "
                    + (advice if remote else "Make `import` find the caller's."),
                    name=name,
                )


class _Module(NamedTuple):
    spec: object  # importlib.reload makes a new one; the module itself if it has none
    stamp: _Stamp | None
    version: Version


class _Look(NamedTuple):
    sign: object
    last_spec: object
    own: dict[str, object]  # the entries of sys.modules that `code` describes
    modules: dict[str, _Module]
    code: Code


_latest = _Look(None, None, {}, {}, Code([], {}))  # replaced whole, so it needs no lock


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def current_code(*, watch_files: bool = False, imported_since: int | None = None) -> Code:
    """Returns the same object until something changes.

    `watch_files` also counts a changed file, since IPython's autoreload patches modules in place.
    A file that was saved after the time `imported_since` may be newer than its module.
    """
    global _latest
    seen = _latest
    # A reload moves its module to the end, so this notices one without visiting every module.
    try:
        last_spec = _namespace(next(reversed(sys.modules.values()))).get("__spec__")
    except RuntimeError:  # Another thread is importing.
        last_spec = object()
    sign = len(sys.modules), list(sys.path)
    if (
        last_spec is seen.last_spec
        and sign == seen.sign
        and list(map(sys.modules.get, seen.own)) == list(seen.own.values())
        and not (watch_files and was_edited())
    ):
        return seen.code
    now = dict.fromkeys(seen.modules) | sys.modules.copy()  # To be removed is a change too.
    del now["__main__"]
    if imported_since is None:  # Only in a worker is this the caller's script.
        now.pop("__mp_main__", None)
    modules = {
        name: _examine(module, seen.modules.get(name), watch_files, imported_since)
        for name, module in now.items()
    }
    versions = {name: each.version for name, each in modules.items() if any(each.version)}
    code = Code(import_path(), versions)
    if code == seen.code:
        code = seen.code
    _latest = _Look(sign, last_spec, {name: now[name] for name in versions}, modules, code)
    return code


def was_edited() -> bool:
    """Whether one of the user's modules has been saved since current_code() read it."""
    seen = _latest
    return any(_is_edited(seen.modules[name]) for name in seen.code.modules)


def _namespace(module: object) -> dict[str, Any]:
    """Any plain attribute access would load a lazy module."""
    if not issubclass(type(module), ModuleType):
        return {}
    namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return namespace


@functools.cache
def _installed_source(name: str) -> Source | None:
    """For a module that is the caller's own, but that this worker has from a package."""
    file = _source_file(sys.modules.get(name))
    return None if file is None else _read(file)


def _source_file(module: object) -> str | None:
    file = _namespace(module).get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") else None


def _read(file: str) -> Source:
    digest = None
    with contextlib.suppress(OSError):  # It was deleted, or lies in an archive.
        digest = hashlib.sha256(b"\n".join(Path(file).read_bytes().splitlines())).digest()
    return Source(os.path.realpath(file), digest)


def _stamp(file: str) -> _Stamp | None:
    with contextlib.suppress(OSError):
        return _Stamp((status := os.stat(file)).st_mtime_ns, status.st_size)
    return None


def _is_edited(module: _Module) -> bool:
    source = module.version.source
    return source is not None and _stamp(source.file) != module.stamp


def _examine(
    module: object, known: _Module | None, watch_files: bool, since: int | None
) -> _Module:
    spec = _namespace(module).get("__spec__") or module
    reload = 0 if known is None else known.version.reload
    if known is not None and known.spec is not spec:
        reload = next(_reloads)
    elif known is not None and not (watch_files and _is_edited(known)):
        return known
    file = _source_file(module)
    if file is None or (file.startswith(_INSTALLED) and not reload):
        return _Module(spec, None, Version(reload, None))
    stamp = _stamp(file)
    if stamp and since is not None and stamp.nanoseconds > since:
        return _Module(spec, None, Version(reload, Source(file, None)))
    if known is not None and known.stamp and stamp and _fools_the_cache(known.stamp, stamp):
        with contextlib.suppress(OSError):
            os.unlink(importlib.util.cache_from_source(file))
    return _Module(spec, stamp, Version(reload, _read(file)))


def _fools_the_cache(old: _Stamp, new: _Stamp) -> bool:
    """Python takes a .pyc file for current if its source has the same size and whole second."""
    seconds = old.nanoseconds // 10**9, new.nanoseconds // 10**9
    return old != new and old.size == new.size and seconds[0] == seconds[1]
