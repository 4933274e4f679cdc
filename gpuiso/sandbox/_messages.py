"""What passes between a sandbox and its worker."""

from __future__ import annotations

import os
import sys
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "ready",  # The worker has its first tenant. The content is the warnings that it met.
    "started",  # The job is imported, and its deadline begins.
    "returned",
    "raised",
    "faulted",  # As "raised", but the worker is no more use.
    "unfit",  # The worker has died, or could not make a tenant, and has not run the job.
    "outdated",  # The worker has a module that the caller has reloaded, and has not run the job.
]
Reply = tuple[Kind, Any]


class Setup(NamedTuple):
    """A worker's first message."""

    device: int
    driver: str
    tenant_options: dict[str, Any]
    main: dict[str, Any]  # How to import the caller's __main__, for multiprocessing.spawn.
    remote: bool = False  # whether the caller may be on another machine


class Job(NamedTuple):
    """`call` has the function's pickle and then its arguments', so that a failure can name which.

    A job that is sent by value has `sources`, and a third pickle, with the classes that it carries.
    """

    name: str
    call: bytes
    sources: dict[str, list[str]] | None  # the lines of the cells or script that it comes from
    timeout: float | None
    watch_files: bool  # whether saving one of the user's modules outdates a worker


def describe_main() -> dict[str, Any]:
    main = sys.modules["__main__"]
    if name := getattr(getattr(main, "__spec__", None), "name", None):
        return {"sys_argv": sys.argv, "init_main_from_name": name}
    if os.path.isfile(path := getattr(main, "__file__", None) or ""):
        return {"sys_argv": sys.argv, "init_main_from_path": os.path.abspath(path)}
    return {}
