"""Turns the fraction of a GPU that Ray has given this process into a device and a memory limit."""

from __future__ import annotations

import math
import os
import threading
from typing import Any, NamedTuple

import ray

from gpuiso._base.sizes import format_size, parse_size
from gpuiso.errors import QuotaExceededError, UnsupportedError
from gpuiso.runtime import Runtime, devices
from gpuiso.tenant import Tenant

# No quota covers a process's CUDA context. Public reports put it between 107 and 616 MiB.
CONTEXT_ALLOWANCE = 640 << 20
_STEP = 2 << 20  # to which what a tenant holds from the driver is rounded up
_ASK = "Ask Ray for one GPU or a fraction of one, as in @ray.remote(num_gpus=0.25)."

_making = threading.RLock()


class _Made(NamedTuple):
    tenant: Tenant
    options: dict[str, Any]
    grant: object  # Ray may use a task's process again, with another share.


_made: _Made | None = None


def tenant(**options: Any) -> Tenant:
    """Returns this actor's one tenant, limited to its share of the GPU's memory less 640 MiB.

    `options` are `driver`, `name` and those of Runtime.create_tenant. A later call, without options
    or with the same ones, returns the same tenant until that is closed.
    """
    global _made
    with _making:
        grant = _assigned_share(), ray.get_gpu_ids()
        if _made is not None and _made.grant != grant:
            _made.tenant.close()
        if _made is not None and not _made.tenant.closed:
            if options and options != _made.options:
                raise ValueError(
                    f"this actor already has its tenant, with {_made.options or 'no options'}. "
                    "Call tenant() without options to get it, or close it first."
                )
            return _made.tenant
        rest = {"name": "actor", **options}
        driver = rest.pop("driver", None)
        device, rest = within_share(driver, rest)
        _made = _Made(Runtime(device, driver=driver).create_tenant(**rest), options, grant)
        return _made.tenant


def within_share(driver: str | None, options: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """Returns the device's number, and the tenant's options with its memory limit."""
    if "device" in options:
        raise TypeError("Ray chooses the GPU, so there is no `device` option")
    share = _assigned_share()
    listed = devices(driver)
    device = _assigned_device(len(listed))
    total = listed[device].total_memory
    limit = (int(share * total) - CONTEXT_ALLOWANCE) // _STEP * _STEP
    asked = options.get("memory_limit")
    needed = _STEP if asked is None else parse_size(asked, "memory_limit")
    if needed > limit:
        enough = (
            math.ceil(100 * (-(-needed // _STEP) * _STEP + CONTEXT_ALLOWANCE + 1) / total) / 100
        )
        raise QuotaExceededError(
            f"num_gpus={share:g} of this GPU's {format_size(total)} leaves "
            f"{format_size(max(limit, 0))} after {format_size(CONTEXT_ALLOWANCE)} for the context"
            + ("" if asked is None else f", and memory_limit is {format_size(needed)}")
            + (f". Ask Ray for num_gpus={enough:g} or more." if enough <= 1 else ".")
        )
    return device, {**options, "memory_limit": limit if asked is None else asked}


def _assigned_share() -> float:
    # Most of Ray's functions would start a cluster.
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        raise UnsupportedError(f"gpuiso.ray.tenant() works only inside a Ray actor or task. {_ASK}")
    share = round(float(ray.get_runtime_context().get_assigned_resources().get("GPU", 0)), 4)
    if share == 0:
        raise UnsupportedError(f"Ray has given this actor no share of a GPU. {_ASK}")
    if share > 1:
        raise UnsupportedError(
            f"Ray has given this actor {share:g} GPUs, and a tenant has one. {_ASK} To use "
            "several in one actor, make a Runtime for each of gpuiso.devices()."
        )
    return share


def _assigned_device(count: int) -> int:
    """Ray hides the other GPUs, unless it has been told to leave CUDA_VISIBLE_DEVICES alone."""
    gpu, visible = str(ray.get_gpu_ids()[0]), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [str(each) for each in range(count)] if visible is None else visible.split(",")
    if len(names) != count or gpu not in names:
        raise UnsupportedError(
            f"Ray has given this actor GPU {gpu}, but the driver sees {count} device(s) with "
            f"CUDA_VISIBLE_DEVICES={visible}. Check that the node has the GPUs that it declares, "
            "and that nothing uses CUDA while the actor's modules are imported."
        )
    return names.index(gpu)
