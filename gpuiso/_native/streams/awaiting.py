"""Lets asyncio wait for the GPU: one thread polls for every waiter in the process.

Polling, unlike a driver callback, never stalls a stream and still ends after a device fault. Each
round costs one query for each busy stream, however many coroutines wait on it.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
import os
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gpuiso._native.streams.stream_state import Marker

_SHORTEST_NAP = 10e-6
_LONGEST_NAP = 1e-3
_IDLE_SECONDS = 1.0  # The thread ends after this long without a waiter.


class _Waiter(NamedTuple):
    sequence: int
    tie_break: int
    marker: Marker
    future: asyncio.Future[None]


class _Poller:
    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())  # guards the next two
        self._arrivals: list[_Waiter] = []
        self._running = False
        self._tie_breaks = itertools.count()

    def watch(self, marker: Marker, future: asyncio.Future[None]) -> None:
        with self._changed:
            if not self._running:
                threading.Thread(target=self._run, name="gpuiso-poller", daemon=True).start()
                self._running = True
            self._arrivals.append(_Waiter(marker.sequence, next(self._tie_breaks), marker, future))
            self._changed.notify()

    def _run(self) -> None:
        streams: dict[int, list[_Waiter]] = {}  # each a heap, the earliest marker first
        last_news = time.monotonic()
        while True:
            nap = min(max((time.monotonic() - last_news) / 16, _SHORTEST_NAP), _LONGEST_NAP)
            with self._changed:
                if not self._arrivals:
                    self._changed.wait(nap if streams else _IDLE_SECONDS)
                if not self._arrivals and not streams:
                    self._running = False
                    return
                if self._arrivals:
                    last_news = time.monotonic()
                self._file_arrivals(streams)
            if _wake_finished(streams):
                last_news = time.monotonic()

    def _file_arrivals(self, streams: dict[int, list[_Waiter]]) -> None:
        for waiter in self._arrivals:
            heapq.heappush(streams.setdefault(waiter.marker.stream_key, []), waiter)
        self._arrivals.clear()


_Outcomes = list[tuple["asyncio.Future[None]", "Exception | None"]]


def _wake_finished(streams: dict[int, list[_Waiter]]) -> bool:
    by_loop: dict[asyncio.AbstractEventLoop, _Outcomes] = {}
    for key, waiters in list(streams.items()):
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
            del streams[key]
    for loop, outcomes in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_settle, outcomes)
    return bool(by_loop)


def _settle(outcomes: _Outcomes) -> None:
    for future, failure in outcomes:
        if future.done():
            continue
        if failure is None:
            future.set_result(None)
        else:
            future.set_exception(failure)


_poller = _Poller()
os.register_at_fork(after_in_child=lambda: _Poller.__init__(_poller))


async def reached(marker: Marker | None) -> None:
    """Ends when the GPU has reached the marker."""
    if marker is not None and not marker.poll(flush=True):
        future = asyncio.get_running_loop().create_future()
        _poller.watch(marker, future)
        await future
