#!/usr/bin/env bash
# Usage: check_install.sh PYTHON REQUIREMENT [EXTRA...]
# Installs a wheel or a URL in a new environment outside the checkout, and runs the demo there.
# Each extra then gets an environment too, and must compile with no headers but its own.
set -euo pipefail

python=$1 requirement=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH
export GPUISO_DRIVER=emulator GPUISO_CACHE_SIZE=0

install() {
    "$python" -m venv --clear "$scratch/venv"
    "$scratch/venv/bin/python" -m pip --disable-pip-version-check --quiet install "$1"
}

install "$requirement"
(cd "$scratch" && venv/bin/gpuiso demo)

for extra in "$@"; do
    install "$requirement[$extra]"
    "$scratch/venv/bin/python" -I - "$extra" <<'PYTHON'
import sys

import gpuiso
from gpuiso._images.nvcc import find_nvcc
from gpuiso._images.nvrtc import load_nvrtc

compiler = sys.argv[1].removesuffix("-cu12")
paths = [find_nvcc()] if compiler == "nvcc" else load_nvrtc().toolkit_folders
outside = [path for path in paths if not path.startswith(sys.prefix)]
assert not outside, f"the extra leans on this machine's toolkit: {outside}"
source = """#include <cuda_bf16.h>
#include <cuda/std/cstdint>
#include <cmath>
#include <mma.h>
#include <sys/types.h>
__device__ float gains[2] = {M_PI, INFINITY};
extern "C" __global__ void k(int64_t *) {}"""
with gpuiso.Runtime() as runtime:
    module = runtime.create_tenant("a").compile_module(source, names=["k"], compiler=compiler)
    assert module.symbol("gains").dtype == "float32"
PYTHON
    echo "The $extra extra compiles."
done
