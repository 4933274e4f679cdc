"""Checks that a wheel holds all that users need, and links to nothing but the C library."""

from __future__ import annotations

import io
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

ROOT = Path(__file__).resolve().parent.parent
C_LIBRARY = r"(libc|libm|libdl|librt|libpthread|libgcc_s|ld-linux[\w-]*)\.so\.\d+"


def expected_files() -> Iterator[str]:
    """Give a pattern for each file that the wheel must hold."""
    yield from map(re.escape, ["gpuiso/libgpuiso_emulator.so", "gpuiso/py.typed"])
    for path in (ROOT / "gpuiso").rglob("*"):
        stem = re.escape(str(path.relative_to(ROOT).with_suffix("")))
        if path.suffix == ".pyx":
            yield stem + r"\.pyi"
            yield stem + r"\.cpython-[\w-]+\.so"
        elif path.suffix in (".py", ".ptx") or (
            "include" in path.parent.parts[-3:] and path.is_file()
        ):
            yield stem + re.escape(path.suffix)


def problems(wheel: Path) -> Iterator[str]:
    if "manylinux" not in wheel.name:
        yield "is not a manylinux wheel"
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        for pattern in expected_files():
            if not any(re.fullmatch(pattern, name) for name in names):
                yield f"lacks {pattern}"
        for name in names:
            if name.endswith(".so"):
                dynamic = ELFFile(io.BytesIO(archive.read(name))).get_section_by_name(".dynamic")
                for tag in dynamic.iter_tags("DT_NEEDED"):
                    if not re.fullmatch(C_LIBRARY, tag.needed):
                        yield f"links {name} to {tag.needed}"


if __name__ == "__main__":
    wheel = Path(sys.argv[1])
    if found := list(problems(wheel)):
        sys.exit("\n".join(f"{wheel.name} {problem}" for problem in found))
    print(f"{wheel.name} is complete, and links only to the C library")
