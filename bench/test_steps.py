"""The step of examples/solver_step.py: 20 kernels, one of whose scalars changes each time."""

import ctypes
import functools
import types

import numpy as np
import pytest

from bench.compiling import floor
from bench.launch_forms import PTX, Form
from bench.report import Target
from bench.test_triton import idle_driver
from examples.solver_step import BLOCK, DT, N, Solver, axpy
from gpuiso import Variable

KERNELS, GRID = 20, N // BLOCK
TARGETS = [
    Target("a step, replayed", "one of its launches", "at most", 3),
    Target("a step, replayed, CUDA's scalar", "one of its launches", "at most", 3),
    Target("a finished step, by a C loop", "a finished step, replayed", "at least", 1),
]


def solver_of(tenant):
    return Solver(tenant, np.ones(N, np.float32))


def replayed(tenant, changing="Triton's scalar"):
    solver, force = solver_of(tenant), Variable(0.0)
    if changing == "CUDA's scalar":
        solver.kick, solver.drift = solver.drift, solver.kick
    if changing == "a buffer":
        solver.coupling = Variable(solver.coupling)
    with tenant.capture() as graph:
        solver.step(force)
    names = {"variable": force, "a": 0.25, "b": 0.5, "launch": graph.launch}
    if changing == "a buffer":
        names.update(variable=solver.coupling, a=tenant.zeros(N, "f4"), b=tenant.zeros(N, "f4"))
    if changing == "nothing":
        return Form("launch()", names)
    return Form("variable.value = a; launch(); variable.value = b; launch()", names, 2)


def by_launches(tenant):
    return Form("step(0.5)", {"step": solver_of(tenant).step})


def by_triton(tenant, emulated):
    """Triton's kernel stands in for the CUDA one too."""
    solver, wait = solver_of(tenant), None
    solver.kick = solver.drift = functools.partial(axpy[(GRID,)], BLOCK=BLOCK)
    if emulated:
        idle_driver().launches.clear()
        solver.coupling = solver.x = solver.v = types.SimpleNamespace(dtype="float32", data_ptr=int)
    else:
        torch = pytest.importorskip("torch")
        solver.coupling, solver.x, solver.v = (torch.zeros(N, device="cuda") for _ in range(3))
        wait = torch.cuda.synchronize
    return Form("step(0.5)", {"step": solver.step}, wait=wait)


def by_cuda_core(tenant, updated):
    """The CUDA kernel stands in for Triton's. A scalar changes by capturing the step again."""
    core = pytest.importorskip("cuda.core")
    device = core.Device()
    device.set_current()
    solver, stream = solver_of(tenant), device.create_stream(tenant.stream)
    kernel = core.ObjectCode.from_ptx(PTX.read_bytes()).get_kernel("saxpy")
    config = core.LaunchConfig(grid=GRID, block=BLOCK)

    def captured(force):
        builder = device.create_graph_builder().begin_building()
        solver.kick = solver.drift = lambda n, alpha, x, y: core.launch(
            builder, config, kernel, np.int32(n), np.float32(alpha), x.ptr, y.ptr
        )
        solver.step(force)
        return builder.end_building()

    first = captured(0.0)
    names = {"graph": first.complete(), "captured": captured, "stream": stream, "first": first}
    return Form("graph.update(captured(0.5)); " * updated + "graph.launch(stream)", names)


def by_a_c_loop(tenant):
    """The CUDA kernel stands in for Triton's."""
    driver, solver = pytest.importorskip("cuda.bindings.driver"), solver_of(tenant)
    _, module = driver.cuModuleLoadData(PTX.read_bytes())
    _, function = driver.cuModuleGetFunction(module, b"saxpy")
    handles = int(function), tenant.stream.handle, solver.coupling.ptr, solver.x.ptr, solver.v.ptr
    numbers = GRID, BLOCK, N, ctypes.c_float(DT)
    loop = functools.partial(floor().solve, 25, *map(ctypes.c_void_p, handles), *numbers)
    return Form("assert not loop()", {"loop": loop, "kept": solver}, 25)


FORMS = {
    "replayed": replayed,
    "replayed, CUDA's scalar": functools.partial(replayed, changing="CUDA's scalar"),
    "replayed, a buffer changes": functools.partial(replayed, changing="a buffer"),
    "replayed, nothing changes": functools.partial(replayed, changing="nothing"),
    "by launches": by_launches,
    "by Triton": by_triton,
    "by cuda.core's graph, updated": functools.partial(by_cuda_core, updated=True),
    "by cuda.core's graph, nothing changes": functools.partial(by_cuda_core, updated=False),
    "by a C loop": by_a_c_loop,
}


@pytest.fixture
def form(name, runtime, tenant):
    """It comes before `counting`, under which nothing is captured."""
    if runtime.info.emulated and "cuda.core" in name:
        pytest.skip("cuda.core's graphs need a GPU")
    made = (
        FORMS[name](tenant, runtime.info.emulated) if "by Triton" in name else FORMS[name](tenant)
    )
    exec(made.statement, dict(made.names))
    (made.wait or tenant.synchronize)()
    return made


@pytest.mark.parametrize("name", FORMS)
def test_host_time(name, short_lap, form, tenant, emulator, counting, time_statement, report):
    wait = form.wait or tenant.synchronize
    calls = 2000 if emulator and "replayed" in name else 25  # A GPU's queue takes 1,024 kernels.
    nanoseconds, steps = time_statement(
        form.statement, form.names, operations=form.launches, calls=calls, between_rounds=wait
    )
    wait()
    if emulator and "replayed" in name:
        assert emulator.calls("cuGraphLaunch") == steps
        assert emulator.calls("cuGraphExecKernelNodeSetParams") == steps * ("nothing" not in name)
    counting(0 if name == "by Triton" else KERNELS * steps)
    report.add(f"a step, {name}", nanoseconds, "ns")


def test_one_launch(short_lap, tenant, counting, time_statement, report):
    solver = solver_of(tenant)
    names = {"drift": solver.drift, "x": solver.x, "v": solver.v}
    statement = f"drift({N}, {DT}, v, x)"
    nanoseconds, launches = time_statement(statement, names, between_rounds=tenant.synchronize)
    counting(launches)
    report.add("one of its launches", nanoseconds, "ns")


@pytest.mark.parametrize("name", FORMS)
def test_finished_steps(name, lap, form, runtime, tenant, time_statement, report):
    if runtime.info.emulated:
        pytest.skip("needs a GPU")
    names = form.names | {"wait": form.wait or tenant.synchronize}
    times = 100 // form.launches
    statement = f"for _ in range({times}): {form.statement}\nwait()"
    nanoseconds, _ = time_statement(statement, names, operations=times * form.launches, calls=1)
    report.add(f"a finished step, {name}", nanoseconds / 1000, "µs")
    report.figures.pop(f"steps, {name}", None)
    report.add(f"steps, {name}", 1e6 / report.figures[f"a finished step, {name}"], "a second")
