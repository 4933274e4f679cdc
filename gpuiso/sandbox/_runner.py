"""The calls that a Sandbox and a SandboxPool have in common."""

from __future__ import annotations

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, ClassVar, TypeVar, cast

from gpuiso.errors import ClosedError, UnsupportedError
from gpuiso.sandbox._code import current_code
from gpuiso.sandbox._jobs import PackedJob, pack_job
from gpuiso.sandbox._queue import JobQueue, refuse_in_background

_Result = TypeVar("_Result")
_Runner = TypeVar("_Runner", bound="JobRunner")


class JobRunner(ABC):
    _remote: ClassVar[bool]
    _noun: ClassVar[str]

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._pid = os.getpid()
        self._closed = False

    def run(
        self, /, fn: Callable[..., _Result], *args: Any, timeout: float | None = None, **kwargs: Any
    ) -> _Result:
        """Calls `fn(tenant, *args, **kwargs)` in a worker, and waits for its GPU work.

        Raises what `fn` raised; or DeviceFaultError, TimeoutError or WorkerCrashedError, after
        which the next job gets a new worker. `timeout` counts from when `fn` is called.
        """
        packed = pack_job(fn, (args, kwargs), timeout, remote=self._remote)
        self._check_open()
        refuse_in_background()
        return cast("_Result", self._run(packed))

    def submit(
        self, /, fn: Callable[..., _Result], *args: Any, timeout: float | None = None, **kwargs: Any
    ) -> Future[_Result]:
        """Queues a job behind those submitted before, and returns the Future of its run()."""
        packed = pack_job(fn, (args, kwargs), timeout, remote=self._remote)
        self._check_open()
        return self._submit(packed)

    def restart(self) -> None:
        """Gives later jobs a fresh worker. A job that is running raises WorkerCrashedError."""
        self._check_open()
        current_code(watch_files=True)  # The new worker will import the files as they are now.
        self._restart()

    def close(self) -> None:
        """Ends the workers now. Jobs that have not finished raise ClosedError."""
        if os.getpid() == self._pid:
            self._closed = True
            self._close()

    def __enter__(self: _Runner) -> _Runner:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """Unless the block raised, this first waits for the submitted jobs."""
        try:
            if kind is None and os.getpid() == self._pid:
                self._queue.wait()
        finally:
            self.close()

    def _open(self, start: Callable[[], Iterable[str]]) -> None:
        """For a constructor. `start` waits for the workers, and returns their warnings."""
        try:
            for message in start():
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        except BaseException:
            self.close()
            raise

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            kind = type(self).__name__
            raise UnsupportedError(f"a forked child cannot use its parent's {kind}; make another")
        if self._closed:
            raise ClosedError(f"the {self._noun} is closed")

    @abstractmethod
    def _run(self, packed: PackedJob) -> Any: ...

    @abstractmethod
    def _submit(self, packed: PackedJob) -> Future[Any]: ...

    @abstractmethod
    def _restart(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...
