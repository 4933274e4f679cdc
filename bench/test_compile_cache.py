"""Compiling and loading a kernel for the first time, and again."""

import os
import sys
import time

import pytest

from bench.processes import in_a_fresh_process
from bench.report import Target
from gpuiso import Runtime

KERNEL = "__global__ void k(float *x, int n) { if (threadIdx.x < n) x[threadIdx.x] *= SCALE; }"
SOURCES = {
    "a one-line kernel": (KERNEL, "nvrtc"),
    "a kernel with cooperative_groups.h": (f"#include <cooperative_groups.h>\n{KERNEL}", "nvrtc"),
    "a whole program, by nvcc": (f"#include <iostream>\n{KERNEL}\nint main() {{}}", "nvcc"),
}
FIRST, CACHED = "compiling {}, {}", "{} from the cache, {}"
MOMENTS = ("first in a process", "later in a process")
TARGETS = [
    Target(FIRST.format(name, moment), CACHED.format(name, moment), "at least", 20)
    for name in SOURCES
    for moment in MOMENTS
]


def compile_twice(folder, source, compiler):
    os.environ.update(GPUISO_CACHE_DIR=str(folder), GPUISO_CACHE_SIZE="")
    sys.dont_write_bytecode = False  # A wheel's is precompiled.
    milliseconds = []
    with Runtime() as runtime:
        tenant = runtime.create_tenant("a")
        for scale in (2, 3):
            start = time.perf_counter()
            tenant.compile(source, "k", options=[f"-DSCALE={scale}"], compiler=compiler)
            milliseconds.append(1000 * (time.perf_counter() - start))
    return milliseconds


@pytest.mark.parametrize("name", SOURCES)
def test_compile(name, tmp_path, report):
    for attempt in range(3):
        for figure in (FIRST, CACHED):
            times = in_a_fresh_process(compile_twice, tmp_path / str(attempt), *SOURCES[name])
            for moment, milliseconds in zip(MOMENTS, times, strict=True):
                report.add(figure.format(name, moment), milliseconds, "ms")
