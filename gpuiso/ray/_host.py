"""The actor behind a SandboxPool, which keeps one sandbox's worker on its node."""

from __future__ import annotations

import pickle
import warnings

from gpuiso._internal import driver_choice
from gpuiso.ray._share import within_share
from gpuiso.sandbox._code import Code
from gpuiso.sandbox._messages import Job, Reply, Setup
from gpuiso.sandbox._outcomes import pack_error
from gpuiso.sandbox._supervisor import Supervisor


class SandboxHost:
    """Its methods return their errors, so that whatever Ray raises means that the actor is lost."""

    _supervisor: Supervisor
    _code: Code

    def open(self, arguments: bytes) -> Reply:
        """`arguments` is a pickle of the driver's name, or None, and the tenant's options."""
        try:
            driver, options = pickle.loads(arguments)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The worker meets the same ones.
                device, options = within_share(driver, options)
            setup = Setup(device, driver_choice(driver), options, {}, remote=True)
            self._supervisor = Supervisor(setup)
            return "ready", self._supervisor.open()
        except Exception as error:
            return "unfit", pack_error(error)

    def ping(self) -> bytes:
        return b""

    def run(self, message: bytes) -> bytes:
        """Ray passes bytes as they are, which is quicker than its own pickling."""
        code, *fields = pickle.loads(message)
        self._code = code or self._code
        try:
            return pickle.dumps(self._supervisor.run(Job(*fields), self._code))
        except Exception as error:
            return pickle.dumps(("raised", pack_error(error)))
