"""A sandbox's submitted jobs, and their futures."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from gpuiso._internal import Lock, Worker
from gpuiso.errors import UnsupportedError

_Result = TypeVar("_Result")


class _Completion:
    """Whether a future is done. Ctrl-C within one of its own methods can leave it locked."""

    def __init__(self) -> None:
        self.done = False
        self._sleepers: list[SimpleQueue[None]] = []

    def announce(self, future: object) -> None:
        self.done = True
        for sleeper in self._sleepers:
            sleeper.put(None)

    def wait(self) -> None:
        sleeper: SimpleQueue[None] = SimpleQueue()
        self._sleepers.append(sleeper)
        if not self.done:
            sleeper.get()


class _Entry(NamedTuple):
    job: Callable[[], Any]
    future: Future[Any]
    completion: _Completion


class JobQueue:
    """Runs jobs in order on one thread, which also runs their futures' callbacks.

    A callback that waits for a later job would wait for its own thread, so it runs that job itself.
    """

    def __init__(self, turn: Lock) -> None:
        self._turn = turn
        self._thread = Worker()
        self._waiting: deque[_Entry] = deque()
        self._taken: _Completion | None = None  # of the last job to leave the queue
        self._in_callbacks = False  # Elsewhere on the thread, a finalizer may be mid-job.

    def __bool__(self) -> bool:
        return bool(self._unfinished())

    def submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        completion = _Completion()
        future: Future[_Result] = _JobFuture(lambda: self._make_way_for(completion))
        future.add_done_callback(completion.announce)
        try:
            self._waiting.append(_Entry(job, future, completion))
            self._thread.submit(self._work_off)
        except BaseException:
            future.cancel()
            raise
        return future

    def wait(self) -> None:
        """Waits for the jobs submitted so far."""
        if self._waiting or self._taken:
            for completion in self._unfinished():
                self._make_way_for(completion)
                completion.wait()

    def _make_way_for(self, completion: _Completion) -> None:
        """Sees to it that the calling thread can wait for a job, or raises."""
        if self._thread.is_this_thread():
            while self._in_callbacks and self._waiting and not completion.done:
                self._run_next()
        if completion.done:
            return
        if self._thread.is_this_thread() or self._turn.held_here():
            raise UnsupportedError(
                "a signal handler or finalizer cannot wait for a sandbox's job in the middle of "
                "another. Use submit(), and wait afterwards."
            )
        self._thread.submit(self._work_off)  # The interrupted call may be the job's submit().

    def _unfinished(self) -> list[_Completion]:
        waiting = [entry.completion for entry in self._waiting.copy()]
        return [each for each in (self._taken, *waiting) if each and not each.done]

    def _work_off(self) -> bool:
        while self._waiting:
            self._run_next()
        self._taken = None
        return True

    def _run_next(self) -> None:
        outer, self._in_callbacks = self._in_callbacks, False
        job, future, self._taken = self._waiting[0]  # Before it leaves, so that wait() sees it.
        del self._waiting[0]
        try:
            if future.set_running_or_notify_cancel():
                settle = _outcome_of(job, future)
                self._in_callbacks = True
                settle()
        finally:
            self._in_callbacks = outer


def _outcome_of(job: Callable[[], _Result], future: Future[_Result]) -> Callable[[], None]:
    """Runs the job, and returns the call that settles its future."""
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)


class _JobFuture(Future[_Result]):
    def __init__(self, before_waiting: Callable[[], None]) -> None:
        super().__init__()
        self._before_waiting = before_waiting

    def result(self, timeout: float | None = None) -> _Result:
        if timeout is None:
            self._before_waiting()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self._before_waiting()
        return super().exception(timeout)
