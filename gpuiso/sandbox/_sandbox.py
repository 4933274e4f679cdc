"""Runs jobs on a worker, one at a time, and replaces the worker when a job ends it."""

from __future__ import annotations

import os
import pickle
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar, cast

from gpuiso._base import log
from gpuiso._internal import Lock, driver_choice
from gpuiso.errors import ClosedError, UnsupportedError
from gpuiso.sandbox import _worker
from gpuiso.sandbox._messages import (
    Job,
    Kind,
    Setup,
    describe_main,
    not_portable,
    pack_job,
    unpack_error,
)
from gpuiso.sandbox._process import WorkerProcess, import_path
from gpuiso.sandbox._queue import JobQueue, refuse_in_background

_Result = TypeVar("_Result")

_SECONDS_TO_START = 120.0
# The driver runs without MPS where it finds no daemon.
_WITHOUT_MPS = {"CUDA_MPS_PIPE_DIRECTORY": "/nonexistent/gpuiso-sandbox"}


class Sandbox:
    """A tenant in a worker process, for kernels that may fault or never end.

    `device` and `driver` are as for Runtime, and `tenant_options` as for Runtime.create_tenant.
    Jobs run one at a time, each on a fresh tenant. Any number of threads may use a sandbox.
    """

    _process: WorkerProcess | None = None

    def __init__(
        self,
        *,
        device: int = 0,
        driver: str | os.PathLike[str] | None = None,
        **tenant_options: Any,
    ) -> None:
        if _worker.importing_main:
            raise RuntimeError(
                "the script makes a Sandbox while it is imported; put that code under "
                '`if __name__ == "__main__":`'
            )
        self._setup = Setup(device, driver_choice(driver), tenant_options, describe_main())
        self._environment = {**os.environ, **_WITHOUT_MPS}
        self._pid = os.getpid()
        self._closed = False
        self._turn = Lock("sandbox")  # held for the length of a job
        self._pid_lock = Lock("worker process")
        self._busy = False
        self._between_jobs = False  # whether the worker is known to be waiting for one
        self._known_path: list[str] = []
        self._queue = JobQueue(self._turn, self._pid_lock)
        try:
            messages = self._start()
            self._between_jobs = True
            for message in messages:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        except BaseException:
            self.close()
            raise

    def run(self, fn: Callable[..., _Result], *args: Any, timeout: float | None = None) -> _Result:
        """Calls the importable `fn(tenant, *args)` in the worker, and waits for its GPU work.

        Raises what `fn` raised; or DeviceFaultError, TimeoutError or WorkerCrashedError, after
        which the next job gets a new worker. `timeout` counts from when `fn` is called.
        """
        job = pack_job(fn, args, timeout)
        self._check_open()
        refuse_in_background()
        self._queue.wait()
        return cast("_Result", self._run(job))

    def submit(
        self, fn: Callable[..., _Result], *args: Any, timeout: float | None = None
    ) -> Future[_Result]:
        """Queues a job behind those submitted before, and returns the Future of its run()."""
        job = pack_job(fn, args, timeout)
        self._check_open()
        return self._queue.submit(partial(self._run, job))

    def close(self) -> None:
        """Ends the worker now. Jobs that have not finished raise ClosedError."""
        if os.getpid() != self._pid:
            return
        self._closed = True  # First, so that a job which this misses sees it, and cleans up.
        may_wait = self._turn.may_wait()
        if (self._busy or not may_wait) and (process := self._process):
            process.kill()
        if may_wait:
            with self._turn.held():
                self._retire(gently=True)

    def __enter__(self) -> Sandbox:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """Unless the block raised, this first waits for the submitted jobs."""
        try:
            if kind is None and os.getpid() == self._pid:
                self._queue.wait()
        finally:
            self.close()

    def __del__(self) -> None:
        if self._process is not None:
            self._process.abandon()

    def __repr__(self) -> str:
        state = "closed" if self._closed else "busy" if self._busy or self._queue else "idle"
        return f"<Sandbox on device {self._setup.device}: {state}>"

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            raise UnsupportedError("a forked child cannot use its parent's Sandbox; make another")
        if self._closed:
            raise ClosedError("the sandbox is closed") from None

    def _run(self, job: Job) -> Any:
        with self._turn.held():
            try:
                self._busy = True
                self._check_open()
                kind, content = self._exchange(job)
                if kind == "unfit":  # The trouble began between jobs, so this one is not to blame.
                    kind, content = self._exchange(job)
                if not self._between_jobs or self._closed:
                    self._retire()
            except BaseException:
                self._retire()
                self._check_open()
                raise
            finally:
                self._busy = False
        if kind != "returned":
            raise unpack_error(*content)
        try:
            return pickle.loads(content)
        except Exception as error:
            raise not_portable(f"the result of {job.name}", error) from error

    def _exchange(self, job: Job) -> tuple[Kind, Any]:
        fit, self._between_jobs = self._between_jobs, False
        if not fit or self._process is None:
            self._retire()
            self._start()
        process, doing = self._process, f"during job {job.name}"
        assert process is not None
        path = None
        if sys.path != self._known_path:
            path, self._known_path = import_path(), list(sys.path)
        process.send((path, *job))
        reply = process.receive(None if job.timeout is None else _SECONDS_TO_START, doing)
        if reply is None:
            raise TimeoutError(f"importing job {job.name} took over {_SECONDS_TO_START:g} seconds")
        if reply[0] == "started" and (reply := process.receive(job.timeout, doing)) is None:
            raise TimeoutError(
                f"job {job.name} missed its deadline of {job.timeout:g} seconds, so its worker "
                "was killed"
            )
        self._between_jobs = reply[0] in ("returned", "raised")
        return reply

    def _start(self) -> list[str]:
        """Returns the worker's warnings."""
        process = self._process = WorkerProcess(self._environment, self._pid_lock)
        self._check_open()
        process.start()
        process.send(self._setup)
        reply = process.receive(_SECONDS_TO_START, "while starting")
        if reply is None:
            raise TimeoutError(f"the sandbox's worker took over {_SECONDS_TO_START:g} s to start")
        if reply[0] == "unfit":
            raise unpack_error(*reply[1])
        log.info("started a sandbox worker on device %s", self._setup.device)
        return list(reply[1])

    def _retire(self, *, gently: bool = False) -> None:
        self._between_jobs = False
        if self._process is not None:
            self._process.stop(gently=gently)
            self._process = None  # Only now, so that an interrupted call is made up for.
            log.info("stopped a sandbox worker on device %s", self._setup.device)
