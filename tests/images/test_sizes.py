"""Sizes as people write them, and as messages show them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuiso._base.sizes import format_size, parse_size

pytestmark = pytest.mark.no_gpu


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, 0),
        (2**63 - 1, 2**63 - 1),
        (np.uint64(4096), 4096),
        ("4096", 4096),
        ("1_000 bytes", 1000),
        ("256MiB", 256 << 20),
        ("256 mib", 256 << 20),
        (" 256\xa0MIB\n", 256 << 20),
        ("256Mi", 256 << 20),
        ("1.5 GB", 1_500_000_000),
        ("1.5gb", 1_500_000_000),
        (".5KiB", 512),
        ("1.1 KiB", 1126),
        ("8.2 MB", 8_200_000),
        ("9007199254740993 B", 2**53 + 1),
        ("0" * 5000 + "7", 7),
    ],
)
def test_sizes_are_read_exactly(value, expected):
    size = parse_size(value, "limit")
    assert (size, type(size)) == (expected, int)


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        ("1,5 GB", ValueError, "ambiguous"),
        ("1,024 MB", ValueError, "ambiguous"),
        ("4G", ValueError, "GiB .* GB"),
        ("1.5", ValueError, "whole number"),
        ("12 parsecs", ValueError, "unknown unit"),
        ("", ValueError, "not a size"),
        ("MiB", ValueError, "not a size"),
        ("1e9", ValueError, "not a size"),
        ("1 024 MB", ValueError, "not a size"),
        (-1, ValueError, "negative"),
        ("-1 MiB", ValueError, "negative"),
        ("-0.0001 kB", ValueError, "negative"),
        (2**63, OverflowError, "63 bits"),
        ("8 EiB", OverflowError, "63 bits"),
        ("9" * 5000, OverflowError, "63 bits"),
        (True, TypeError, "bool"),
        (np.True_, TypeError, "bool"),
        (1e9, TypeError, "float"),
        (None, TypeError, "NoneType"),
        (b"1MiB", TypeError, "bytes"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_size_names_the_argument_and_the_cause(value, error, cause):
    with pytest.raises(error, match=f"limit.*{cause}"):
        parse_size(value, "limit")


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (0, "0 bytes"),
        (1, "1 byte"),
        (1023, "1023 bytes"),
        (256 << 20, "256 MiB"),
        (3 << 29, "1.5 GiB"),
        ((256 << 20) + 1, "268435457 bytes (about 256 MiB)"),
    ],
)
def test_round_sizes_are_short_and_others_are_exact(size, text):
    assert format_size(size) == text


@given(st.integers(0, 4095), st.integers(0, 50), st.integers(0, 1))
def test_a_formatted_size_reads_back_as_itself(mantissa, shift, extra):
    size = (mantissa << shift) + extra
    assert parse_size(format_size(size).partition(" (")[0], "size") == size
