"""The SandboxPool: a Sandbox's calls, served by actors all over a cluster."""

from __future__ import annotations

import numbers
import os
import weakref
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray

from gpuiso._base.options import check_count
from gpuiso._internal import defer, driver_choice
from gpuiso.errors import UnsupportedError
from gpuiso.ray._actors import Actors
from gpuiso.ray._capacity import find_room
from gpuiso.sandbox._jobs import PackedJob
from gpuiso.sandbox._outcomes import outcome
from gpuiso.sandbox._queue import JobQueue, interrupted_call
from gpuiso.sandbox._runner import JobRunner


class SandboxPool(JobRunner):
    """`size` sandboxes on a Ray cluster, each with `num_gpus` of one GPU and its share of memory.

    It has a Sandbox's methods, futures and errors, and gives each job to an idle actor. `driver`
    and `tenant_options` are as for Sandbox. Call ray.init() first.
    """

    _remote, _noun = True, "pool"

    def __init__(
        self,
        size: int,
        *,
        num_gpus: float,
        driver: str | os.PathLike[str] | None = None,
        **tenant_options: Any,
    ) -> None:
        size = check_count(size, "size", least=1)
        if not isinstance(num_gpus, numbers.Real):
            raise TypeError(f"num_gpus must be a number, not {type(num_gpus).__name__}")
        if not 0.0001 <= (share := float(num_gpus)) <= 1:
            raise ValueError(
                f"num_gpus is each actor's share of one GPU, from 0.0001 to 1, not {num_gpus!r}"
            )
        if not ray.is_initialized():
            raise UnsupportedError("a SandboxPool needs a Ray cluster: call ray.init() first")
        choice: str | None = driver_choice(driver)
        if driver is None and choice == "auto":
            choice = None  # Each node's environment decides.
        placement = find_room(size, share)
        self._actors: Actors = Actors(size, share, placement, (choice, tenant_options))
        super().__init__(JobQueue(self._actors, width=size))
        weakref.finalize(self, defer, self._actors.close, 0).atexit = False
        self._open(self._actors.open)

    def __repr__(self) -> str:
        actors = self._actors
        state = "closed" if self._closed else "busy" if self._queue or actors.busy() else "idle"
        return (
            f"<SandboxPool with {len(actors)} of {actors.size} actors, "
            f"num_gpus={actors.num_gpus:g}: {state}>"
        )

    def _run(self, packed: PackedJob) -> Any:
        if self._actors.held_here():
            raise interrupted_call()
        self._queue.wait_for_turn()
        return self._run_now(packed)

    def _run_now(self, packed: PackedJob) -> Any:
        return outcome(self._actors.run(packed), packed)

    def _submit(self, packed: PackedJob) -> Future[Any]:
        return self._queue.submit(partial(self._run_now, packed))

    def _restart(self) -> None:
        self._actors.restart()

    def _close(self) -> None:
        self._actors.close()
