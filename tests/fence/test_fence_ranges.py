"""Checks are left out on the strength of ranges, so each must hold every value that can occur."""

import operator
import random

import pytest

from gpuiso._ptx.fence import ranges

pytestmark = pytest.mark.no_gpu

WIDTH = 8  # Narrow, so that wrapping is common.
SIZE = 1 << WIDTH


def signed(value, width=WIDTH):
    return (value + (1 << width - 1)) % (1 << width) - (1 << width - 1)


def some_values(rng):
    start, step = rng.choice([0, 1, rng.randrange(-128, 128)]), rng.choice([1, 1, 3, 4, 16])
    values = [signed(start + step * i) for i in range(rng.choice([1, 1, 2, 5]))]
    known = ranges.constant(values[0], WIDTH)
    for value in values:
        known = ranges.either(known, ranges.constant(value, WIDTH))
    return values, known


def holds(known, value, width=WIDTH):
    value = signed(value, width)
    return known.low <= value <= known.high and value % (1 << width) & ~known.bits == 0


def on_the_device(name, a, b, is_signed):
    if not is_signed:
        a, b = a % SIZE, b % SIZE
    if name in ("shl", "shr"):
        return (operator.lshift if name == "shl" else operator.rshift)(a, min(b % SIZE, WIDTH))
    if name in ("div", "rem"):
        quotient = int(a / b) if b else -1
        return quotient if name == "div" else a - quotient * b
    return {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "min": min, "max": max}[
        name
    ](a, b)


def test_every_result_is_within_its_range():
    rng, bounded = random.Random(0), 0
    for _ in range(1500):
        (xs, a), (ys, b), is_signed = some_values(rng), some_values(rng), rng.random() < 0.5
        pairs = [(x, y) for x in xs for y in ys]
        for name in ("and", "or", "xor", "shl", "shr", "min", "max", "div", "rem"):
            known = ranges.combine(name, a, b, is_signed, WIDTH)
            assert all(holds(known, on_the_device(name, *pair, is_signed)) for pair in pairs)
            bounded += known.high - known.low < SIZE // 2
        for ours, real in [
            (ranges.add, operator.add),
            (ranges.subtract, operator.sub),
            (ranges.multiply, operator.mul),
        ]:
            assert all(holds(ours(a, b, WIDTH), real(*pair)) for pair in pairs)
        for width in (4, 16):
            known = ranges.convert(a, WIDTH, is_signed, width)
            assert all(holds(known, x if is_signed else x % SIZE, width) for x in xs)
    assert bounded > 5000
