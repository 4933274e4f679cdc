"""The cost of a launch, beside the peers'."""

import subprocess
import sys

import pytest

from bench.launch_forms import NEED_A_GPU, OURS, PEERS
from bench.report import Target

TARGETS = [
    Target("cuda-bindings", "launcher(...)", "at least", 3),
    Target("cuda.core", "launcher(...)", "at least", 5.5),
    Target("tvm-ffi", "launcher(...)", "at least", 1.7),
    Target("cuda-bindings", "launcher(...), hold_gil", "at least", 4.5),
    Target("cuda.core", "kernel.launch(...)", "at least", 4),
    Target("cuda-bindings", "bound.repeat(100)", "at least", 30),
    *(
        Target(f"each further {kind} argument", "launcher(...)", "at most", 0.1)
        for kind in ("buffer", "int", "float")
    ),
    Target("import gpuiso", "import numpy", "at most", 1.3),
]


@pytest.mark.parametrize("name", [*OURS, *PEERS])
def test_launch(name, short_lap, runtime, tenant, counting, time_statement, report):
    if runtime.info.emulated and name in NEED_A_GPU:
        pytest.skip("needs a GPU")
    form = {**OURS, **PEERS}[name](tenant)
    wait = form.wait or tenant.synchronize
    nanoseconds, launches = time_statement(
        form.statement, form.names, operations=form.launches, between_rounds=wait
    )
    wait()
    counting(launches)
    report.add(name, nanoseconds, "ns")


def kernel_of(tenant, kind, count):
    declared = {"buffer": "u64 .ptr", "int": "u32", "float": "f32"}[kind]
    params = ", ".join(f".param .{declared} p{n}" for n in range(count))
    ptx = f".version 8.0\n.target sm_75\n.address_size 64\n.entry k({params}) {{ ret; }}"
    make = {"buffer": lambda n: tenant.alloc(4), "int": int, "float": float}[kind]
    args = {f"p{n}": make(1000 + n) for n in range(count)}
    return tenant.load_kernel(ptx, "k").configure(1, 32), args


@pytest.mark.parametrize("count", [30, 32, 34])
@pytest.mark.parametrize("call", ["written out", "from a tuple"])
def test_long_calls(call, count, short_lap, tenant, counting, time_statement, report):
    """Python compiles a call of over 30 arguments to a list and a tuple."""
    launcher, args = kernel_of(tenant, "buffer", count)
    names = {**args, "launcher": launcher, "packed": tuple(args.values())}
    statement = f"launcher({', '.join(args) if call == 'written out' else '*packed'})"
    nanoseconds, launches = time_statement(statement, names, between_rounds=tenant.synchronize)
    counting(launches)
    report.add(f"{count} buffers, {call}", nanoseconds, "ns")


@pytest.mark.parametrize(
    ("kind", "count"), [("int", 0), ("int", 32), ("float", 32), ("buffer", 32)]
)
def test_arguments(kind, count, short_lap, tenant, counting, time_statement, report):
    launcher, args = kernel_of(tenant, kind, count)
    names = {"launcher": launcher, "packed": tuple(args.values())}
    statement = "launcher(*packed)" if count else "launcher()"
    nanoseconds, launches = time_statement(statement, names, between_rounds=tenant.synchronize)
    counting(launches)
    report.add(f"{count} {kind} arguments" if count else "no arguments", nanoseconds, "ns")
    if count and "no arguments" in report.figures:
        slope = (report.figures[f"32 {kind} arguments"] - report.figures["no arguments"]) / 32
        report.figures.pop(f"each further {kind} argument", None)
        report.add(f"each further {kind} argument", slope, "ns")


@pytest.mark.parametrize("module", ["numpy", "gpuiso"])
def test_import(module, short_lap, report, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # A wheel's is precompiled.
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    for _ in range(2):
        seconds = float(subprocess.check_output([sys.executable, "-c", code]))
        report.add(f"import {module}", 1000 * seconds, "ms")
