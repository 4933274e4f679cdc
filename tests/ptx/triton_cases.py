"""Triton kernels that use tensor cores and asynchronous copies, each with its check against numpy.

A check takes `launch(function, grid, *args, **keywords)`, and gives what that returns.
"""

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from fragments import ELEMENTS
from numpy.testing import assert_allclose, assert_array_equal


@triton.jit
def softmax(x, out, rows, columns, WIDTH: tl.constexpr, STAGES: tl.constexpr):
    offsets = tl.arange(0, WIDTH)
    inside = offsets < columns
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=STAGES):
        values = tl.load(x + row * columns + offsets, inside, -float("inf")).to(tl.float32)
        powers = tl.exp(values - tl.max(values, 0))
        tl.store(out + row * columns + offsets, powers / tl.sum(powers, 0), inside)


def check_softmax(launch, dtype="f32", columns=400, stages=3, **options):
    x = np.random.default_rng(0).standard_normal((23, columns)).astype(ELEMENTS[dtype])
    out, width = np.zeros(x.shape, "f4"), triton.next_power_of_2(columns)
    ptx = launch(softmax, 3, x, out, *x.shape, WIDTH=width, STAGES=stages, **options)
    powers = np.exp(x.astype("f8"))
    assert_allclose(out, powers / powers.sum(1, keepdims=True), 1e-5)
    return ptx


@triton.jit
def matmul(
    a, b, c, m, n, k, a_down, a_across, b_down, b_across,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr,
    IMPRECISE: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, k, K):
        across, down = start + tl.arange(0, K)[None, :], start + tl.arange(0, K)[:, None]
        x = tl.load(a + rows * a_down + across * a_across, (rows < m) & (across < k), 0.0)
        y = tl.load(b + down * b_down + columns * b_across, (down < k) & (columns < n), 0.0)
        total = tl.dot(
            x, y, total, PRECISION, max_num_imprecise_acc=IMPRECISE, out_dtype=c.dtype.element_ty
        )
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def check_matmul(
    launch, types="f16 f16 f32", tile=(64, 64, 32), shape=(80, 96, 208), orders="CC",
    precision=None, imprecise=None, **options,
):  # fmt: skip
    """Small integers keep every sum exact, in any order. "F" stores a factor by columns."""
    (m, n, k), (a_type, b_type, c_type) = shape, map(ELEMENTS.get, types.split())
    rng, limit = np.random.default_rng(0), 127 if a_type is np.int8 else 3
    a = rng.integers(-limit, limit + 1, (m, k)).astype(a_type, orders[0])
    b = rng.integers(-limit, limit + 1, (k, n)).astype(b_type, orders[1])
    c = np.zeros((m, n), c_type)
    strides = [stride // x.itemsize for x in (a, b) for stride in x.strides]
    grid = triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])
    options |= dict(zip("MNK", tile, strict=True), PRECISION=precision, IMPRECISE=imprecise)
    ptx = launch(matmul, grid, a.ravel("K"), b.ravel("K"), c, *shape, *strides, **options)
    assert_array_equal(c, a.astype("f8") @ b.astype("f8"))
    return ptx


@triton.jit
def attention(
    q, k, v, out, length, scale,
    M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(1) * length * D + tl.arange(0, D)[None, :]
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    queries = tl.load(q + head + rows * D, rows < length, 0.0)
    peak = tl.full((M,), -float("inf"), tl.float32)
    weight, total = tl.zeros((M,), tl.float32), tl.zeros((M, D), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * M, length) if CAUSAL else length, N):
        others = start + tl.arange(0, N)
        keys = tl.load(k + head + others[:, None] * D, others[:, None] < length, 0.0)
        values = tl.load(v + head + others[:, None] * D, others[:, None] < length, 0.0)
        seen = others[None, :] <= (rows if CAUSAL else length - 1)
        scores = tl.where(seen, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        powers, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(powers.to(values.dtype), values, total * fade[:, None])
        peak, weight = higher, weight * fade + tl.sum(powers, 1)
    tl.store(out + head + rows * D, total / weight[:, None], rows < length)


def check_attention(launch, dtype="f16", tile=(64, 32, 32), causal=False, length=150, **options):
    rng, depth = np.random.default_rng(0), tile[2]
    q, k, v = rng.standard_normal((3, 2, length, depth)).astype(ELEMENTS[dtype])
    out, scale = np.zeros(q.shape, "f4"), depth**-0.5
    options |= dict(zip("MND", tile, strict=True), CAUSAL=causal)
    grid = triton.cdiv(length, tile[0]), 2
    ptx = launch(attention, grid, q, k, v, out, length, scale, **options)
    powers = np.exp(q.astype("f8") @ k.astype("f8").swapaxes(1, 2) * scale)
    powers = np.tril(powers) if causal else powers
    expected = powers / powers.sum(2, keepdims=True) @ v.astype("f8")
    rounding = float(ml_dtypes.finfo(np.float16 if dtype == "f32" else ELEMENTS[dtype]).eps)
    assert_allclose(out, expected, atol=5 * rounding if dtype == "f32" else rounding)
    return ptx
