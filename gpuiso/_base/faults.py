"""Turns the code that a fenced kernel reports into an error."""

from __future__ import annotations

from typing import NamedTuple

from gpuiso._base.fencing import (
    CAUSE_BITS,
    MOST_PLACES,
    PLACE_SHIFT,
    SUBJECT_BITS,
    UNTRACED,
    Cause,
    Limit,
    Place,
)
from gpuiso.errors import KernelFaultError

_NOT_ABOUT_MEMORY = {
    Cause.TRAP: ("trap", "trapped"),
    Cause.ASSERT: ("assert", "failed an assertion"),
    Cause.PART_OF_A_WARP: ("trap", "came to a matrix instruction with only part of a warp"),
    Cause.NOT_IN_MASK: ("trap", "had a thread that was not in its own member mask"),
    Cause.BAD_JUMP: ("out_of_bounds", "jumped through a bad function pointer or table index"),
}
_FOR_AN_INTEGER = ". That address was given as a number, so it has no bounds; pass a Buffer"
_FOR_A_STRAY = ". If it points into another of the tenant's buffers, that takes reserve=True"


class Subject(NamedTuple):
    """A parameter, as its caller knows it."""

    argument: int | None
    text: str


class Suspect(NamedTuple):
    """A kernel, with all that a report of its faults needs. It holds nothing of its tenant's."""

    who: str
    is_reserved: bool
    kernel: str
    places: tuple[Place, ...]
    limits: tuple[Limit, ...]
    subjects: list[Subject]
    # The limits that a launch set to 0 for a reason other than size: the cause, or None for an
    # address that belongs to no buffer.
    denied: tuple[tuple[int, Cause | None], ...] = ()

    def error(self, code: int) -> KernelFaultError:
        """For one of its codes."""
        number = MOST_PLACES - (code >> PLACE_SHIFT)
        place = self.places[number if number < len(self.places) else 0]
        cause, subject = Cause(code >> SUBJECT_BITS & (1 << CAUSE_BITS) - 1), code & UNTRACED
        writes = cause in (Cause.BAD_STORE, Cause.STORE_PAST_LIMIT)
        memory, argument, advice = place.about and f"variable {place.about}", None, ""
        if memory and "__local_depot" in memory:
            memory = "its local arrays"
        if cause in (Cause.LOAD_PAST_LIMIT, Cause.STORE_PAST_LIMIT):
            reason = dict(self.denied).get(subject, cause)
            cause, subject = reason or cause, self.limits[subject].param + 1
            advice = "" if reason else _FOR_AN_INTEGER
        elif subject == UNTRACED and self.is_reserved:
            memory = "the tenant's reservation"
        elif subject == UNTRACED:
            memory, advice = "all its arguments and variables", _FOR_A_STRAY
        if 0 < subject <= len(self.subjects):
            argument, memory = self.subjects[subject - 1]
        memory = memory or "the memory that the pointer came from"
        if cause in _NOT_ABOUT_MEMORY:
            kind, deed = _NOT_ABOUT_MEMORY[cause]
            deed += f", `{place.about}`" if place.about else ""
        elif cause is Cause.MISALIGNED:
            kind, deed = "misaligned", f"made a misaligned access to {memory}"
        elif cause is Cause.READ_ONLY:
            kind, deed = "read_only", f"tried to write to {memory}, which is read-only"
        else:
            kind, deed = (
                "out_of_bounds",
                f"tried to {'write' if writes else 'read'} outside {memory}",
            )
        where = f", in line {place.line}" if place.line else ""
        where += f" of {place.file}" if place.line and place.file else ""
        message = f"{self.who}: kernel {self.kernel!r} {deed}{where}{advice}"
        return KernelFaultError(message, self.kernel, kind, place.line, argument)
