"""A pool's actors: lends each to one job at a time, and replaces those that are lost.

Ray neither restarts them nor retries their calls, so no job can run twice.
"""

from __future__ import annotations

import atexit
import os
import pickle
import threading
import time
from typing import Any

import ray
from ray.exceptions import RayError

from gpuiso._base import log
from gpuiso._internal import Worker
from gpuiso.errors import ClosedError, UnsupportedError, WorkerCrashedError
from gpuiso.ray._capacity import gpu_count
from gpuiso.ray._host import SandboxHost
from gpuiso.ray._lending import Lender, Loan
from gpuiso.sandbox._code import Code
from gpuiso.sandbox._jobs import PackedJob
from gpuiso.sandbox._messages import Reply
from gpuiso.sandbox._outcomes import unpack_error
from gpuiso.sandbox._supervisor import SECONDS_TO_START, restarted

# Ray cannot say whether a dead actor had begun a call. So one that has been silent for longer than
# this must answer before it is given a job, and its death while idle then fails none.
_SECONDS_OF_TRUST = 0.002
_SECONDS_OF_NEGLECT = 1.0
_MOST_SECONDS_BETWEEN_TRIES = 30
_SECONDS_TO_LEAVE_RAY = 2.0
_RAY_HAS_GONE = "the pool is closed, since Ray was shut down"


def _connection() -> object:
    """Differs in a fork, and after ray.shutdown(), when a call would start another cluster."""
    return ray.is_initialized() and (
        os.getpid(),
        (context := ray.get_runtime_context()).get_job_id(),
        context.get_node_id(),
    )


class Actor:
    def __init__(self, handle: Any, opening: Any, generation: int) -> None:
        self.handle, self.opening, self.generation = handle, opening, generation
        self.known_code: Code | None = None
        self.heard_at = 0.0


def _choose(idle: list[Actor]) -> Actor:
    """The last to finish needs no ping. But the first gets a job at times, in case it has died."""
    return idle[0] if time.monotonic() - idle[0].heard_at > _SECONDS_OF_NEGLECT else idle[-1]


class Actors:
    """Any thread may call it. It shares only sets and lists, one operation at a time."""

    def __init__(
        self, size: int, num_gpus: float, placement: object, arguments: tuple[Any, ...]
    ) -> None:
        """`arguments` are for SandboxHost.open."""
        self.size, self.num_gpus = size, num_gpus
        self.closed = False
        self._warnings: dict[str, None] = {}
        self._arguments = pickle.dumps(arguments)  # It raises now, and not once an actor exists.
        self._class: Any = ray.remote(
            num_gpus=num_gpus,
            num_cpus=0,
            scheduling_strategy=placement,
            max_restarts=0,
            max_task_retries=0,
            enable_task_events=False,  # They would only say "run" and "ping", and slow both.
        )(SandboxHost)
        self._connected_to = _connection()
        self._callers: set[int] = set()  # the threads that are in run()
        self._generation = 0  # restart() begins a new one
        self._starting: set[Actor] = set()
        self._open: set[Actor] = set()
        self._failure: Exception | None = None  # of the last actor to start, if it failed
        self._next_try = self._pause = 0.0
        self._keeper = Worker(longest_nap=0.1)
        self._lender: Lender[Actor] = Lender(_choose)
        self._last_loss = 0.0

    def __len__(self) -> int:
        return len(self._open)

    def open(self) -> list[str]:
        """Waits for them all, and returns their workers' warnings."""
        atexit.register(self.close)  # It runs before Ray's own.
        self._keeper.submit(self._keep_up)
        deadline = time.monotonic() + SECONDS_TO_START
        while len(self._open) < self.size:
            self._check_open()
            if self._failure is not None:
                raise self._failure
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"Ray started only {len(self._open)} of the pool's {self.size} actors in "
                    f"{SECONDS_TO_START:g} seconds. Each needs num_gpus={self.num_gpus:g} free on "
                    "a single GPU."
                )
            time.sleep(0.01)
        return list(self._warnings)

    def busy(self) -> bool:
        return bool(self._callers)

    def held_here(self) -> bool:
        """Whether this thread was interrupted in run(), and so may have what a job needs."""
        return threading.get_ident() in self._callers

    def run(self, packed: PackedJob) -> Reply:
        loan: Loan[Actor] = Loan()
        try:
            self._callers.add(threading.get_ident())
            while not self._answers(actor := self._lender.take(loan, self._check_hope)):
                pass
            reply = self._run_on(actor, packed)
            self._lender.put(actor, loan)
        except BaseException:
            if loan.actor is not None:  # After Ctrl-C too, so the job ends as a Sandbox's does.
                self._discard(loan.actor)
            raise
        finally:
            self._lender.leave(loan)
            self._callers.discard(threading.get_ident())
        return reply

    def restart(self) -> None:
        self._generation += 1
        for actor in self._open | self._starting:
            self._discard(actor)

    def close(self) -> bool:
        self.closed = True  # First, so that the keeper ends any actor that this misses.
        self.restart()
        # Ray ends the process if it shuts down, as it may next, with a thread inside it.
        deadline = time.monotonic() + _SECONDS_TO_LEAVE_RAY
        self._keeper.wait(_SECONDS_TO_LEAVE_RAY)
        while self._callers and not self.held_here() and time.monotonic() < deadline:
            self._lender.ring()
            time.sleep(0.001)
        atexit.unregister(self.close)
        return True

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("the pool is closed") from None
        if _connection() != self._connected_to:
            raise ClosedError(_RAY_HAS_GONE) from None

    def _run_on(self, actor: Actor, packed: PackedJob) -> Reply:
        job, code = packed.job, packed.code
        news, actor.known_code = None if code is actor.known_code else code, code
        try:
            reply: Reply = pickle.loads(self._call(actor, "run", pickle.dumps((news, *job))))
        except RayError as error:
            self._check_open()
            if actor.generation != self._generation:
                raise restarted(job) from None
            raise WorkerCrashedError(
                f"the pool's actor, or its node, was lost during job {job.name}, which is not "
                "run again"
            ) from error
        return reply

    def _answers(self, actor: Actor) -> bool:
        if actor in self._open and time.monotonic() - actor.heard_at > _SECONDS_OF_TRUST:
            try:
                self._call(actor, "ping")
            except RayError:
                self._discard(actor)
        return actor in self._open

    def _call(self, actor: Actor, method: str, *args: bytes) -> Any:
        self._check_open()
        try:
            answer = ray.get(getattr(actor.handle, method).remote(*args))
        except SystemExit:
            # That is how Ray ends a wait as it shuts down, unless it came from a signal handler.
            if threading.current_thread() is threading.main_thread():
                raise
            raise ClosedError(_RAY_HAS_GONE) from None
        actor.heard_at = time.monotonic()
        return answer

    def _check_hope(self) -> None:
        """For a job that waits for an actor."""
        self._check_open()
        if self._open:
            return
        if not gpu_count():
            raise UnsupportedError(
                "the pool has lost all its actors, and the cluster has no GPU left for a new one. "
                "It will take jobs again once a node with a GPU joins."
            )
        if time.monotonic() - self._last_loss > SECONDS_TO_START:
            raise UnsupportedError(
                f"the pool has had no actor for {SECONDS_TO_START:g} seconds: "
                f"{self._failure or 'other actors or tasks hold the GPUs that are left'}"
            )

    def _discard(self, actor: Actor) -> None:
        if actor in self._open:
            self._last_loss = time.monotonic()
        self._open.discard(actor)
        self._starting.discard(actor)
        if _connection() == self._connected_to:
            ray.kill(actor.handle)  # Its worker dies with it.
            if not self.closed:
                self._keeper.submit(self._keep_up)

    def _keep_up(self) -> bool:
        """The keeper's step. It never waits for an actor, since a smaller cluster has no room."""
        if _connection() != self._connected_to:
            return True
        while not self.closed and self._lacks_one() and time.monotonic() >= self._next_try:
            try:
                generation, handle = self._generation, self._class.remote()
                self._starting.add(Actor(handle, handle.open.remote(self._arguments), generation))
            except Exception as error:  # The placement group has been removed, for one.
                self._note_failure(error)
        for actor in self._starting.copy():
            if self.closed:
                self._discard(actor)
            elif ray.wait([actor.opening], timeout=0)[0]:
                self._admit(actor)
        return self.closed or len(self._open) >= self.size

    def _lacks_one(self) -> bool:
        return len(self._open) + len(self._starting) < self.size

    def _admit(self, actor: Actor) -> None:
        content = None
        try:
            kind, content = ray.get(actor.opening)
            failure = None if kind == "ready" else unpack_error(content)
        except RayError as error:
            failure = WorkerCrashedError(f"the pool's actor was lost while starting: {error}")
        if failure is None:
            self._open.add(actor)
            self._starting.discard(actor)
        if actor.generation != self._generation or self.closed:
            return self._discard(actor)
        if failure is not None:
            self._note_failure(failure)
            return self._discard(actor)
        self._failure, self._pause = None, 0
        self._warnings |= dict.fromkeys(content or ())
        self._lender.put(actor)

    def _note_failure(self, failure: Exception) -> None:
        log.info("a pool's actor failed to start: %s", failure)
        self._failure = failure
        self._pause = min(2 * self._pause + 0.5, _MOST_SECONDS_BETWEEN_TRIES)
        self._next_try = time.monotonic() + self._pause
