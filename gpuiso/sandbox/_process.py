"""The parent's hold on one worker process."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Pipe
from typing import Any

from gpuiso._internal import Lock, Worker, defer
from gpuiso.errors import WorkerCrashedError
from gpuiso.sandbox._code import import_path
from gpuiso.sandbox._messages import Kind
from gpuiso.sandbox._outcomes import pack_error

_BOOTSTRAP = """\
import sys
descriptor, parent, *sys.path[:] = sys.argv[1:]
from gpuiso.sandbox._worker import main
main(int(descriptor), int(parent))
"""
_SECONDS_TO_EXIT = 2.0
_LONGEST_POLL = 3600.0


class WorkerProcess:
    """One thread at a time may talk to it. Any may kill it.

    It is started with subprocess: multiprocessing cannot give a child an environment of its own,
    and imports the parent's script, which may open the driver, before it could be changed.
    """

    def __init__(self, environment: dict[str, str], pid_lock: Lock, remote: bool) -> None:
        self._stdin = subprocess.PIPE if remote else subprocess.DEVNULL
        self._parent = os.getpid()
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._failure: Exception | None = None
        self._undelivered = self.killed = False
        self._lock = pid_lock  # keeps the pid from being reaped while it is signalled
        self._thread = Worker(background=True)
        self._connection, self._theirs = Pipe()
        self._readable = select.poll()
        self._readable.register(self._connection, select.POLLIN)

    def start(self) -> None:
        """Does not wait: receive() says if it failed."""
        self._thread.submit(self._spawn_and_reap)

    def _spawn_and_reap(self) -> bool:
        """Linux kills the worker when the thread that started it ends, so this one stays."""
        with self._theirs:
            try:
                descriptor = self._theirs.fileno()
                arguments = [str(descriptor), str(self._parent), *import_path()]
                process = self._process = subprocess.Popen(
                    [sys.executable, "-c", _BOOTSTRAP, *arguments],
                    env=self._environment,
                    stdin=self._stdin,
                    pass_fds=[descriptor],
                    start_new_session=True,  # Ctrl-C is the parent's to answer.
                )
            except Exception as error:
                self._failure = error
                return True
        if not self.killed:
            with contextlib.suppress(ChildProcessError):  # The program ignores SIGCHLD.
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        self.kill()  # A process that a job started would keep the connection open.
        with self._lock.held():
            process.communicate()  # It closes the pipe, if there is one, and waits.
        return True

    def send(self, message: object) -> None:
        try:
            self._connection.send_bytes(pickle.dumps(message))
        except ConnectionError:  # receive() will say why.
            self._undelivered = True

    def receive(self, timeout: float | None, doing: str) -> tuple[Kind, Any] | None:
        """Returns the worker's next message, or None if `timeout` seconds pass first."""
        if timeout is not None:
            deadline = time.monotonic() + timeout
            while not self._readable.poll(math.ceil(1000 * min(timeout, _LONGEST_POLL))):
                if (timeout := deadline - time.monotonic()) <= 0:
                    return None
        try:
            kind, content = pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError) as error:
            if type(error) is not EOFError and not self._thread.wait(_SECONDS_TO_EXIT):
                raise
            # A reset means that it died with our message unread.
            if self._undelivered or isinstance(error, ConnectionResetError):
                return "unfit", pack_error(self._crash(doing))
            raise self._crash(doing) from None
        return kind, content

    def _crash(self, doing: str) -> WorkerCrashedError:
        self.stop(gently=True)
        if self._failure:
            raise self._failure from None
        assert self._process is not None
        status = self._process.returncode
        if status >= 0:
            return WorkerCrashedError(f"the sandbox's worker exited with status {status} {doing}")
        number = next((known for known in signal.Signals if known == -status), -status)
        name = getattr(number, "name", f"signal {number}")
        return WorkerCrashedError(f"the sandbox's worker was killed by {name} {doing}", number)

    def kill(self) -> bool:
        """Kills it and whatever it started. A forked child leaves its parent's worker alone."""
        if os.getpid() == self._parent:
            self.killed = True  # For one that has yet to be spawned.
            guard = self._lock.if_free if self._lock.held_here() else self._lock.held
            with guard(), contextlib.suppress(ProcessLookupError):
                if self._process is not None and self._process.returncode is None:
                    os.killpg(self._process.pid, signal.SIGKILL)
        return True

    def stop(self, *, gently: bool = False) -> None:
        """Ends it and waits. `gently` gives it a moment to exit by itself."""
        self._connection.close()
        try:
            if gently:
                self._thread.wait(_SECONDS_TO_EXIT)
        finally:
            self.kill()
        self._thread.wait()

    def abandon(self) -> None:
        """For a finalizer, which may neither wait nor lock."""
        self._connection.close()
        defer(self.kill, _SECONDS_TO_EXIT)  # A job's thread may keep it from exiting.
