"""What the fence costs: in machine code, at a launch, at a load, and in time on a GPU."""

import re
import time
from statistics import geometric_mean

import numpy as np
import pytest

from bench import sass
from bench.compiling import ROOT
from bench.launch_forms import OURS
from bench.report import Target
from gpuiso import measure
from gpuiso._images.compiling import compile_cuda
from gpuiso._images.fenced import fenced_image
from gpuiso._images.image import read_image

H100 = 9, 0
SGEMM = ROOT / "bench" / "sgemm.cu"
TEST_KERNELS = ROOT / "tests" / "kernels"
EVERYDAY = [TEST_KERNELS / "ordinary.cu", TEST_KERNELS / "algorithms.cu", SGEMM]
UNUSUAL = [TEST_KERNELS / "control_flow.cu", TEST_KERNELS / "libraries.cu"]
FORMS = "launcher(...)", "kernel.launch(...)", "bound()"
TIMED = "vec_add", "sum8", "sgemm"
TARGETS = [
    Target("fenced instructions, everyday kernels", None, "at most", 1.7),
    Target("fenced instructions, all kernels", None, "at most", 1.7),
    Target("kernels with new spills", None, "at most", 0),
    Target("sum8's batched loads, fenced", "sum8's batched loads", "at least", 1),
    Target("sgemm's loop, fenced", "sgemm's loop", "at most", 1.06),
    *(Target(f"{form}, fenced", f"{form}, plain", "at most", 1.3) for form in FORMS),
    *(
        Target(f"rewriting 1 MiB of {shape}", None, "at most", 2)
        for shape in ("kernels", "one kernel")
    ),
    *(Target(f"{name} on the GPU, fenced", f"{name} on the GPU", "at most", 1.1) for name in TIMED),
]


@pytest.fixture
def fenced(runtime):
    with runtime.create_tenant("fenced", fenced=True) as opened:
        yield opened


def compiled(path):
    options = ["--device-int128", "-lineinfo"]
    return compile_cuda(path, [], options, compute_capability=H100, driver_version=13000)[0], None


def from_triton():
    """For the target that a fenced tenant gets for a product on an H100."""
    triton = pytest.importorskip("triton")
    from bench import triton_kernels as kernels

    for function, types, constants in [
        (kernels.scale, "*fp32 *fp32 fp32 i32", {"BLOCK": 1024}),
        (kernels.softmax, "*fp32 *fp32 i32", {"WIDTH": 1024}),
        (kernels.matmul, "*fp16 *fp16 *fp32 i32 i32", {"TILE": 64, "DEPTH": 32}),
    ]:
        kinds = types.split() + ["constexpr"] * len(constants)
        signature = dict(zip(function.arg_names, kinds, strict=True))
        sixteens = [i for i, kind in enumerate(types.split()) if kind != "fp32"]
        aligned = {(i,): [["tt.divisibility", 16]] for i in sixteens}
        source = triton.compiler.ASTSource(function, signature, constants, aligned)
        target = triton.backends.compiler.GPUTarget("cuda", 89, 32)
        binary = triton.compile(source, target=target, options={"ptx_version": 87})
        yield read_image(binary.asm["ptx"]), binary.metadata.shared


def plain_and_fenced(images):
    pairs = {}
    for image, shared_bytes in images:
        rewritten = fenced_image([image], "bench", H100, shared_bytes)
        before, after = (sass.assemble(each.data[:-1].decode()) for each in (image, rewritten))
        kept = [name for name, kernel in rewritten.fence.kernels.items() if not kernel.refusal]
        pairs |= {name: (before[name], after[name]) for name in kept}
    return pairs


def test_machine_code(report):
    everyday = plain_and_fenced([*map(compiled, EVERYDAY), *from_triton()])
    every = everyday | plain_and_fenced(map(compiled, UNUSUAL))
    for title, pairs in (("everyday kernels", everyday), ("all kernels", every)):
        sized = [(a, b) for a, b in pairs.values() if 25 <= a.instructions <= 600]
        ratio = geometric_mean(b.instructions / a.instructions for a, b in sized)
        report.add(f"fenced instructions, {title}", ratio, f"times, over {len(sized)}")
    ratio = geometric_mean(b.registers / a.registers for a, b in every.values())
    report.add("fenced registers, all kernels", ratio, "times")
    spilling = sum(b.spilled_bytes > a.spilled_bytes for a, b in every.values())
    report.add("kernels with new spills", spilling, f"of {len(every)}")
    for side, suffix in enumerate(("", ", fenced")):
        report.add(f"sum8's batched loads{suffix}", every["sum8"][side].batched_loads, "of 8")
        for name in ("sgemm", "saxpy", "matmul"):
            count = every[name][side].loop_instructions
            report.add(f"{name}'s loop{suffix}", count, "instructions")


@pytest.mark.parametrize("kind", ["plain", "fenced"])
@pytest.mark.parametrize("name", FORMS)
def test_launch(name, kind, short_lap, request, counting, time_statement, report):
    tenant = request.getfixturevalue("fenced" if kind == "fenced" else "tenant")
    form = OURS[name](tenant)
    nanoseconds, launches = time_statement(
        form.statement, form.names, between_rounds=tenant.synchronize
    )
    tenant.synchronize()
    counting(launches)
    report.add(f"{name}, {kind}", nanoseconds, "ns")


def repeated(shape, nbytes):
    """Copies of matmul_tiled and its neighbours, as kernels or as parts of one."""
    header, body = (TEST_KERNELS / "ordinary.ptx").read_text().split(".address_size 64", 1)
    header += ".address_size 64\n"
    if shape == "kernels":
        names = "|".join(re.findall(r"\.(?:entry|func) +(?:\(.*?\) *)?(\w+)", body))
        copies = (re.sub(f"({names})", rf"\1_{i}", body) for i in range(nbytes // len(body) + 1))
        return header + "".join(copies)
    start, part = re.search(r"(?s)(\.entry matmul_tiled.*?\n)\{(.*?)\n\}", body).groups()
    shared = "".join(re.findall(r"\.shared \.align.*;", part))
    part = "{" + re.sub(r"\.shared \.align.*;|\bret;", "", part) + "}"
    return f"{header}{start}{{{shared}{part * (nbytes // len(part) + 1)}}}"


@pytest.mark.parametrize("mebibytes", [1, 4])
@pytest.mark.parametrize("shape", ["kernels", "one kernel"])
def test_rewriting(shape, mebibytes, report, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUISO_CACHE_DIR", str(tmp_path))
    image = read_image(repeated(shape, mebibytes << 20))
    for step in ("rewriting", "finding in the cache"):
        start = time.perf_counter()
        kernels = fenced_image([image], "bench", H100).fence.kernels
        report.add(f"{step} {mebibytes} MiB of {shape}", time.perf_counter() - start, "s")
        assert kernels and not any(kernel.refusal for kernel in kernels.values())


def large_launch(tenant, name):
    if name == "sgemm":
        a, b, c = (tenant.zeros((2048, 2048), np.float32) for _ in range(3))
        return tenant.compile(SGEMM, name).configure((16, 16), 256).bind(a, b, c, *[2048] * 3)
    n = 1 << 26
    x, y, z = (tenant.zeros(n, np.float32) for _ in range(3))
    if name == "sum8":
        return tenant.compile(SGEMM, name).configure(4096, 256).bind(x, y, n)
    return tenant.compile(EVERYDAY[0], name).configure(n // 256, 256).bind(x, y, z, n)


@pytest.mark.parametrize("name", TIMED)
def test_time_on_a_gpu(name, runtime, tenant, fenced, report):
    if runtime.info.emulated:
        pytest.skip("needs a GPU")
    for each, suffix in ((tenant, ""), (fenced, ", fenced")):
        microseconds = measure(large_launch(each, name), runs=30, warmup=3).gpu.p50
        report.add(f"{name} on the GPU{suffix}", microseconds, "µs")
