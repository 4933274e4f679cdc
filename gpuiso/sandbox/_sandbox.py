"""The Sandbox: one worker on this machine, and a queue of jobs for it."""

from __future__ import annotations

import os
from concurrent.futures import Future
from functools import partial
from typing import Any

from gpuiso._internal import driver_choice
from gpuiso.sandbox import _worker
from gpuiso.sandbox._jobs import PackedJob
from gpuiso.sandbox._messages import Setup, describe_main
from gpuiso.sandbox._outcomes import outcome
from gpuiso.sandbox._queue import JobQueue
from gpuiso.sandbox._runner import JobRunner
from gpuiso.sandbox._supervisor import Supervisor


class Sandbox(JobRunner):
    """A tenant in a worker process, for kernels that may fault or never end.

    `device` and `driver` are as for Runtime, and `tenant_options` as for Runtime.create_tenant.
    Jobs run one at a time, each on a fresh tenant. Any number of threads may use a sandbox.
    """

    _remote, _noun = False, "sandbox"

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
        setup = Setup(device, driver_choice(driver), tenant_options, describe_main())
        self._supervisor = Supervisor(setup)
        super().__init__(JobQueue(*self._supervisor.locks))
        self._open(self._supervisor.open)

    def __repr__(self) -> str:
        busy = self._supervisor.busy or self._queue
        state = "closed" if self._closed else "busy" if busy else "idle"
        return f"<Sandbox on device {self._supervisor.setup.device}: {state}>"

    def _run(self, packed: PackedJob) -> Any:
        self._queue.wait()
        return self._run_now(packed)

    def _submit(self, packed: PackedJob) -> Future[Any]:
        return self._queue.submit(partial(self._run_now, packed))

    def _run_now(self, packed: PackedJob) -> Any:
        return outcome(self._supervisor.run(packed.job, packed.code), packed)

    def _restart(self) -> None:
        self._supervisor.restart()

    def _close(self) -> None:
        self._supervisor.close()
