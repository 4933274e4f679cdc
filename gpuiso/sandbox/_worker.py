"""The worker's side: runs each job on a fresh tenant."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import io
import linecache
import os
import pickle
import signal
import sys
import time
import warnings
from multiprocessing import spawn
from multiprocessing.connection import Connection
from typing import Any

from gpuiso._internal import state_of
from gpuiso.errors import ClosedError, DeviceFaultError, UnsupportedError
from gpuiso.runtime import Runtime
from gpuiso.sandbox._code import Code, current_code, was_edited
from gpuiso.sandbox._jobs import Codec, not_importable, not_portable
from gpuiso.sandbox._messages import Job, Kind, Setup
from gpuiso.sandbox._outcomes import pack_error
from gpuiso.tenant import Tenant

_PR_SET_PDEATHSIG = 1

importing_main = False


class _Unpickler(pickle.Unpickler):
    """Imports the parent's script only once a job names something in it."""

    def __init__(self, job: Job, main: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(job.call))
        self._main, self._by_value = main, job.sources is not None

    def find_class(self, module: str, name: str) -> Any:
        global importing_main
        if module == "__main__" and self._by_value:  # The script's may be another of that name.
            raise pickle.UnpicklingError(f"{name} can be sent only by its name in __main__")
        if module == "__main__" and self._main:
            importing_main = True
            try:
                spawn.prepare(self._main)
            finally:
                importing_main = False
            self._main.clear()
        return super().find_class(module, name)


class _Worker:
    def __init__(self, connection: Connection, setup: Setup) -> None:
        self._connection = connection
        self._setup = setup
        self._callers: Code | None = None  # as of its last job
        self._own = current_code()
        self._compared: object = None  # what was loaded when those two last agreed
        self._codec, self._start = Codec(), 0  # of the job that is running

    def serve(self) -> None:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                self._runtime = Runtime(self._setup.device, driver=self._setup.driver)
            if self._runtime.info.mps:
                raise UnsupportedError(
                    "the sandbox's worker could not bypass MPS, where a fault would reach every "
                    "client of the GPU"
                )
            tenant = self._new_tenant()
        except Exception as error:
            return self._send("unfit", pack_error(error))
        self._send("ready", [str(warning.message) for warning in caught])
        while True:
            code, *fields = pickle.loads(self._connection.recv_bytes())
            job = Job(*fields)
            if self._is_outdated(job, code):
                return self._send("outdated", None)
            if code is not None:
                self._catch_up(code)
            kind, content = self._run(tenant, job)
            self._send(kind, content)
            try:
                tenant = self._new_tenant()  # Now, while no job is waiting for it.
            except Exception as error:
                self._connection.recv_bytes()
                return self._send("unfit", pack_error(error))

    def _is_outdated(self, job: Job, code: Code | None) -> bool:
        if self._callers is None:  # It has run no job.
            return False
        replaced = code is not None and code.outdates(self._callers, self._own)
        return replaced or (job.watch_files and was_edited())

    def _catch_up(self, code: Code) -> None:
        if self._setup.remote:  # The node's own packages come first.
            sys.path += [entry for entry in code.path if entry not in sys.path]
        elif self._callers is None or code.path != self._callers.path:
            sys.path[:] = code.path
        self._callers, self._compared = code, None
        importlib.invalidate_caches()

    def _note_imports(self) -> None:
        """Raises if a module here is another than the caller's of that name."""
        # Another machine's clock may stamp a node's files, so there only digests count.
        since = None if self._setup.remote else self._start
        self._own = current_code(imported_since=since)
        if (
            self._callers is not None
            and (loaded := (self._own, len(sys.modules))) != self._compared
        ):
            self._callers.require_same(self._own, self._setup.remote)
            self._compared = loaded

    def _new_tenant(self) -> Tenant:
        return self._runtime.create_tenant(**{"name": "sandbox", **self._setup.tenant_options})

    def _send(self, kind: Kind, content: object) -> None:
        self._connection.send_bytes(pickle.dumps((kind, content)))

    def _run(self, tenant: Tenant, job: Job) -> tuple[Kind, object]:
        outcome: tuple[Kind, object]
        self._codec, self._start = Codec(), time.time_ns()
        try:
            outcome = "returned", self._call(tenant, job)
        except Exception as error:
            outcome = "raised", pack_error(error, self._codec)
        driver = state_of(tenant).context.device.driver
        try:
            tenant.close()
            driver.check_usable()  # So that a fault is charged to this job.
            self._note_imports()  # The job may have imported more as it ran.
        except Exception as error:
            if isinstance(error, DeviceFaultError):
                error = DeviceFaultError(
                    f"job {job.name} faulted the device with {driver.describe(error.code)}. The "
                    "sandbox has contained it, and its next job gets a new worker.",
                    error.code,
                    error.name,
                )
            return "faulted", pack_error(error)
        return outcome

    def _call(self, tenant: Tenant, job: Job) -> bytes:
        for filename, lines in (job.sources or {}).items():
            linecache.cache[filename] = 0, None, lines, filename  # for tracebacks, and for Triton
        unpickler = _Unpickler(job, self._setup.main)
        try:
            function = unpickler.load()
        except Exception as error:
            raise not_importable(job.name, error) from error
        try:
            args, kwargs = unpickler.load()
        except Exception as error:
            raise not_portable(f"the arguments of {job.name}", error) from error
        if job.sources is not None:
            self._codec = Codec(unpickler.load())
        self._note_imports()
        if job.timeout is not None:
            self._send("started", None)
        try:
            result = function(tenant, *args, **kwargs)
        finally:
            _finish_work(tenant)
        try:
            return self._codec.dumps(result)
        except Exception as error:
            raise not_portable(f"the result of {job.name}", error) from error


def _finish_work(tenant: Tenant) -> None:
    """Comes before anything is pickled: a result or an exception may hold a pinned array."""
    for output in (sys.stdout, sys.stderr):  # A kill during the wait must not lose it.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            output.flush()
    try:
        tenant.synchronize()
    except (ClosedError, UnsupportedError):  # The job began to close it, or left a capture open.
        tenant.close()
        state_of(tenant).raise_unreported_fault()


def _end_the_group_with_the_parent() -> None:
    """Ray kills an actor outright, so that cannot kill the processes that jobs have started.

    Standard input is a pipe from the parent, which ends when the parent does.
    """
    os.posix_spawnp("sh", ["sh", "-c", "read line; kill -KILL 0"], os.environ)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


def main(descriptor: int, parent: int) -> None:
    # The kernel sends it, so it arrives even if a job never gives up the GIL.
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)):
        raise OSError(ctypes.get_errno(), "cannot tie the worker's life to its parent's")
    if os.getppid() != parent:
        return
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        setup = pickle.loads(connection.recv_bytes())
        if setup.remote:
            _end_the_group_with_the_parent()
        _Worker(connection, setup).serve()
