"""The fence changes no result of a good kernel, and what it writes is PTX that ptxas takes."""

import pytest
from kernel_cases import CASES
from launching import launcher_for
from support.kernels import KERNELS
from support.peers import ON_HARDWARE
from support.toolchain import assemble

from gpuiso import UnsupportedError
from gpuiso._images.compiling import compile_cuda

# Each with a part of the reason that it is given.
REFUSED = {
    "recursion": "recursive",
    "divergent_shuffle": "recursive",
    "producer_consumer": "barrier with a count",
}
NEED_A_RESERVATION = set()  # Even generic_pointers and virtual_calls do without.
# The threads' order decides where these put their results, or what padding holds.
UNORDERED = {"compact", "count_keys", "structs_by_value"}


def bits_of(case, launch, seen):
    seen.clear()
    case(launch)
    return [array.tobytes() for array in seen]


def check_all(runtime, file, image):
    """Every case checks its own results too."""
    seen, refused, untraced = [], {}, set()
    plain, fenced, reserved = (
        launcher_for(runtime.create_tenant(name, **options), image, seen)
        for name, options in [
            ("plain", {}),
            ("fenced", {"fenced": True}),
            ("reserved", {"fenced": True, "reserve": True, "memory_limit": "4MiB"}),
        ]
    )
    for name, case in CASES[file].items():
        try:
            bits = bits_of(case, fenced, seen)
        except UnsupportedError as error:
            if "reserve=True" not in str(error):
                refused[name] = str(error)
                continue
            untraced.add(name)
            bits = bits_of(case, reserved, seen)
        assert name in UNORDERED or bits == bits_of(case, plain, seen), name
    assert refused.keys() == REFUSED.keys() & CASES[file].keys(), refused
    assert all(REFUSED[name] in reason for name, reason in refused.items()), refused
    assert untraced == NEED_A_RESERVATION & CASES[file].keys()


@pytest.mark.parametrize("file", CASES)
def test_committed_kernels_give_the_same_bits(runtime, file):
    check_all(runtime, file, KERNELS / f"{file}.ptx")


@pytest.mark.parametrize(
    ("file", "sm", "options"),
    [
        ("ordinary", 75, "-G"),
        ("control_flow", 80, "-lineinfo"),
        ("control_flow", 90, "-G"),
        ("ordinary", 120, "--use_fast_math"),
    ],
)
def test_nvrtc_output_gives_the_same_bits(runtime, file, sm, options):
    if ON_HARDWARE and divmod(sm, 10) > runtime.info.compute_capability:
        pytest.skip(f"needs sm_{sm}")
    image, *_ = compile_cuda(
        KERNELS / f"{file}.cu",
        [],
        [f"-arch=compute_{sm}", options],
        compute_capability=divmod(sm, 10),
        driver_version=runtime.info.driver_version,
    )
    check_all(runtime, file, image.data)
    rewritten = runtime.create_tenant("a", fenced=True).load_module(image.data).ptx
    assemble(rewritten.encode(), f"sm_{sm}", "-O0")


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.ptx")), ids=lambda path: path.stem)
def test_ptxas_accepts_a_rewritten_module(runtime, path):
    rewritten = runtime.create_tenant("a", fenced=True).load_module(path).ptx
    assert "gpuiso_fence" in rewritten
    for sm in (75, 80, 90, 120):
        assemble(rewritten.encode(), f"sm_{sm}", "-O0")  # Optimizing would only take longer.
