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
export GPUISO_DRIVER=emulator

install() {
    "$python" -m venv --clear "$scratch/venv"
    "$scratch/venv/bin/python" -m pip --disable-pip-version-check --quiet install "$1"
}

install "$requirement"
(cd "$scratch" && venv/bin/gpuiso demo)

for extra in "$@"; do
    install "$requirement[$extra]"
    "$scratch/venv/bin/python" -I - <<'PYTHON'
import sys

import gpuiso
from gpuiso._images.nvrtc import _header_options

outside = [option for option in _header_options() if sys.prefix not in option.decode()]
assert not outside, f"the extra leans on this machine's toolkit: {outside}"
source = """#include <cuda_bf16.h>
#include <cuda/std/cstdint>
#include <mma.h>
__global__ void k() {}"""
with gpuiso.Runtime() as runtime:
    runtime.create_tenant("a").compile(source, "k")
PYTHON
    echo "The $extra extra compiles."
done
