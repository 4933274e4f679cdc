"""Whole kernels, as nvcc, NVRTC and Triton compile them."""

import numpy as np
import pytest
from kernel_cases import CASES
from launching import launcher_for
from support.kernels import KERNELS
from support.peers import ON_HARDWARE
from support.toolchain import run_tool

from gpuiso import Runtime
from gpuiso._images.compiling import compile_cuda

EVERY_CASE = [(file, name) for file in CASES for name in CASES[file]]
# The threads' order decides where these put their results, or what padding holds.
UNORDERED = {"compact", "count_keys", "structs_by_value"}


@pytest.mark.parametrize(("file", "name"), EVERY_CASE)
def test_a_committed_kernel_gives_what_numpy_does(runtime, file, name):
    CASES[file][name](launcher_for(runtime.create_tenant("a"), KERNELS / f"{file}.ptx"))


def run_all(runtime, file, image):
    launch = launcher_for(runtime.create_tenant("a"), image)
    for name, case in CASES[file].items():
        try:
            case(launch)
        except Exception as error:
            raise AssertionError(f"{name} failed") from error


def skip_if_too_new(runtime, sm):
    if ON_HARDWARE and divmod(sm, 10) > runtime.info.compute_capability:
        pytest.skip(f"needs sm_{sm}")


@pytest.mark.parametrize("file", ["ordinary", "algorithms", "control_flow"])
@pytest.mark.parametrize(
    ("sm", "options"),
    [(75, "-G"), (80, "-lineinfo"), (86, "--use_fast_math"), (90, "-G"), (100, ""), (120, "")],
)
def test_nvrtc_output_runs(runtime, file, sm, options):
    skip_if_too_new(runtime, sm)
    image, *_ = compile_cuda(
        KERNELS / f"{file}.cu",
        [],
        [f"-arch=compute_{sm}", "--device-int128", *options.split()],
        compute_capability=divmod(sm, 10),
        driver_version=runtime.info.driver_version,
    )
    run_all(runtime, file, image.data)


@pytest.mark.parametrize(
    ("file", "sm", "options"),
    [("ordinary", 89, "-G"), ("libraries", 90, "-G"), ("libraries", 120, "--use_fast_math")],
)
def test_nvcc_output_runs(runtime, tmp_path, file, sm, options):
    skip_if_too_new(runtime, sm)
    ptx = tmp_path / "out.ptx"
    run_tool("nvcc", "-ptx", f"-arch=sm_{sm}", options, KERNELS / f"{file}.cu", "-o", ptx)
    run_all(runtime, file, ptx)


@pytest.mark.skipif(not ON_HARDWARE, reason="needs a GPU")
@pytest.mark.parametrize(("file", "name"), [c for c in EVERY_CASE if c[1] not in UNORDERED])
def test_the_gpu_and_the_emulator_agree(file, name):
    on_gpu, emulated = results = [], []
    for driver, seen in zip(("cuda", "emulator"), results, strict=True):
        with Runtime(driver=driver) as runtime:
            CASES[file][name](
                launcher_for(runtime.create_tenant("a"), KERNELS / f"{file}.ptx", seen)
            )
    for real, ours in zip(on_gpu, emulated, strict=True):
        if name in ("softmax_rows", "maths"):  # They use approximate instructions.
            np.testing.assert_allclose(ours, real, rtol=16 * np.finfo(real.dtype).eps)
        else:
            assert ours.tobytes() == real.tobytes()
