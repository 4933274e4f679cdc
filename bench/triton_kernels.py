"""The benchmarks' Triton kernels, in a module of their own since Triton reads their source."""

import triton
import triton.language as tl


@triton.jit
def vec_add(a, b, c, n):
    i = tl.arange(0, 32)
    tl.store(c + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


@triton.jit
def scale(x, out, factor, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, factor * tl.load(x + i, mask=i < n), mask=i < n)


def any_time(run, quantiles):
    """Which config wins is beside the point, and Triton's own timer needs PyTorch."""
    run()
    return [1.0] * len(quantiles)


def autotuned(kernel, *settings):
    configs = [triton.Config(each, num_warps=warps) for each in settings for warps in (1, 2)]
    return triton.autotune(configs, key=["n"], do_bench=any_time)(kernel)


tuned = autotuned(scale, {"BLOCK": 32})
with_heuristic = triton.heuristics({"BLOCK": lambda args: args["n"]})(scale)
with_both = autotuned(with_heuristic, {})


@triton.jit
def softmax(x, out, columns, WIDTH: tl.constexpr):
    i = tl.program_id(0) * columns + tl.arange(0, WIDTH)
    inside = tl.arange(0, WIDTH) < columns
    values = tl.load(x + i, inside, -float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + i, powers / tl.sum(powers, 0), inside)


@triton.jit
def matmul(a, b, c, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    a += rows * k + tl.arange(0, DEPTH)[None, :]
    b += tl.arange(0, DEPTH)[:, None] * n + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, k, DEPTH):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += DEPTH
        b += DEPTH * n
    tl.store(c + rows * n + columns, total)
