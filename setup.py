"""Builds the Cython modules and the emulator. Metadata is in pyproject.toml."""

from __future__ import annotations

import os
import sysconfig
import warnings
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

EMULATOR = "libgpuiso_emulator"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
C_FLAGS = ["-std=gnu11", "-g0", "-fvisibility=hidden", "-Wall", "-Wextra"]
if os.environ.get("GPUISO_WERROR") == "1":
    C_FLAGS.append("-Werror")
LINK_FLAGS = []
MODULE_LEVEL, EMULATOR_LEVEL = "-O2", "-O3"
if sanitizers := os.environ.get("GPUISO_SANITIZE"):
    LINK_FLAGS.append(f"-fsanitize={sanitizers}")
    C_FLAGS += [*LINK_FLAGS, "-fno-sanitize-recover=all", "-fno-omit-frame-pointer", "-g1"]
    C_FLAGS += ["-UNDEBUG", "-fno-wrapv"]  # Python's own flags would hide faults.
    MODULE_LEVEL = EMULATOR_LEVEL = "-O1"  # Checked code is slow to optimize further.

# Each file of the C core is linked once, into the module that wraps it.
CORE_SOURCES = {"registry": ["registry"], "heap": ["heap", "placement", "blocks"]}
CORE_SOURCES["turns"] = ["shares", "turns", "turn_queue", "keeper"]
# Cython's error paths make `cdef inline` functions look too large for the compiler to inline.
HOT_MODULES = {"launcher", "arguments", "numbers", "enqueue", "dispatch"}
HOT_MODULES |= {"bound", "prepared", "varying", "executable"}
HOT_FLAGS = dict.fromkeys(HOT_MODULES, ("-DCYTHON_INLINE=inline __attribute__((always_inline))",))


def files(folder: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).rglob(pattern))


def native_module(source: str) -> Extension:
    name = Path(source).stem
    return Extension(
        ".".join(Path(source).with_suffix("").parts),
        [source, *(f"csrc/core/{part}.c" for part in CORE_SOURCES.get(name, []))],
        include_dirs=["csrc"],
        depends=files("csrc/core", "*.h") + files("csrc/binding", "*.h"),
        # With the GIL to order them, holds need no locked instructions: see csrc/core/sync.h.
        define_macros=[] if FREE_THREADED else [("GI_CALLERS_SERIALIZED", "1")],
        libraries=["dl", "pthread"] if name in ("driver", "turns") else [],
        extra_compile_args=[*C_FLAGS, MODULE_LEVEL, "-fno-plt", *HOT_FLAGS.get(name, [])],
        extra_link_args=LINK_FLAGS,
    )


emulator = Extension(
    f"gpuiso.{EMULATOR}",
    files("csrc/emulator", "*.c"),
    include_dirs=["csrc/emulator"],
    depends=files("csrc/emulator", "*.h"),
    libraries=["m", "pthread"],
    extra_compile_args=[*C_FLAGS, EMULATOR_LEVEL, "-ffp-contract=off"],
    # Its own calls must not resolve to a real driver loaded in the same process.
    extra_link_args=[*LINK_FLAGS, "-Wl,-Bsymbolic"],
)


class BuildExtensions(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        if fullname.endswith(EMULATOR):  # A plain shared library: Python never imports it.
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def run(self) -> None:
        if self.editable_mode:
            # In place of a temporary folder, so that the next build has only the changes to do.
            self.build_lib = f"build/editable.{sysconfig.get_config_var('SOABI')}"
        super().run()


modules = cythonize(
    [native_module(source) for source in files("gpuiso/_native", "*.pyx")],
    build_dir="build/cython",
    compiler_directives={
        "language_level": 3,
        "freethreading_compatible": True,
        "auto_pickle": False,
        # Plain builtin methods are the cheapest for the interpreter to call.
        "binding": False,
        "embedsignature": True,
        "embedsignature.format": "clinic",
    },
)

# Setuptools says this of every editable install: that a folder named gpuiso could shadow it.
warnings.filterwarnings("ignore", "Editable installation")
setup(ext_modules=[emulator, *modules], cmdclass={"build_ext": BuildExtensions})
