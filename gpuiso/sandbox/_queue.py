"""A sandbox's submitted jobs, and their futures."""

from __future__ import annotations

import concurrent.futures
import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar

from gpuiso._base import log
from gpuiso._internal import Worker, in_background
from gpuiso.errors import UnsupportedError

_Result = TypeVar("_Result")

_SECONDS_BETWEEN_LOOKS = 0.005
_callbacks = threading.local()  # `queue` is the one whose callbacks this thread is running


class _Completion(threading.Condition):
    """A future's lock, and whether it is done. Ctrl-C can leave a plain Condition locked."""

    # No Python frame lies between these and the lock.
    __exit__ = property(attrgetter("_lock.__exit__"))
    held_here = property(attrgetter("_lock._is_owned"))

    def __init__(self) -> None:
        super().__init__()
        self.started = self.done = False
        self._sleepers: list[SimpleQueue[None]] = []

    def __enter__(self) -> bool:
        try:
            return self.acquire()
        except BaseException:
            if self.held_here():
                self.release()
            raise

    def announce(self, future: object) -> None:
        self.done = True
        for sleeper in self._sleepers.copy():
            sleeper.put(None)

    def sleep(self, timeout: float | None) -> None:
        sleeper: SimpleQueue[None] = SimpleQueue()
        self._sleepers.append(sleeper)
        if not self.done:
            with contextlib.suppress(Empty):
                sleeper.get(timeout=timeout)
        self._sleepers.remove(sleeper)


class _Entry(NamedTuple):
    job: Callable[[], Any]
    future: Future[Any]
    completion: _Completion


def refuse_in_background() -> None:
    if in_background():
        raise UnsupportedError(
            "a finalizer cannot wait for a sandbox's job on gpuiso's own thread, which serves "
            "every tenant. Use submit()."
        )


def interrupted_call() -> UnsupportedError:
    return UnsupportedError(
        "a signal handler or finalizer cannot wait for a sandbox's job in the middle of another "
        "call. Use submit(), and wait afterwards."
    )


class Holdable(Protocol):
    def held_here(self) -> bool: ...


class JobQueue:
    """Starts jobs in order, `width` at a time, on threads that also run their futures' callbacks.

    A callback that waits keeps its thread from the later jobs, so it runs them itself.
    """

    def __init__(self, *locks: Holdable, width: int = 1) -> None:
        self._locks = locks  # that a job needs
        self._threads = [Worker() for _ in range(width)]
        self._resting = dict.fromkeys(self._threads)
        self._waiting: deque[_Entry] = deque()
        self._unsettled: dict[_Completion, None] = {}  # until their callbacks have run

    def __bool__(self) -> bool:
        return any(not completion.done for completion in self._unsettled.copy())

    def submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        completion = _Completion()
        future: Future[_Result] = _JobFuture(completion, self._wait_for)
        try:
            self._waiting.append(_Entry(job, future, completion))
            self._unsettled[completion] = None
            if completion.done:  # Its thread was quicker.
                self._unsettled.pop(completion, None)
            self._wake_a_thread()
        except BaseException:
            future.cancel()
            self._unsettled.pop(completion, None)
            raise
        return future

    def wait(self) -> None:
        """Waits for the jobs submitted so far."""
        for completion in self._unsettled.copy():
            self._wait_for(completion)

    def wait_for_turn(self) -> None:
        """Waits until the jobs submitted so far have started."""
        if self._waiting:
            self.submit(bool).result()

    def _wake_a_thread(self) -> None:
        """A busy one looks at the queue again before it rests."""
        if self._waiting and (resting := self._resting.copy()):
            thread = resting.popitem()[0]
            thread.submit(partial(self._work_off, thread))

    def _wait_for(self, completion: _Completion) -> None:
        if completion.done:
            return
        own: JobQueue | None = getattr(_callbacks, "queue", None)
        refuse_in_background()
        if sys.is_finalizing():
            raise UnsupportedError("a sandbox's job cannot finish, since Python is exiting")
        # No other job can hold up the running one, so waiting for each in turn scans no queue.
        jobs = [completion] if completion.started else [completion, *self._unsettled.copy()]
        locks: list[Holdable] = [*self._locks, *jobs]
        mid_job = own is not self and any(thread.is_this_thread() for thread in self._threads)
        if mid_job or any(lock.held_here() for lock in locks):
            raise interrupted_call()
        self._wake_a_thread()  # The interrupted call may be the job's submit().
        while not completion.done:
            if own is not None and own._waiting:
                own._run_next()
            else:
                completion.sleep(None if own is None else _SECONDS_BETWEEN_LOOKS)

    def _work_off(self, thread: Worker) -> bool:
        while self._waiting:
            del self._resting[thread]
            try:
                self._run_next()
            finally:
                self._resting[thread] = None
        return True

    def _run_next(self) -> None:
        try:
            job, future, completion = self._waiting.popleft()
        except IndexError:  # Another thread took it.
            return
        completion.started = True
        outer, _callbacks.queue = getattr(_callbacks, "queue", None), None
        self._wake_a_thread()  # Two quick submissions may have woken the same one.
        try:
            if future.set_running_or_notify_cancel():
                settle = _outcome_of(job, future)
                _callbacks.queue = self
                settle()
        except BaseException:  # Future itself logs the rest, but not SystemExit.
            log.exception("a callback of a sandbox's job failed")
        finally:
            _callbacks.queue = outer
            self._unsettled.pop(completion, None)


def _outcome_of(job: Callable[[], _Result], future: Future[_Result]) -> Callable[[], None]:
    """Runs the job, and returns the call that settles its future."""
    try:
        return partial(future.set_result, job())
    except BaseException as error:
        return partial(future.set_exception, error)


class _JobFuture(Future[_Result]):
    """It never calls Condition.wait, which is no safer from Ctrl-C than entering one."""

    def __init__(self, completion: _Completion, wait_for: Callable[[_Completion], None]) -> None:
        super().__init__()
        self._condition = self._completion = completion
        self._wait_for = wait_for
        self.add_done_callback(completion.announce)

    def result(self, timeout: float | None = None) -> _Result:
        self._wait(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception()

    def _wait(self, timeout: float | None) -> None:
        if self.done():
            return
        if timeout is None:
            self._wait_for(self._completion)
        else:
            self._completion.sleep(max(timeout, 0))
            if not self.done():
                raise concurrent.futures.TimeoutError
