"""Triton kernels of a fenced tenant."""

import inspect

import numpy as np
import pytest
import triton
import triton.language as tl
from jit_kernels import gather, scale

from gpuiso import KernelFaultError, LaunchConfigError, UnsupportedError


@triton.jit
def product(SIDE: tl.constexpr, a, b, out, depth):
    rows, columns = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for k in range(0, depth, SIDE):
        left = tl.load(a + rows * depth + k + columns)
        total = tl.dot(left, tl.load(b + (k + rows) * SIDE + columns), total)
    tl.store(out + rows * SIDE + columns, total)


@pytest.fixture
def tenant(runtime):
    return runtime.create_tenant("alice", fenced=True)


def line_with(kernel, words):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(i for i, line in enumerate(lines) if words in line)


def test_an_overrun_by_one_is_caught_in_each_form(tenant):
    kernel, whole = tenant.load_triton(scale), tenant.zeros(40, "f4")
    x = tenant.to_device(np.ones(40, "f4"))
    for launch in (kernel[1], kernel.configure(1), lambda *args: kernel[1].bind(*args)()):
        launch(x, whole[:35], 2.0, 35)
        tenant.synchronize()
        launch(x, whole[:35], 2.0, 36)
        with pytest.raises(KernelFaultError, match="outside argument 'out'") as caught:
            tenant.synchronize()
        assert (caught.value.line, caught.value.argument) == (line_with(scale, "tl.store"), 1)
        assert whole.to_numpy().tolist() == [2] * 35 + [0] * 5


def test_a_product_runs_on_tensor_cores_that_the_fence_covers(runtime, tenant):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64 * 256)).astype("f2")
    arrays = tenant.to_device(a), tenant.to_device(b), tenant.zeros((64, 64), "f4")
    launch = tenant.load_triton(product)[1]
    launch(64, *arrays, 256)
    expected = a.reshape(64, 256).astype("f4") @ b.reshape(256, 64).astype("f4")
    np.testing.assert_array_equal(arrays[2].to_numpy(), expected)
    launch(64, arrays[0], arrays[1][:-1], arrays[2], 256)
    with pytest.raises(KernelFaultError) as caught:
        tenant.synchronize()
    assert (caught.value.line, caught.value.argument) == (line_with(product, "tl.dot"), 2)
    with pytest.raises(LaunchConfigError, match="so that it can be cancelled"):
        tenant.load_triton(product)[2**26 + 1](64, *arrays, 256)


def test_a_strided_array_reaches_from_its_first_item_to_its_last(tenant, library):
    whole, out = library.array(range(32), "i4"), tenant.zeros((2, 4), "i4")
    kernel, columns = tenant.load_triton(gather), whole.view((2, 4), (1, 3))
    for launch in (kernel[2], kernel[2], lambda *args, **meta: kernel[2].bind(*args, **meta)()):
        launch(columns, out, (1, 3), COLUMNS=4)
        assert out.to_numpy().tolist() == [[0, 3, 6, 9], [1, 4, 7, 10]]
        for array, strides in ((columns, (2, 3)), (whole.view((2, 4), (0, 1)), (2, 1))):
            launch(array, out, strides, COLUMNS=4)
            with pytest.raises(KernelFaultError, match="read outside argument 'x'"):
                tenant.synchronize()
    with pytest.raises(UnsupportedError, match="negative strides"):
        kernel[2](whole.view((2, 4), (4, -1), offset=3), out, (4, -1), COLUMNS=4)
