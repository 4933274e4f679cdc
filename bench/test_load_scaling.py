"""The time and memory that an image takes, at 1 MiB and at 10 MiB."""

import re
import time
from pathlib import Path

import pytest

from bench.processes import in_a_fresh_process
from gpuiso import Runtime

ORDINARY = (Path(__file__).parent.parent / "tests/kernels/ordinary.ptx").read_text()
HEADER = ".version 8.0\n.target sm_75\n.address_size 64\n"


def many_kernels(size):
    """Give copies of the tiled matrix product, each under a name of its own."""
    kernel = re.search(r"(?s)\.visible \.entry matmul_tiled\(.*?\n}\n", ORDINARY)[0]
    copies = (kernel.replace("matmul_tiled", f"kernel{n}") for n in range(size // len(kernel)))
    return HEADER + "".join(copies)


def one_kernel(size):
    """Give one unrolled loop, with a new register for each step."""
    step = "\tadd.s64 \t%rd{1}, %rd{0}, 4;\n\tst.global.u32 \t[%rd{0}], %r0;\n"
    count = size // len(step.format(size // 100, size // 100))
    return (
        f"{HEADER}.visible .entry kernel0(.param .u64 out)\n{{\n"
        f"\t.reg .b64 %rd<{count + 1}>;\n\t.reg .b32 %r<1>;\n\tmov.u32 %r0, %tid.x;\n"
        "\tld.param.u64 %rd0, [out];\n\tcvta.to.global.u64 %rd0, %rd0;\n"
        + "".join(step.format(n, n + 1) for n in range(count))
        + "\tret;\n}\n"
    )


def kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def load(path):
    """Give the milliseconds, and the rise of the peak memory in MiB."""
    with Runtime(driver="emulator") as runtime:
        tenant = runtime.create_tenant("a")
        before, start = kibibytes("VmRSS"), time.perf_counter()
        kernel = tenant.load_kernel(path, "kernel0")
        seconds = time.perf_counter() - start
        assert kernel.params[0].kind == "pointer"
        return 1000 * seconds, (kibibytes("VmHWM") - before) / 1024


@pytest.mark.parametrize("mebibytes", [1, 10])
@pytest.mark.parametrize("make", [many_kernels, one_kernel])
def test_load(make, mebibytes, tmp_path, report):
    (tmp_path / "image.ptx").write_text(make(mebibytes << 20))
    name = f"loading {mebibytes} MiB of PTX, {make.__name__.replace('_', ' ')}"
    for _ in range(3):
        milliseconds, memory = in_a_fresh_process(load, tmp_path / "image.ptx")
        report.add(name, milliseconds, "ms")
        report.add(f"{name}: peak memory", memory, "MiB")
