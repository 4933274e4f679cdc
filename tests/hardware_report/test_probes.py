"""Each probe's answer follows the driver that it asks."""

import ctypes

import pytest
from support.scripts import run_python
from support.toolchain import run_c

from gpuiso import emulator_path
from hardware import driver

pytestmark = pytest.mark.no_gpu


def answers(probe, **settings):
    variables = {f"GPUISO_EMULATOR_{name.upper()}": str(each) for name, each in settings.items()}
    done = run_python("-m", "hardware.probes", emulator_path(), probe, **variables)
    assert done.returncode == 0, done.stderr
    return [line.split("\t")[1] for line in done.stdout.splitlines()]


def verdicts(probe, **settings):
    return [answer.partition(":")[0] for answer in answers(probe, **settings)]


def test_the_queues_depth_is_found():
    assert answers("queue_depth", queue_depth=37) == ["37"]


@pytest.mark.parametrize(
    ("setting", "stalled"), [("stall_loads", [0]), ("stall_frees", [2, 4, 6])], ids=str
)
def test_the_calls_that_stall_are_found(setting, stalled):
    found = verdicts("stalls", **{setting: 1})
    assert set(stalled) <= {index for index, each in enumerate(found) if each == "yes"}
    assert found[3] == "no"


def test_the_emulators_other_answers_are_those_of_its_manual():
    assert answers("allocation_rounding") == ["64 KiB", "600 KiB", "1100 KiB", "2100 KiB"]
    assert verdicts("queued_replays") == ["no", "no", "yes"]
    assert verdicts("held_stream") == ["yes"]
    assert verdicts("pageable_memory") == ["no"]
    assert verdicts("after_a_fault") == ["700", "no", "no"]
    assert verdicts("printed_text") == ["no", "yes", "yes", "yes"]
    assert answers("green_contexts") == ["yes", "yes", "8 and 8 of 8 each, 0 in common", "yes"]
    assert verdicts("green_contexts", driver_version=12000) == ["no"]


def test_a_cancel_is_seen_to_pass_a_blocked_call():
    found = answers("cancel_past_a_call", stall_loads=1, stall_frees=1)
    assert [each.partition(":")[0] for each in found] == ["yes", "yes"]
    assert all(each.endswith("was blocked") for each in found)


def test_the_emulators_answers_about_the_fence_are_those_of_its_manual():
    assert verdicts("cancel_when_saturated") == ["yes"] * 3
    assert verdicts("cancel_without_loops")[0] == "yes"
    assert verdicts("grid_ids") == ["yes"] * 4
    assert verdicts("jit_cache") == ["yes", "no"]
    assert verdicts("early_exits") == ["yes", "yes"]
    assert verdicts("early_exits", compute_capability=75) == ["yes", "unknown"]


def test_the_probes_structures_and_constants_are_those_of_cuda_h():
    node, resource = driver.KernelNodeParams, driver.SmResource
    ours = {
        "sizeof(CUDA_KERNEL_NODE_PARAMS)": ctypes.sizeof(node),
        "offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes)": node.shared_bytes.offset,
        "offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams)": node.params.offset,
        "sizeof(CUdevResource)": ctypes.sizeof(resource),
        "offsetof(CUdevResource, sm.smCount)": resource.sm_count.offset,
        "CU_STREAM_NON_BLOCKING": driver.NON_BLOCKING,
        "CUDA_ERROR_NOT_READY": driver.NOT_READY,
        "CU_EVENT_DISABLE_TIMING": driver.DISABLE_TIMING,
        "CU_STREAM_CAPTURE_MODE_RELAXED": driver.RELAXED_CAPTURE,
        "CU_DEV_RESOURCE_TYPE_SM": driver.SM_RESOURCE,
        "CU_GREEN_CTX_DEFAULT_STREAM": driver.GREEN_DEFAULT_STREAM,
    }
    lines = "".join(f'printf("%d ", (int){each});' for each in ours)
    headers = "#include <cuda.h>\n#include <stddef.h>\n#include <stdio.h>\n"
    theirs = run_c(f"{headers}int main(void) {{ {lines} }}").split()
    assert dict(zip(ours, map(int, theirs), strict=True)) == ours
