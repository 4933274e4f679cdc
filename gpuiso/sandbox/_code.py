"""Which version of each module a process has, so that no worker runs code that was replaced."""

from __future__ import annotations

import contextlib
import hashlib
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


class Version(NamedTuple):
    reload: int  # 0 until the module is reloaded, and then a new number each time
    digest: bytes | None  # of its source


class Code(NamedTuple):
    """A process's import path, and the modules that are its user's own or have been reloaded."""

    path: list[str]
    modules: dict[str, Version]

    def outdates(self, earlier: Code, workers: Code) -> bool:
        """In a worker: whether the caller has changed, since `earlier`, a module that is here."""
        unknown = Version(0, None)
        return any(
            version != earlier.modules.get(name, Version(0, workers.modules.get(name, unknown)[1]))
            for name, version in self.modules.items()
            if name in workers.modules or (version.reload and name in sys.modules)
        )

    def require_same(self, workers: Code) -> None:
        for name in self.modules.keys() & workers.modules.keys():
            if self.modules[name].digest != workers.modules[name].digest:
                raise ImportError(
                    f"module {name!r} on node {os.uname().nodename} differs from the caller's. If "
                    "its file has changed, reload it in the caller, and give the nodes the new "
                    "version or pass it to cloudpickle.register_pickle_by_value().",
                    name=name,
                )


class _Module(NamedTuple):
    spec: object  # importlib.reload makes a new one
    file: str | None  # None unless the module has a version
    stamp: object
    version: Version


class _Look(NamedTuple):
    sign: object
    last_spec: object
    modules: dict[str, _Module]
    code: Code


_latest = _Look(None, None, {}, Code([], {}))  # replaced whole, so it needs no lock


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def current_code(*, watch_files: bool = False) -> Code:
    """Returns the same object until something changes.

    `watch_files` also counts a changed file, since IPython's autoreload patches modules in place.
    """
    global _latest
    seen, loaded = _latest, list(sys.modules.values())
    # A reload moves its module to the end, so this notices one without visiting every module.
    sign, last_spec = (loaded, list(sys.path)), _namespace(loaded[-1]).get("__spec__")
    if last_spec is seen.last_spec and sign == seen.sign and not (watch_files and _edited(seen)):
        return seen.code
    modules = dict(seen.modules)  # One that was removed may come back, changed.
    for name, module in sys.modules.copy().items():
        if name not in ("__main__", "__mp_main__"):
            modules[name] = _examine(_namespace(module), modules.get(name), watch_files)
    code = Code(import_path(), {name: each.version for name, each in modules.items() if each.file})
    _latest = latest = _Look(sign, last_spec, modules, seen.code if code == seen.code else code)
    return latest.code


def _namespace(module: object) -> dict[str, Any]:
    """Any plain attribute access would load a lazy module."""
    if not issubclass(type(module), ModuleType):
        return {}
    namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return namespace


def _edited(seen: _Look) -> bool:
    known = seen.modules
    return any(_stamp(known[name].file) != known[name].stamp for name in seen.code.modules)


def _stamp(file: str | None) -> object:
    with contextlib.suppress(OSError):
        return file and ((status := os.stat(file)).st_mtime_ns, status.st_size)
    return None


def _examine(namespace: dict[str, Any], known: _Module | None, watch_files: bool) -> _Module:
    spec, file = namespace.get("__spec__"), namespace.get("__file__")
    reload = 0 if known is None else known.version.reload
    if known is not None and known.spec is not spec:
        reload = next(_reloads)
    elif known is not None and not (watch_files and _stamp(known.file) != known.stamp):
        return known
    if not (isinstance(file, str) and file.endswith(".py")) or (
        file.startswith(_INSTALLED) and not reload
    ):
        return _Module(spec, None, None, Version(reload, None))
    stamp, digest = _stamp(file), None
    with contextlib.suppress(OSError):  # It was deleted, or lies in an archive.
        digest = hashlib.sha256(b"\n".join(Path(file).read_bytes().splitlines())).digest()
    return _Module(spec, file, stamp, Version(reload, digest))
