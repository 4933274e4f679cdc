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
from typing import TYPE_CHECKING, NamedTuple

from gpuiso._native.host.worker import Worker

if TYPE_CHECKING:
    from gpuiso._native.streams.events import Marker
    from gpuiso._native.streams.fence import Fence


class _Waiter(NamedTuple):
    sequence: int
    tie_break: int
    marker: Marker
    future: asyncio.Future[None]


_Outcomes = list[tuple["asyncio.Future[None]", "Exception | None"]]

_poller = Worker(background=True)
_tie_breaks = itertools.count()
_arrivals: deque[_Waiter] = deque()
_by_stream: dict[int, list[_Waiter]] = {}  # the poller's own; each a heap, the earliest first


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
    for loop, outcomes in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_settle, outcomes)
    return not _by_stream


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
