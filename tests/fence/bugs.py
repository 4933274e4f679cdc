"""The buggy kernels, and a look at what the fence says of them."""

import functools
from pathlib import Path

import pytest

from gpuiso import KernelFaultError
from gpuiso._images.compiling import compile_cuda

FAULTY, ENDLESS = (Path(__file__).with_name(f"{name}.cu") for name in ("faulty", "endless"))


@functools.cache
def ptx_of(path, option="-lineinfo"):
    options = [option, "-arch=compute_80"]
    return compile_cuda(path, [], options, compute_capability=(8, 0), driver_version=12000)[0].data


def line_of(name):
    (line,) = (
        i
        for i, text in enumerate(FAULTY.read_text().splitlines(), 1)
        if text.endswith(f"// {name}")
    )
    return line


def fault_of(tenant):
    """The error of the next wait, which must be the only one."""
    with pytest.raises(KernelFaultError) as caught:
        tenant.synchronize()
    tenant.synchronize()
    return caught.value


def summary(fault):
    return fault.kernel, fault.kind, fault.line, fault.argument
