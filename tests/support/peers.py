"""Runs functions in a process where cuda-bindings, cuda.core and gpuiso share one driver.

Those peers bind to the first `libcuda.so.1` they find, for good, so they need a new process:

    def interop(n):                  # at a test module's top level
        from cuda.core import Device
        ...                          # Runtime() and Emulator.shared() use the same driver

    def test_interop():
        assert run_with_peers(interop, 3) == ...

The driver is the emulator, or with GPUISO_DRIVER=cuda the real one.
"""

import contextlib
import faulthandler
import multiprocessing.connection
import os
import subprocess
import sys
import traceback

from gpuiso.cli import _emulate
from gpuiso.testing import Emulator

ON_HARDWARE = os.environ.get("GPUISO_DRIVER") == "cuda"
# In a rehearsal of the hardware report, what is opened as NVIDIA's driver is the emulator.
ON_GPU = ON_HARDWARE and "GPUISO_REHEARSAL" not in os.environ
DRIVER = "cuda" if ON_HARDWARE else "emulator"
TIMEOUT = 120


def run_with_peers(function, *args, **settings):
    """Give `function(*args)` from a fresh process, or raise what it raised.

    Settings are the emulator's variables: `driver_version=12000`, `mps=1`.
    """
    with PeerProcess() as process:
        return process.run(function, *args, **settings)


class PeerProcess:
    """Imports test modules once, and forks for each call, so each gets a fresh driver cheaply.

    Importing those modules must not load the driver.
    """

    def __init__(self):
        self._cleanup = contextlib.ExitStack()
        variables = dict(os.environ)
        if not ON_HARDWARE:
            variables = self._cleanup.enter_context(_emulate.environment())
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        variables["OPENBLAS_NUM_THREADS"] = "1"  # No threads before a fork.
        self._connection, theirs = multiprocessing.connection.Pipe()
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-u", __file__, str(theirs.fileno())],
                env=variables,
                pass_fds=[theirs.fileno()],
            )

    def run(self, function, *args, **settings):
        self._connection.send(list(map(os.path.abspath, sys.path)))
        self._connection.send((function, args, settings))
        value, error, trace = self._connection.recv()
        if error is not None:
            raise error from RuntimeError(f"in the peers' process:\n{trace}")
        return value

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._cleanup:
            self._connection.close()
            self._server.wait()


def _call(function, args, settings):
    for name, value in settings.items():
        os.environ[f"GPUISO_EMULATOR_{name.upper()}"] = str(value)
    value = function(*args)
    if not ON_HARDWARE:
        assert Emulator.shared().undefined_behaviour() == []
    return value


def _answer(connection, request):
    faulthandler.enable()
    faulthandler.dump_traceback_later(TIMEOUT, exit=True)
    try:
        connection.send((_call(*request), None, None))
    except BaseException as error:
        trace = traceback.format_exc()
        # Many exceptions, pytest's and cuda.core's among them, do not survive pickling.
        portable = error if type(error) is AssertionError else AssertionError(repr(error))
        connection.send((None, portable, trace))
    os._exit(0)


def _serve(connection):
    with contextlib.suppress(EOFError):
        while True:
            sys.path[:] = connection.recv()
            request = connection.recv()
            if (child := os.fork()) == 0:
                _answer(connection, request)
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                connection.send((None, AssertionError(f"the process ended with {status}"), ""))


if __name__ == "__main__":
    _serve(multiprocessing.connection.Connection(int(sys.argv[1])))
