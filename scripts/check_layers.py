"""Checks that imports and includes go one way. docs/architecture.md says what each layer is for."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom. A module imports from its own layer and from earlier ones.
LAYERS = (
    "errors",
    "_base",
    "_ptx",
    "_images",
    "_native.host",
    "_native.device",
    "_native.streams",
    "_native.memory",
    "_native.tenant",
    "_native.buffers",
    "_native.launch",
    "_triton",
    "_adopt _registries tenant",
    "runtime",
    "__init__ _internal",
    "streams",
    "measuring",
    "sandbox",
    "prometheus",
    "ray",
    "testing",
    "cli",
    "__main__",
)
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
FACADE = RANKS["_internal"]

# What each folder of csrc/ may not include.
FORBIDDEN_INCLUDES = {
    "core": r"Python\.h|.*\b(binding|emulator)/.*|cuda.*",
    "binding": r".*\bemulator/.*",
    "emulator": r"Python\.h|.*\b(binding|core)/.*",
}

# Python's own parser does not read Cython.
FROM_IMPORT = re.compile(r"^[ \t]*from ([\w.]+) c?import (\([^)]*\)|.*)", re.MULTILINE)
PLAIN_IMPORT = re.compile(r"^[ \t]*c?import ([\w., ]+)", re.MULTILINE)


def layer_of(module: str) -> str | None:
    parts = module.split(".")[1:] or ["__init__"]
    return next((name for name in (".".join(parts[:2]), parts[0]) if name in RANKS), None)


def imported_modules(text: str, package: str) -> Iterator[str]:
    for names in PLAIN_IMPORT.findall(text):
        yield from (name.split()[0] for name in names.split(","))
    for source, names in FROM_IMPORT.findall(text):
        if dots := len(source) - len(source.lstrip(".")):
            source = f"{package.rsplit('.', dots - 1)[0]}.{source[dots:]}".rstrip(".")
        for name in re.findall(r"(\w+)(?: as \w+)?", names.partition("#")[0]):
            yield f"{source}.{name}" if layer_of(f"{source}.{name}") else source


def import_problems(root: Path) -> Iterator[str]:
    for path in sorted((root / "gpuiso").rglob("*")):
        where = path.relative_to(root)
        if path.suffix not in (".py", ".pyi", ".pyx", ".pxd"):
            continue
        text = path.read_text(encoding="utf-8")
        own = layer_of(".".join(where.with_suffix("").parts))
        if own is None:
            if "import" in text or path.name != "__init__.py":
                yield f"{where} is in no layer"
            continue
        if own == "__init__":  # It also lists the names that load on first use, for type checkers.
            text = re.sub(r"(?m)^if _typing\.TYPE_CHECKING:\n(    .*\n)*", "", text)
        for module in imported_modules(text, ".".join(where.parent.parts)):
            other = layer_of(module) if module.partition(".")[0] == "gpuiso" else None
            if other and RANKS[other] > RANKS[own]:
                yield f"{where} imports {module}, which is in a later layer"
            elif other and other.startswith("_native") and RANKS[own] > FACADE:
                yield f"{where} imports {module}; use the public API, or gpuiso._internal"


def include_problems(root: Path) -> Iterator[str]:
    for folder, forbidden in FORBIDDEN_INCLUDES.items():
        for path in sorted((root / "csrc" / folder).rglob("*.[ch]")):
            for name in re.findall(r'#\s*include\s*["<](.*?)[">]', path.read_text("utf-8")):
                if re.fullmatch(forbidden, name):
                    yield f"{path.relative_to(root)} includes {name}"


if __name__ == "__main__":
    tree = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent
    sys.exit("\n".join(sorted({*import_problems(tree), *include_problems(tree)})) or None)
