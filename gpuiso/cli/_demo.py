"""`gpuiso demo`: a verified result at each isolation level, two refusals, and a caught overrun."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpuiso import (
    IsolationKind,
    KernelFaultError,
    OwnershipError,
    QuotaExceededError,
    Runtime,
    Tenant,
)

VEC_ADD = Path(__file__).with_name("vec_add.ptx")
_SOURCE = VEC_ADD.with_suffix(".cu")
_BLOCK, _GRID = 256, 16


def run(runtime: Runtime) -> int:
    info = runtime.info
    driver = "the emulator, on the CPU" if info.emulated else "NVIDIA's, on a GPU"
    print(f"Driver: {driver} ({info.name})")
    alice, bob, carol = tenants = [
        runtime.create_tenant(name, isolation=kind, memory_limit="16MiB")
        for name, kind in zip(("alice", "bob", "carol"), IsolationKind, strict=True)
    ]
    passed = [_computes(tenant) for tenant in tenants]

    theirs = alice.zeros(1, np.float32)
    add = bob.load_kernel(VEC_ADD, "vec_add").configure(1, 1)
    passed += [
        _is_refused("A foreign buffer", OwnershipError, lambda: add(theirs, theirs, theirs, 1)),
        _is_refused("An over-quota request", QuotaExceededError, lambda: carol.alloc("17MiB")),
        _is_caught(runtime.create_tenant("dave", fenced=True, memory_limit="16MiB"), alice),
    ]
    return 0 if all(passed) else 1


def _computes(tenant: Tenant) -> bool:
    count = _GRID * _BLOCK
    a, b = np.random.default_rng(tenant.id).random((2, count), np.float32)
    total = tenant.empty(count, np.float32)
    add = tenant.load_kernel(VEC_ADD, "vec_add").configure(_GRID, _BLOCK)
    add(tenant.to_device(a), tenant.to_device(b), total, count)
    wrong = np.count_nonzero(total.to_numpy() != a + b)
    verdict = f"{wrong} of {count} sums are WRONG" if wrong else f"{count} sums verified"
    print(f"  {tenant.name:<6}{tenant.isolation!s:<17}{tenant.context_source} context: {verdict}")
    return not wrong


def _is_caught(culprit: Tenant, neighbour: Tenant) -> bool:
    count = 1000
    overrun = culprit.load_kernel(VEC_ADD, "off_by_one").configure(_GRID, _BLOCK)
    x = culprit.empty(count, np.float32)
    overrun(x, count)
    try:
        culprit.synchronize()
    except KernelFaultError as fault:
        print(f"A fenced tenant's overrun by one element is caught:\n  KernelFaultError: {fault}")
        if fault.line:
            print(f"  {fault.line} | {_SOURCE.read_text().splitlines()[fault.line - 1].strip()}")
    else:
        print("A fenced tenant's overrun was WRONGLY let through")
        return False
    print("Its neighbour carries on, and so does the tenant itself:")
    return all([_computes(neighbour), _computes(culprit)])


def _is_refused(what: str, expected: type[Exception], attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except expected as error:
        print(f"{what} is refused:\n  {expected.__name__}: {error}")
        return True
    print(f"{what} was WRONGLY accepted")
    return False
