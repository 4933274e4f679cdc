"""What a cluster can place. Ray itself would keep an impossible actor waiting for ever."""

from __future__ import annotations

import time

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from gpuiso.errors import UnsupportedError

_STEPS_IN_A_GPU = 10_000  # Ray's own resolution
_SECONDS_FOR_GPUS_TO_COME_FREE = 10.0  # those of a pool that has just closed, for one


def gpu_count() -> int:
    return sum(int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"])


def find_room(size: int, num_gpus: float) -> object:
    """Returns the actors' scheduling strategy, or raises.

    They join the caller's placement group if that has GPUs and takes in its children.
    """
    asked = f"a pool of {size} actor(s) with num_gpus={num_gpus:g}"
    steps = int(num_gpus * _STEPS_IN_A_GPU)
    group = ray.util.get_current_placement_group()
    captures = group and ray.get_runtime_context().should_capture_child_tasks_in_placement_group
    bundles = [bundle.get("GPU", 0) for bundle in group.bundle_specs] if captures else []
    if not any(bundles):
        _require_room_in_the_cluster(asked, size, steps)
        return PlacementGroupSchedulingStrategy(None)
    # A bundle has whole GPUs, or a fraction of one.
    most = sum(
        int(max(gpus, 1)) * (int(min(gpus, 1) * _STEPS_IN_A_GPU) // steps) for gpus in bundles
    )
    if size > most:
        raise UnsupportedError(
            f"{asked} can never be placed: the caller's placement group holds {most} such actor(s)"
        )
    return PlacementGroupSchedulingStrategy(group)


def _require_room_in_the_cluster(asked: str, size: int, steps: int) -> None:
    if size > (most := (gpus := gpu_count()) * (_STEPS_IN_A_GPU // steps)):
        raise UnsupportedError(
            f"{asked} can never be placed: the cluster has {gpus} GPU(s), which hold {most} such "
            "actor(s). Ask for less, or add nodes first; an autoscaler does that on "
            "ray.autoscaler.sdk.request_resources()."
        )
    deadline = time.monotonic() + _SECONDS_FOR_GPUS_TO_COME_FREE
    while round((free := ray.available_resources().get("GPU", 0)) * _STEPS_IN_A_GPU) < size * steps:
        if time.monotonic() > deadline:
            raise UnsupportedError(
                f"{asked} cannot be placed now: other actors or tasks hold all but {free:g} of "
                f"the cluster's {gpus} GPU(s)"
            )
        time.sleep(0.05)
