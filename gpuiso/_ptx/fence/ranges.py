"""Arithmetic on what is certain of an integer. Checks are left out on the strength of this."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple


class Range(NamedTuple):
    """The least and the greatest value, taken as signed, and the bits that may be set."""

    low: int
    high: int
    bits: int

    @property
    def alignment(self) -> int:
        """A power of two that divides every value."""
        return self.bits & -self.bits or 1 << 64


def within(low: int, high: int, bits: int, width: int) -> Range:
    """Gives the tightest form, or no bounds if the arithmetic may have wrapped."""
    sign = 1 << width - 1
    bits &= 2 * sign - 1
    if low < -sign or high >= sign:
        low, high = -sign, sign - 1
    if bits < sign:
        low, high = max(low, 0), min(high, bits)
    if 0 <= low <= high:
        bits &= (1 << high.bit_length()) - 1
    return Range(low, high, bits)


@lru_cache(maxsize=1024)
def anything(width: int, bits: int = -1) -> Range:
    """Any value that has no other bits."""
    return within(-1 << width, 0, bits, width)


@lru_cache(maxsize=1024)
def constant(value: int, width: int) -> Range:
    """Wraps as the device would."""
    bits = value & (1 << width) - 1
    value = bits - (bits >> width - 1 << width)
    return Range(value, value, bits)


def either(a: Range, b: Range) -> Range:
    """Holds both."""
    return Range(min(a.low, b.low), max(a.high, b.high), a.bits | b.bits)


def add(a: Range, b: Range, width: int) -> Range:
    """a + b."""
    bits = -min(a.alignment, b.alignment) if a.bits & b.bits else a.bits | b.bits
    return within(a.low + b.low, a.high + b.high, bits, width)


def subtract(a: Range, b: Range, width: int) -> Range:
    """a - b."""
    return within(a.low - b.high, a.high - b.low, -min(a.alignment, b.alignment), width)


def multiply(a: Range, b: Range, width: int) -> Range:
    """The low half of a * b."""
    products = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
    bits = -a.alignment * b.alignment
    if b.low == b.high == b.alignment:
        bits = a.bits * b.low
    return within(min(products), max(products), bits, width)


def convert(a: Range, width: int, signed: bool, new_width: int) -> Range:
    """Takes the low `width` bits, and extends or cuts them to `new_width`."""
    a = within(*a, width)
    if a.low >= 0 or new_width <= width:
        return within(*a, new_width)
    if signed:
        return within(a.low, a.high, a.bits | -1 << width, new_width)
    return anything(new_width, a.bits)


def shift_right(a: Range, count: int, signed: bool, width: int) -> Range:
    """By a constant below the width."""
    if a.low >= 0:
        return within(a.low >> count, a.high >> count, a.bits >> count, width)
    if signed:
        return within(a.low >> count, a.high >> count, (a.bits | -1 << width) >> count, width)
    return anything(width, a.bits >> count)


def combine(name: str, a: Range, b: Range, signed: bool, width: int) -> Range:
    """An instruction of two operands, all of one width."""
    natural = a.low >= 0 and b.low >= 0
    count = b.low if 0 <= b.low == b.high < width else None
    if name == "and":
        highs = [each.high for each in (a, b) if each.low >= 0]
        return (
            within(0, min(highs), a.bits & b.bits, width)
            if highs
            else anything(width, a.bits & b.bits)
        )
    if name in ("or", "xor"):
        return add(a, b, width) if not a.bits & b.bits else anything(width, a.bits | b.bits)
    if name == "shl":
        if count is None:
            return anything(width, -a.alignment)
        return within(a.low << count, a.high << count, a.bits << count, width)
    if name == "shr" and count is not None:
        return shift_right(a, count, signed, width)
    if name == "shr" and a.low >= 0:
        return within(0, a.high, -1, width)
    if name in ("min", "max") and (signed or natural):
        pick = min if name == "min" else max
        return within(pick(a.low, b.low), pick(a.high, b.high), a.bits | b.bits, width)
    if name == "min" and (a.low >= 0 or b.low >= 0):
        return within(0, a.high if a.low >= 0 else b.high, a.bits | b.bits, width)
    if name == "div" and b.low > 0 and natural:
        return within(a.low // b.high, a.high // b.low, -1, width)
    if name == "rem" and b.low > 0 and (natural or not signed):
        return within(0, b.high - 1, -1, width)
    return anything(width)
