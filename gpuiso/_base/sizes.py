"""Byte counts, as people write them and as messages show them."""

from __future__ import annotations

import operator
import re
import reprlib
from typing import SupportsIndex

MAX_SIZE = 2**63 - 1

_PREFIXES = "KMGTPE"
_SIZE = r"([+-]?)([0-9]+(?:_[0-9]+)*)?(?:\.([0-9]+))?\s*([A-Za-z]*)"
_MAX_DIGITS = 20  # More than any size has, on either side of the point.


def parse_size(value: object, what: str) -> int:
    """Give the bytes in an integer, or in a string such as "256MiB" or "1.5 GB".

    `what` names the argument in errors. A fraction of a unit rounds down to whole bytes.
    """
    if isinstance(value, str):
        size = _parse_text(value.strip(), what)
    elif isinstance(value, SupportsIndex) and type(value).__name__ not in ("bool", "bool_"):
        size = operator.index(value)
    else:
        raise TypeError(
            f"{what} must be an integer number of bytes or a string such as '256MiB', "
            f"not {type(value).__name__}"
        )
    if abs(size) > MAX_SIZE:
        raise OverflowError(f"{what} is too large: a size must fit in 63 bits")
    if size < 0:
        raise ValueError(f"{what} cannot be negative, but is {value!r}")
    return size


def format_size(n: int) -> str:
    """Show a size exactly: "1.5 GiB" where that is so, else "1048577 bytes (about 1 MiB)"."""
    exact = "1 byte" if n == 1 else f"{n} bytes"
    if not 1024 <= n <= MAX_SIZE:
        return exact
    power = (n.bit_length() - 1) // 10
    rounded = f"{round(n / 1024**power, 2):g} {_PREFIXES[power - 1]}iB"
    return rounded if n * 100 % 1024**power == 0 else f"{exact} (about {rounded})"


def _parse_text(text: str, what: str) -> int:
    subject = f"{what}={reprlib.repr(text)}"
    if re.search(r"[0-9],[0-9]", text):
        raise ValueError(
            f"{subject} is ambiguous: a comma can mark decimals or thousands. "
            "Write decimals with a point ('1.5 GB') and thousands unbroken ('1500 MB')"
        )
    match = re.fullmatch(_SIZE, text)
    if match is None or not (match[2] or match[3]):
        raise ValueError(f"{subject} is not a size; write one like '256MiB' or '1.5 GB'")
    sign, whole, fraction, unit = match.groups("")
    scale = _unit_bytes(unit.upper(), subject)
    if scale == 1 and fraction.strip("0"):
        raise ValueError(f"{subject} is not a whole number of bytes")
    whole = whole.replace("_", "").lstrip("0")[: _MAX_DIGITS + 1]
    fraction = fraction[:_MAX_DIGITS]
    size: int = int(f"{sign}0{whole}{fraction}") * scale // 10 ** len(fraction)
    return size


def _unit_bytes(unit: str, subject: str) -> int:
    if unit in ("", "B", "BYTE", "BYTES"):
        return 1
    prefix, rest = unit[0], unit[1:]
    if prefix not in _PREFIXES or rest not in ("", "B", "I", "IB"):
        raise ValueError(
            f"{subject} has an unknown unit; use B, kB, MB, GB, TB, KiB, MiB, GiB or TiB"
        )
    if not rest:
        raise ValueError(
            f"{subject} is ambiguous: write {prefix}iB for powers of 1024, "
            f"or {prefix}B for powers of 1000"
        )
    scale: int = (1000 if rest == "B" else 1024) ** (_PREFIXES.index(prefix) + 1)
    return scale
