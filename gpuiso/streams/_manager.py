"""Pooled streams under integer ids, for services that hand those to their clients."""

from __future__ import annotations

import itertools
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuiso._base.options import check_count, check_priority, check_type
from gpuiso._base.types import Priority
from gpuiso.errors import ClosedError, InvalidHandleError, StreamFullError
from gpuiso.streams._operations import CudaOperation
from gpuiso.tenant import Tenant

if TYPE_CHECKING:
    from gpuiso._native.streams.stream_state import Marker
    from gpuiso._native.tenant.stream import Stream

_ids = itertools.count(1)  # One series, so that no manager takes another's id for its own.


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
        self.lock = threading.RLock()  # keeps `operations` in the stream's order
        self.operations: deque[tuple[Marker, CudaOperation]] = deque()

    def drop_finished(self) -> None:
        while self.operations and self.operations[0][0].poll():
            self.operations.popleft()

    def drained(self) -> bool:
        """Whether all the work under a destroyed id is done. If so, its operands are let go."""
        if not self.lock.acquire(blocking=False):  # An operation is still on its way in.
            return False
        try:
            self.end = self.end or self.stream._mark()
            if self.end and not self.end.poll():
                return False
            self.operations.clear()
            return True
        finally:
            self.lock.release()


class CudaStreamManager:
    """A tenant's streams by id, with a pool behind them. Any number of threads may use it."""

    def __init__(self, tenant: Tenant, config: CudaStreamConfig = _DEFAULT_CONFIG) -> None:
        self._tenant = check_type(tenant, Tenant, "tenant")
        self._config = check_type(config, CudaStreamConfig, "config")
        self._default_priority = tenant._driver_priority(config.default_priority)
        # A queue passes between these two by a pop, which only one thread can win.
        self._live: dict[int, _Queue] = {}
        self._idle: defaultdict[int, list[_Queue]] = defaultdict(list)  # by priority
        self._lock = threading.RLock()  # guards the rest; never held while work is queued
        self._closed = False
        self._open: set[_Queue] = set()  # at most max_streams, wherever they are
        self._draining: list[_Queue] = []  # destroyed with work unfinished

    def create_stream(self, priority: Priority | int | None = None) -> int:
        """Returns a new id for an idle stream, taken from the pool if it has one."""
        wanted = self._default_priority
        if priority is not None:
            wanted = self._tenant._driver_priority(priority)
        if self._draining:
            self._pool_drained()
        queue = self._take_idle(wanted) or self._new_queue(wanted)
        queue.id = stream_id = next(_ids)
        self._live[stream_id] = queue
        return stream_id

    def destroy_stream(self, id: int) -> None:
        """Retires the id without waiting. The stream is pooled again once its work is done."""
        queue = self._live.pop(id, None)
        if queue is None:
            raise self._unknown(id)
        queue.id = 0
        if not queue.used:
            self._idle[queue.priority].append(queue)
            return
        with self._lock:
            self._draining.append(queue)
        if not self._tenant.closed:
            self._pool_drained()

    def add_operation(self, id: int, operation: CudaOperation) -> None:
        """Queues the operation at once, and keeps its operands until it is done."""
        check_type(operation, CudaOperation, "operation")
        queue = self._use(id)
        with queue.lock:
            if queue.id != id:
                raise self._unknown(id)
            queue.drop_finished()
            if len(queue.operations) >= self._config.max_operations:
                raise StreamFullError(
                    f"stream {id} of tenant {self._tenant.name!r} has its limit of "
                    f"{self._config.max_operations} unfinished operations. Wait for it, or raise "
                    "max_operations."
                )
            operation._submit(queue.stream)
            if marker := queue.stream._mark():
                queue.operations.append((marker, operation))

    def synchronize_stream(self, id: int, timeout: float | None = None) -> None:
        """Waits for the stream's work, and raises if it failed or `timeout` seconds pass."""
        queue = self._use(id)
        queue.stream.synchronize(timeout)
        if queue.lock.acquire(blocking=False):  # Whoever has it is doing the same.
            try:
                queue.drop_finished()
            finally:
                queue.lock.release()

    def stream(self, id: int) -> Stream:
        """Returns the Stream behind an id. It is yours only until the id is destroyed."""
        return self._use(id).stream

    def close(self) -> None:
        """Closes all its streams without waiting. Their queued work still runs."""
        with self._lock:
            self._closed = True
            queues, self._open = self._open, set()
            self._live.clear()
            self._draining.clear()
            self._idle.clear()
        for queue in queues:
            queue.stream.close()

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

    def _take_idle(self, priority: int) -> _Queue | None:
        while True:
            try:
                queue = self._idle[priority].pop()
                queue.stream._check_open()
                return queue
            except IndexError:
                return None
            except ClosedError:  # By its last user, or with the tenant.
                with self._lock:
                    self._open.discard(queue)

    def _new_queue(self, priority: int) -> _Queue:
        with self._lock:
            if self._closed:
                raise self._unknown(None)
            if len(self._open) >= self._config.max_streams:
                self._close_a_spare()
            queue = _Queue(self._tenant.create_stream(priority))
            self._open.add(queue)
            return queue

    def _close_a_spare(self) -> None:
        """It is of another priority, or still busy."""
        idle = filter(None, map(self._take_idle, list(self._idle)))
        busy = (queue for queue in self._draining if queue in self._open)
        if spare := next(itertools.chain(idle, busy), None):
            self._open.remove(spare)
            spare.stream.close()
        elif len(self._open) >= self._config.max_streams:
            raise StreamFullError(
                f"tenant {self._tenant.name!r} has this manager's limit of "
                f"{self._config.max_streams} streams. Destroy one, or raise max_streams."
            )

    def _pool_drained(self) -> None:
        with self._lock:
            for queue in [queue for queue in self._draining if queue.drained()]:
                self._draining.remove(queue)
                queue.end, queue.used = None, False
                if queue in self._open:
                    self._idle[queue.priority].append(queue)
