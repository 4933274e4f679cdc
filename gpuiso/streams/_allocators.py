"""Strategies that lease streams to actors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NoReturn

from gpuiso import Stream
from gpuiso._base.options import check_count, check_priority, check_type
from gpuiso._base.types import Priority, WorkloadKind
from gpuiso._internal import Lock, check_stream_open, state_of
from gpuiso.errors import InvalidHandleError
from gpuiso.tenant import Tenant


@dataclass(frozen=True)
class ActorHints:
    """What an actor wants a stream for."""

    priority: Priority | int = Priority.NORMAL
    workload: WorkloadKind = WorkloadKind.SHORT_LATENCY_BOUND

    def __post_init__(self) -> None:
        object.__setattr__(self, "priority", check_priority(self.priority))
        object.__setattr__(self, "workload", WorkloadKind(self.workload))


_NO_HINTS = ActorHints()


class StreamAllocator(ABC):
    """Leases streams to actors. A strategy of your own needs only acquire()."""

    @abstractmethod
    def acquire(self, hints: ActorHints = _NO_HINTS) -> Stream:
        """Returns a stream for an actor."""

    def release(self, stream: Stream) -> None:  # noqa: B027 - optional for subclasses
        """Ends a lease. By default it does nothing."""


class SingleStreamAllocator(StreamAllocator):
    """Gives every actor the one stream that it was built with."""

    def __init__(self, stream: Stream) -> None:
        self._stream = check_type(stream, Stream, "stream")

    def acquire(self, hints: ActorHints = _NO_HINTS) -> Stream:
        """Returns the stream, whatever the hints."""
        return self._stream

    def __repr__(self) -> str:
        return f"<SingleStreamAllocator of {self._stream!r}>"


@dataclass
class _Leases:
    """An item for each lease, so that starting or ending one is a single step."""

    short: list[None] = field(default_factory=list)
    long: list[None] = field(default_factory=list)

    def crowding(self, long: bool) -> tuple[bool, int]:
        """Lowest for the stream that best suits one more lease of this kind."""
        return bool(self.short if long else self.long), len(self.short) + len(self.long)


class PooledAllocator(StreamAllocator):
    """Shares up to `size` streams of each priority among any number of actors.

    Streams are created as needed, and two actors share one only once `size` are leased.
    """

    def __init__(self, tenant: Tenant, size: int) -> None:
        self._tenant = check_type(tenant, Tenant, "tenant")
        self._size = check_count(size, "a pool's size")
        self._lock = Lock("stream pool")  # for acquire() alone: a finalizer may release
        self._pools: dict[int, dict[Stream, _Leases]] = {}  # by the driver's priority

    def acquire(self, hints: ActorHints = _NO_HINTS) -> Stream:
        """Returns the least-leased stream of the hinted priority.

        Where it can, it avoids streams that are leased for the other kind of workload.
        """
        priority = _priority_for(self._tenant, hints)
        long = hints.workload is WorkloadKind.LONG_THROUGHPUT_BOUND
        leases = None
        try:
            with self._lock.held():
                pool = self._pools.setdefault(priority, {})
                best = self._choose(pool, priority, long)
                leases = pool[best].long if long else pool[best].short
                leases.append(None)
        except BaseException:
            if leases:  # Interrupted, so nobody would end the lease.
                leases.pop()
            raise
        return best

    def _choose(self, pool: dict[Stream, _Leases], priority: int, long: bool) -> Stream:
        for closed in [stream for stream in pool if stream.closed]:
            del pool[closed]
        best = min(pool, key=lambda stream: pool[stream].crowding(long), default=None)
        if best is None or (len(pool) < self._size and pool[best] != _Leases()):
            best = self._tenant.create_stream(priority)
            pool[best] = _Leases()
        check_stream_open(best)
        return best

    def release(self, stream: Stream) -> None:
        """Ends one lease of the stream, which stays in the pool."""
        pool = self._pools.get(check_type(stream, Stream, "stream").priority, {})
        leases = pool.get(stream) or _Leases()
        # Which of a stream's leases has ended is unknown. Guessing the short one keeps later
        # short work away for as long as the long work may be there.
        for kind in (leases.short, leases.long):
            try:
                return kind.pop()
            except IndexError:
                continue
        _refuse_release(self._tenant, stream)

    def __repr__(self) -> str:
        streams = sum(map(len, list(self._pools.values())))
        return (
            f"<PooledAllocator of tenant {self._tenant.name!r}: {streams} stream(s), "
            f"up to {self._size} for each priority>"
        )


class PerActorAllocator(StreamAllocator):
    """Gives each lease a stream of its own."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = check_type(tenant, Tenant, "tenant")
        self._leased: dict[Stream, None] = {}  # A set's methods would each let Ctrl-C in.

    def acquire(self, hints: ActorHints = _NO_HINTS) -> Stream:
        """Returns a new stream at the hinted priority."""
        stream = self._tenant.create_stream(_priority_for(self._tenant, hints))
        self._leased[stream] = None
        return stream

    def release(self, stream: Stream) -> None:
        """Closes the stream without waiting. Its queued work still runs."""
        try:
            del self._leased[check_type(stream, Stream, "stream")]  # One racing call succeeds.
        except KeyError:
            _refuse_release(self._tenant, stream)
        stream.close()

    def __repr__(self) -> str:
        return f"<PerActorAllocator of tenant {self._tenant.name!r}: {len(self._leased)} lease(s)>"


def _priority_for(tenant: Tenant, hints: ActorHints) -> int:
    if hints is _NO_HINTS:
        return state_of(tenant).normal_priority()
    return state_of(tenant).driver_priority(check_type(hints, ActorHints, "hints").priority)


def _refuse_release(tenant: Tenant, stream: Stream) -> NoReturn:
    if stream.owner != tenant.id:
        raise state_of(tenant).context.foreign("this stream", stream.owner) from None
    raise InvalidHandleError(
        f"{stream!r} is not on lease from this allocator: it was released already, or came from "
        "elsewhere"
    ) from None
