"""Lends idle actors to jobs, in order of arrival.

It takes no lock, so Ctrl-C can leave none held: only the head of the line takes an actor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

_Actor = TypeVar("_Actor")
_SECONDS_BETWEEN_CHECKS = 0.2


class Loan(Generic[_Actor]):
    """Has its actor before that leaves the idle ones, so that an interrupt loses none."""

    def __init__(self) -> None:
        self.actor: _Actor | None = None
        self.bell: SimpleQueue[None] = SimpleQueue()


class Lender(Generic[_Actor]):
    def __init__(self, choose: Callable[[list[_Actor]], _Actor]) -> None:
        self._choose = choose
        self._idle: list[_Actor] = []
        self._line: list[Loan[_Actor]] = []

    def take(self, loan: Loan[_Actor], check: Callable[[], None]) -> _Actor:
        """While it waits it calls `check`, which may raise. Call leave() in a `finally`."""
        self._line.append(loan)
        while not (self._line[0] is loan and self._idle):
            check()
            with contextlib.suppress(Empty):
                loan.bell.get(timeout=_SECONDS_BETWEEN_CHECKS)
        loan.actor = actor = self._choose(self._idle)
        self._idle.remove(actor)
        self.leave(loan)
        return actor

    def leave(self, loan: Loan[_Actor]) -> None:
        if loan in self._line:
            self._line.remove(loan)
            self.ring()

    def put(self, actor: _Actor, loan: Loan[_Actor] | None = None) -> None:
        """Python answers no signal between the end of the loan and the actor's return."""
        if loan is not None:
            loan.actor = None
        self._idle.append(actor)
        self.ring()

    def ring(self) -> None:
        for head in self._line[:1]:
            head.bell.put(None)
