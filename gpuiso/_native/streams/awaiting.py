"""Lets asyncio wait for the GPU: one thread polls for every waiter in the process.

Polling, unlike a driver callback, never stalls a stream and still ends after a device fault. Each
round costs one query for each busy stream, however many coroutines wait on it. The thread does
nothing else, since the driver may stall on deferred work.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
import os
from collections import deque
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakValueDictionary

from gpuiso._native.host.worker import Worker

if TYPE_CHECKING:
    from gpuiso._native.streams.events import Marker
    from gpuiso._native.streams.fence import Fence


class _Waiter(NamedTuple):
    sequence: int
    tie_break: int
    marker: Marker
    future: asyncio.Future[None]


class _Readiness(Protocol):
    def book(self) -> bool: ...
    def follows_unused_booking(self) -> bool: ...
    def has_news(self) -> bool: ...
    def withdraw(self) -> None: ...


_Outcomes = list[tuple["asyncio.Future[None]", "Exception | None"]]

# What wait_for, gather and the like may put between the end of ready() and its caller's launch.
_ITERATIONS_TO_LAUNCH = 6

_poller = Worker(background=True)
_tie_breaks = itertools.count()
_arrivals: deque[_Waiter] = deque()
_by_stream: dict[int, list[_Waiter]] = {}  # the poller's own; each a heap, the earliest first
_unready: deque[tuple[_Readiness, asyncio.Future[None]]] = deque()
# A tenant's coroutines wait in line, or each vacancy would wake them all.
_lines: WeakValueDictionary[tuple[int, object], asyncio.Lock] = WeakValueDictionary()


def _wake_finished() -> bool:
    """Returns whether no waiter is left."""
    for _ in range(len(_arrivals)):
        waiter = _arrivals.popleft()
        heapq.heappush(_by_stream.setdefault(waiter.marker.stream_id, []), waiter)
    by_loop: dict[asyncio.AbstractEventLoop, _Outcomes] = {}
    for stream_id, waiters in list(_by_stream.items()):
        while waiters:
            marker, future, failure = waiters[0].marker, waiters[0].future, None
            try:
                if not (future.done() or future.get_loop().is_closed() or marker.poll(flush=True)):
                    break
            except Exception as error:
                failure = error
            heapq.heappop(waiters)
            by_loop.setdefault(future.get_loop(), []).append((future, failure))
        if not waiters:
            del _by_stream[stream_id]
    _deliver(by_loop)
    return not _by_stream


def _wake_ready() -> bool:
    """Returns whether no waiter is left."""
    by_loop: dict[asyncio.AbstractEventLoop, _Outcomes] = {}
    for _ in range(len(_unready)):
        readiness, future = waiter = _unready.popleft()
        if future.get_loop().is_closed():
            readiness.withdraw()
        elif future.done() or readiness.has_news():
            by_loop.setdefault(future.get_loop(), []).append((future, None))
        else:
            _unready.append(waiter)
    _deliver(by_loop)
    return not _unready


def _deliver(by_loop: dict[asyncio.AbstractEventLoop, _Outcomes]) -> None:
    for loop, outcomes in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_settle, outcomes)


def _settle(outcomes: _Outcomes) -> None:
    for future, failure in outcomes:
        if future.done():
            continue
        if failure is None:
            future.set_result(None)
        else:
            future.set_exception(failure)


def _forget_the_parents_waiters() -> None:
    _poller.reset()
    _arrivals.clear()
    _by_stream.clear()
    _unready.clear()


os.register_at_fork(after_in_child=_forget_the_parents_waiters)


async def reached(marker: Marker | None, fence: Fence | None, cancels_before: int) -> None:
    """Ends when the GPU has reached the marker, and raises what a fence has to report."""
    if marker is not None and not marker.poll(flush=True):
        future = asyncio.get_running_loop().create_future()
        _arrivals.append(_Waiter(marker.sequence, next(_tie_breaks), marker, future))
        _poller.submit(_wake_finished)
        await future
    if fence is not None:
        fence.report(cancels_before)


async def ready(tenant_id: int, readiness: _Readiness) -> None:
    """Ends with no suspension between the booking and its caller, who then has it to itself."""
    loop = asyncio.get_running_loop()
    line = tenant_id, loop
    try:
        if not (line in _lines or readiness.follows_unused_booking()) and readiness.book():
            return
        async with _lines.setdefault(line, asyncio.Lock()):
            for _ in range(_ITERATIONS_TO_LAUNCH):
                if readiness.follows_unused_booking():
                    await asyncio.sleep(0)
            while not readiness.book():
                future = loop.create_future()
                _unready.append((readiness, future))
                _poller.submit(_wake_ready)
                await future
    finally:
        readiness.withdraw()
