"""Gives a worker its jobs, one at a time, and replaces the worker when a job ends it."""

from __future__ import annotations

import os
import signal

from gpuiso._base import log
from gpuiso._internal import Lock
from gpuiso.errors import ClosedError, WorkerCrashedError
from gpuiso.sandbox._code import Code
from gpuiso.sandbox._messages import Job, Reply, Setup
from gpuiso.sandbox._outcomes import unpack_error
from gpuiso.sandbox._process import WorkerProcess

SECONDS_TO_START = 120.0
# The driver runs without MPS where it finds no daemon.
_WITHOUT_MPS = {"CUDA_MPS_PIPE_DIRECTORY": "/nonexistent/gpuiso-sandbox"}


def restarted(job: Job) -> WorkerCrashedError:
    return WorkerCrashedError(f"restart() killed the worker during job {job.name}", signal.SIGKILL)


class Supervisor:
    """Any thread may call it."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.closed = self.busy = False
        self._environment = {**os.environ, **_WITHOUT_MPS}
        self._process: WorkerProcess | None = None
        self._turn = Lock("sandbox")  # held for the length of a job
        self._pid_lock = Lock("worker process")
        self.locks = self._turn, self._pid_lock
        self._between_jobs = False  # whether the worker is known to be waiting for one
        self._known_code: Code | None = None  # to the worker
        self._restarted: WorkerProcess | None = None  # the last that restart() killed

    def open(self) -> list[str]:
        """Starts a worker, and returns its warnings."""
        messages = self._start()
        self._between_jobs = True
        return messages

    def run(self, job: Job, code: Code) -> Reply:
        with self._turn.held():
            try:
                self.busy = True
                self._check_open()
                reply, tries = self._exchange(job, code), 1
                # The trouble began between jobs, so this one is not to blame.
                while reply[0] in ("unfit", "outdated") and (tries == 1 or self._was_restarted()):
                    reply, tries = self._exchange(job, code), tries + 1
                if not self._between_jobs or self.closed:
                    self._retire()
            except BaseException as error:
                by_restart = self._was_restarted()
                self._retire()
                self._check_open()
                if isinstance(error, WorkerCrashedError) and by_restart:
                    raise restarted(job) from None
                raise
            finally:
                self.busy = False
        return reply

    def restart(self) -> None:
        """Where a job is running, or this thread may not wait, the next job starts the worker."""
        if self._turn.may_wait():
            with self._turn.if_free() as free:
                if free:
                    return self._replace()
        if process := self._process:
            self._restarted = process
            process.kill()

    def _was_restarted(self) -> bool:
        return self._process is not None and self._process is self._restarted

    def _replace(self) -> None:
        try:
            self.busy = True
            self._retire(gently=True)
            self.open()
        except BaseException:
            self._retire()
            self._check_open()
            raise
        finally:
            self.busy = False

    def close(self) -> None:
        self.closed = True  # First, so that a job which this misses sees it, and cleans up.
        may_wait = self._turn.may_wait()
        if (self.busy or not may_wait) and (process := self._process):
            process.kill()
        if may_wait:
            with self._turn.held():
                self._retire(gently=True)

    def __del__(self) -> None:
        if self._process is not None:
            self._process.abandon()

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("the sandbox is closed") from None

    def _exchange(self, job: Job, code: Code) -> Reply:
        fit, self._between_jobs = self._between_jobs, False
        if not fit or self._process is None or self._process.killed:
            self._retire()
            self._start()
        process, doing = self._process, f"during job {job.name}"
        assert process is not None
        news, self._known_code = None if code is self._known_code else code, code
        process.send((news, *job))
        reply = process.receive(None if job.timeout is None else SECONDS_TO_START, doing)
        if reply is None:
            raise TimeoutError(f"importing job {job.name} took over {SECONDS_TO_START:g} seconds")
        if reply[0] == "started" and (reply := process.receive(job.timeout, doing)) is None:
            raise TimeoutError(
                f"job {job.name} missed its deadline of {job.timeout:g} seconds, so its worker "
                "was killed"
            )
        self._between_jobs = reply[0] in ("returned", "raised")
        return reply

    def _start(self) -> list[str]:
        while True:
            try:
                return self._start_once()
            except WorkerCrashedError:
                if not self._was_restarted():
                    raise
                self._retire()

    def _start_once(self) -> list[str]:
        self._known_code = None
        process = self._process = WorkerProcess(
            self._environment, self._pid_lock, self.setup.remote
        )
        self._check_open()
        process.start()
        process.send(self.setup)
        reply = process.receive(SECONDS_TO_START, "while starting")
        if reply is None:
            raise TimeoutError(f"the sandbox's worker took over {SECONDS_TO_START:g} s to start")
        if reply[0] == "unfit":
            raise unpack_error(reply[1])
        log.info("started a sandbox worker on device %s", self.setup.device)
        return list(reply[1])

    def _retire(self, *, gently: bool = False) -> None:
        self._between_jobs = False
        if self._process is not None:
            self._process.stop(gently=gently)
            self._process = None  # Only now, so that an interrupted call is made up for.
            log.info("stopped a sandbox worker on device %s", self.setup.device)
