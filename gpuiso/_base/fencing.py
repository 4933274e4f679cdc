"""What fenced code and the host agree on. bounds.pxd and fence.pxd have the same layouts in C."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

# The kernel's last parameter, in bytes from its start. Its limits follow, a word each.
MAILBOX, CANCEL_WORD, TAG, RESERVATION, LIMITS = 0, 8, 16, 24, 40

# A tenant's mailbox, which is in pinned host memory.
# A thread that stops writes its code and tag to the address at REPORT_TO, unless FAULT is taken.
# That is FAULT's own address, except during a cancel. Then it is the cancel word's: what threads do
# wrong then is no fault, and they set the word even if the host's copy is stuck in the driver.
REPORT_TO, FAULT = 0, 8
# Then, by the low bits of %gridid: a grid that has faulted, and beside each whether to cancel.
GRIDS, GRID_ENTRIES = 16, 256
CANCELLING = GRIDS + 4

# A fault's code is its place, its cause and its subject. Of two codes the greater is reported.
SUBJECT_BITS, CAUSE_BITS, PLACE_BITS = 10, 4, 18
PLACE_SHIFT = SUBJECT_BITS + CAUSE_BITS
MOST_PLACES = (1 << PLACE_BITS) - 1
UNTRACED = (1 << SUBJECT_BITS) - 1  # The subject of a pointer into nothing that the kernel knows.


class Cause(IntEnum):
    """Why a thread stopped. The subject is an argument's index plus one, or 0."""

    MISALIGNED = 1
    READ_ONLY = 2
    BAD_LOAD = 3
    BAD_STORE = 4
    LOAD_PAST_LIMIT = 5  # For these two, the subject is the index of a limit.
    STORE_PAST_LIMIT = 6
    TRAP = 7
    ASSERT = 8
    PART_OF_A_WARP = 9
    NOT_IN_MASK = 10
    BAD_JUMP = 11


class Limit(NamedTuple):
    """A word that the host works out for each launch, from the buffer behind one pointer.

    It is how many accesses of `span` bytes fit at steps of `stride`, up to `most`; or 0 if the
    pointer lacks `alignment`, or the access `writes` and must not. With a stride of 0 it is the
    buffer's size, with the top bit set if that is read-only.
    """

    param: int
    offset: int  # Of the pointer, within the parameter.
    stride: int = 0
    span: int = 0
    alignment: int = 1
    writes: bool = False
    most: int = (1 << 63) - 1
    is_address: bool = False  # The pointer is added to it.


class Terms(NamedTuple):
    """What the rewriting may count on."""

    has_fast_doubles: bool = False  # The device compares them as quickly as integers.
    dynamic_shared_bytes: int | None = None  # The least that every launch will have.


class Place(NamedTuple):
    """Where in the source a check stands, and the variable or the assertion that it is about."""

    file: str | None
    line: int | None
    about: str | None


class FencedKernel(NamedTuple):
    """What a fenced kernel needs of the host."""

    limits: tuple[Limit, ...] = ()
    untraced: str | None = None  # The pointer for which it needs the tenant's reservation.
    refusal: str | None = None  # Why it could not be fenced.
    shared_bytes: int = 0  # The dynamic shared memory that its checks take for granted.


class FencedModule(NamedTuple):
    """What the host must know of rewritten PTX."""

    kernels: dict[str, FencedKernel]
    places: tuple[Place, ...]  # By MOST_PLACES minus a code's place, so that the first wins.
