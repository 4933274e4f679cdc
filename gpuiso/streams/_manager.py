"""Pooled streams under integer ids, for services that hand those to their clients."""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import dataclass

from gpuiso import Stream, Tenant
from gpuiso._base.options import check_count, check_priority, check_type
from gpuiso._base.types import Priority
from gpuiso._internal import (
    Lock,
    Marker,
    check_stream_open,
    mark_end,
    retain_until_done,
    state_of,
)
from gpuiso.errors import ClosedError, InvalidHandleError, StreamFullError, UnsupportedError
from gpuiso.streams._operations import CudaOperation, submit

_ids = itertools.count(1)  # One series, so that no manager takes another's id for its own.
_MOST_BUSY_STREAMS = 8  # that one call asks. They take turns, so none is forgotten.


@dataclass(frozen=True)
class CudaStreamConfig:
    """A manager's limits: `max_streams` ids at once, and `max_operations` unfinished on each."""

    default_priority: Priority | int = Priority.NORMAL
    max_streams: int = 64
    max_operations: int = 1000

    def __post_init__(self) -> None:
        object.__setattr__(self, "default_priority", check_priority(self.default_priority))
        check_count(self.max_streams, "max_streams")
        check_count(self.max_operations, "max_operations")


_DEFAULT_CONFIG = CudaStreamConfig()


class _Queue:
    """A stream, and the operations on it that may be unfinished."""

    __slots__ = ("end", "id", "lock", "operations", "priority", "stream", "used")

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.priority = stream.priority
        self.id = 0  # while it has none
        self.used = False  # under this id
        self.end: Marker | None = None  # of its work, once the id is destroyed
        self.lock = Lock("operation queue")  # keeps `operations` in the stream's order
        self.operations: deque[tuple[Marker, CudaOperation]] = deque()

    def drop_finished(self) -> None:
        while self.operations and self.operations[0][0].poll():
            self.operations.popleft()

    def drained(self) -> bool:
        """Whether all the work under a destroyed id is done. If so, its operands are let go."""
        with self.lock.if_free() as free:
            if not free:  # An operation is still on its way in.
                return False
            try:
                self.end = self.end or mark_end(self.stream)
            except (ClosedError, UnsupportedError):  # It cannot be asked now.
                return False
            if self.end and not self.end.poll():
                return False
            self.operations.clear()
            return True


class CudaStreamManager:
    """A tenant's streams by id, with a pool behind them. Any number of threads may use it."""

    def __init__(self, tenant: Tenant, config: CudaStreamConfig = _DEFAULT_CONFIG) -> None:
        self._tenant = check_type(tenant, Tenant, "tenant")
        self._config = check_type(config, CudaStreamConfig, "config")
        if config is _DEFAULT_CONFIG:
            self._default_priority = state_of(tenant).normal_priority()
        else:
            self._default_priority = state_of(tenant).driver_priority(config.default_priority)
        # A queue passes between these three by a pop, which only one call can win, and nothing else
        # counts it. So one that an interrupt catches on its way is dropped, and its stream closed.
        self._live: dict[int, _Queue] = {}
        self._idle: dict[int, list[_Queue]] = {}  # by priority
        self._draining: deque[_Queue] = deque()  # destroyed with work unfinished
        self._lock = Lock("stream pool")  # held to hand out an id; a finalizer may destroy one
        self._closed = False

    def create_stream(self, priority: Priority | int | None = None) -> int:
        """Returns a new id for an idle stream, taken from the pool if it has one."""
        wanted = self._default_priority
        if priority is not None:
            wanted = state_of(self._tenant).driver_priority(priority)
        stream_id = next(_ids)
        try:
            with self._lock.held():
                if len(self._live) >= self._config.max_streams or self._closed:
                    raise self._no_more_streams()
                if self._draining:
                    self._pool_drained()
                queue = self._take_idle(wanted) or self._new_queue(wanted)
                queue.id = stream_id
                self._live[stream_id] = queue
            if self._closed:
                self.close()
                raise self._no_more_streams()
        except BaseException:
            self._live.pop(stream_id, None)
            raise
        return stream_id

    def destroy_stream(self, id: int) -> None:
        """Retires the id without waiting. The stream is pooled again once its work is done."""
        queue = self._live.pop(id, None)
        if queue is None:
            raise self._unknown(id)
        queue.id = 0
        if not queue.used:
            self._idle[queue.priority].append(queue)
        else:
            self._draining.appendleft(queue)
            with self._lock.if_free() as free:
                if free and not self._tenant.closed:
                    self._pool_drained()
        if self._closed:
            self.close()

    def add_operation(self, id: int, operation: CudaOperation) -> None:
        """Queues the operation at once, and keeps its operands until it is done."""
        check_type(operation, CudaOperation, "operation")
        queue = self._use(id)
        with queue.lock.held():
            if queue.id != id:
                raise self._unknown(id)
            queue.drop_finished()
            if len(queue.operations) >= self._config.max_operations:
                raise StreamFullError(
                    f"stream {id} of tenant {self._tenant.name!r} has its limit of "
                    f"{self._config.max_operations} unfinished operations. Wait for it, or raise "
                    "max_operations."
                )
            submit(operation, queue.stream)
            if marker := mark_end(queue.stream):
                queue.operations.append((marker, operation))

    def synchronize_stream(self, id: int, timeout: float | None = None) -> None:
        """Waits for the stream's work, and raises if it failed or `timeout` seconds pass."""
        queue = self._use(id)
        queue.stream.synchronize(timeout)
        with queue.lock.if_free() as free:
            if free:  # Whoever has it is doing the same.
                queue.drop_finished()

    def stream(self, id: int) -> Stream:
        """Returns the Stream behind an id. It is yours only until the id is destroyed."""
        return self._use(id).stream

    def close(self) -> None:
        """Closes all its streams without waiting. Their queued work still runs."""
        self._closed = True  # First, so that a call with a queue in hand then closes that too.
        queues = [*self._live.copy().values(), *self._draining.copy()]
        queues += itertools.chain.from_iterable(self._idle.copy().values())
        for queue in queues:
            queue.stream.close()
        self._live.clear()
        self._draining.clear()
        for idle in self._idle.copy().values():
            idle.clear()

    def __enter__(self) -> CudaStreamManager:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"{len(self._live)} stream(s) in use"
        return f"<CudaStreamManager of tenant {self._tenant.name!r}: {state}>"

    def _use(self, id: int) -> _Queue:
        if queue := self._live.get(id):
            queue.used = True
            if queue.id == id:  # Afterwards, so that a racing destroy_stream has seen `used`.
                return queue
        raise self._unknown(id)

    def _unknown(self, id: object) -> Exception:
        if self._closed:
            return ClosedError("the stream manager is closed")
        return InvalidHandleError(
            f"this manager of tenant {self._tenant.name!r} has no stream {id!r}"
        )

    def _no_more_streams(self) -> Exception:
        if self._closed:
            return self._unknown(None)
        return StreamFullError(
            f"tenant {self._tenant.name!r} has this manager's limit of "
            f"{self._config.max_streams} streams. Destroy one, or raise max_streams."
        )

    def _take_idle(self, priority: int) -> _Queue | None:
        while True:
            try:
                queue = self._idle[priority].pop()
                check_stream_open(queue.stream)
                return queue
            except LookupError:
                return None
            except ClosedError:  # By its last user, or with the tenant.
                continue

    def _new_queue(self, priority: int) -> _Queue:
        idle = sum(map(len, self._idle.values()))
        for _ in range(len(self._live) + idle + len(self._draining) + 1 - self._config.max_streams):
            self._close_a_spare()
        self._idle.setdefault(priority, [])
        return _Queue(self._tenant.create_stream(priority))

    def _close_a_spare(self) -> None:
        """It is of another priority, or still busy."""
        spare = next(filter(None, map(self._take_idle, self._idle)), None) or self._take_draining()
        if spare:
            if spare.operations:
                retain_until_done(spare.stream, spare.operations)
            spare.stream.close()

    def _take_draining(self) -> _Queue | None:
        try:
            return self._draining.popleft()
        except IndexError:
            return None

    def _pool_drained(self) -> None:
        busy = 0
        for _ in range(len(self._draining)):
            if busy == _MOST_BUSY_STREAMS or not (queue := self._take_draining()):
                return
            if queue.drained():
                queue.end, queue.used = None, False
                self._idle[queue.priority].append(queue)
            else:
                self._draining.append(queue)
                busy += 1
