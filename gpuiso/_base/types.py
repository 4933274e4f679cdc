"""Ids and enumerations: plain values, with no tie to the driver."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, NoReturn


class InstanceId(int):
    """A tenant's id: an integer that is never used again in the process."""

    __slots__ = ()


class _Named(Enum):
    """An enumeration whose members print as their values, and list them when one is unknown."""

    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        names = ", ".join(repr(member.value) for member in cls)
        raise ValueError(f"{value!r} is not a valid {cls.__name__}; use one of {names}")


class IsolationKind(_Named):
    """What a tenant has to itself. Its value is accepted wherever a member is."""

    SHARED = "shared"
    STREAM_ISOLATED = "stream_isolated"
    CONTEXT_ISOLATED = "context_isolated"

    @classmethod
    def default(cls) -> IsolationKind:
        """Returns the level that a tenant gets unless it asks for another."""
        return cls.STREAM_ISOLATED


class Priority(_Named):
    """How urgent a stream's kernels are: the bottom, middle or top of the driver's range."""

    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


class WorkloadKind(_Named):
    """What a stream is wanted for, so that an allocator can keep the two kinds apart."""

    SHORT_LATENCY_BOUND = "short_latency_bound"
    LONG_THROUGHPUT_BOUND = "long_throughput_bound"


class DeviceMemEntry(NamedTuple):
    """What the registry knows of a buffer: its owner's id, and its size as requested."""

    owner: InstanceId
    size: int
