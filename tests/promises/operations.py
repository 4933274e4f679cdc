"""Each public operation, for tests of what must hold for them all."""

import asyncio
import contextlib
import itertools

import numpy as np
from support.arrays import Library
from support.exchange import Exporter
from support.kernels import PROBES

import gpuiso
from gpuiso import CudaOperation

RUNTIME_LIMIT = 96 << 20
LARGE_MODULE = ".version 8.0\n.target sm_75\n.address_size 64\n.global .b8 a[600000];"
TRAP = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k() { trap; }"


def open_runtime(emulator):
    return gpuiso.Runtime(driver=emulator.path, memory_limit=RUNTIME_LIMIT)


class Scene:
    """A tenant with one of everything."""

    def __init__(self, runtime, options):
        self.runtime, self.options = runtime, options
        self.tenant = tenant = runtime.create_tenant(
            "a", memory_limit="16MiB", module_limit="1MiB", pinned_limit="1MiB", **options
        )
        self.module = tenant.load_module(PROBES)
        self.kernel = self.module.kernel("increment")
        self.x, self.y = tenant.zeros(1, "u4"), tenant.zeros(1, "u4")
        self.host, self.side = tenant.pinned(1, "u4"), tenant.create_stream()
        self.bound = self.kernel.configure(1, 1).bind(self.x)
        self.manager = gpuiso.CudaStreamManager(tenant)
        self.graph = capture(self)
        tenant.alloc("4MiB")[:1].fill_bytes(1, stream=self.side)
        self.event = self.side.record()
        tenant.synchronize()


def capture(scene):
    with scene.tenant.capture() as graph:
        scene.bound()
        scene.y.copy_from(scene.x)
    return graph


def vary(scene):
    target = gpuiso.Variable(scene.y)
    bound = scene.kernel.configure(1, 1).bind(target)
    with scene.tenant.capture() as graph:
        bound()
        scene.y.copy_to(scene.host, blocking=False)
    target.value = scene.x
    graph.launch(), bound()


def chain(scene):
    """The last of these builds one."""
    bound = scene.kernel.configure(1, 1).bind(scene.x)
    bound.repeat(40), bound.repeat(2)


def manage(scene):
    id = scene.manager.create_stream()
    scene.manager.add_operation(id, CudaOperation.fill_bytes(scene.x, 0))
    scene.manager.synchronize_stream(id)
    scene.manager.destroy_stream(id)


def release_resources(scene):
    scene.tenant.load_module(PROBES), scene.tenant.pinned(1, "u1"), capture(scene)
    scene.tenant.synchronize()


def share(scene):
    with scene.runtime.create_tenant(str(next(NAMES))) as borrower:
        scene.bound()
        scene.runtime.share(scene.x, borrower).item()


def copy_both_ways(scene):
    with scene.runtime.create_tenant(str(next(NAMES)), isolation="context_isolated") as far:
        there = far.empty(1, "u4")
        scene.runtime.copy(there, scene.x), scene.runtime.copy(scene.y, there)


def outlive_the_owner(scene):
    with scene.runtime.create_tenant(str(next(NAMES))) as owner:
        shared = scene.runtime.share(owner.zeros(1, "u4"), scene.tenant)
    shared.item()


def lower_the_limits(scene):
    scene.runtime.set_limits(scene.tenant, memory_limit="15MiB", max_in_flight=1)
    with scene.runtime.create_tenant(str(next(NAMES)), **scene.options) as tenant:
        tenant.alloc("4MiB").free()
        scene.runtime.set_limits(tenant, memory_limit="1MiB")


def resize_a_reservation(scene):
    options = {"memory_limit": "2MiB", "reserve": True, **scene.options}
    with scene.runtime.create_tenant(str(next(NAMES)), **options) as tenant:
        scene.runtime.set_limits(tenant, memory_limit="4MiB")
        tenant.alloc("4MiB").free()
        scene.runtime.set_limits(tenant, memory_limit="1MiB")


def evict_a_neighbour(scene):
    with scene.runtime.create_tenant(str(next(NAMES)), **scene.options) as neighbour:
        neighbour.alloc(RUNTIME_LIMIT - (4 << 20)).free()
        scene.tenant.alloc("9MiB")


def replace_at_the_limits(scene):
    for _ in range(2):
        scene.tenant.load_module(LARGE_MODULE), scene.tenant.pinned(600 << 10, "u1")


def launch_on_arrays(scene):
    """A loan by DLPack, and the first and later launches by a table."""
    array = TABLE.over(scene.y)
    launcher = scene.kernel.configure(1, 1)
    launcher(Exporter(scene.x)), launcher(array), launcher.bind(array)()


def fault_and_cancel(scene):
    with scene.runtime.create_tenant(str(next(NAMES)), fenced=True, **scene.options) as tenant:
        tenant.load_kernel(TRAP, "k").launch(grid=1, block=1)
        with contextlib.suppress(gpuiso.KernelFaultError):
            tenant.synchronize()
        tenant.cancel()


def take_turns(scene):
    options = {"weight": 1, **scene.options}
    with scene.runtime.create_tenant(str(next(NAMES)), **options) as rival:
        scene.runtime.set_limits(scene.tenant, weight=2)
        scene.bound(), rival.zeros(1, "u4"), scene.y.copy_from(scene.x, stream=scene.side)
        scene.tenant.stats()
        scene.runtime.set_limits(scene.tenant, weight=None)


async def await_both(scene):
    await scene.tenant.ready()
    await scene.side.synchronize_async()


TABLE = Library(None, "table")
OPERATIONS = {
    "create_tenant": lambda s: s.runtime.create_tenant(
        str(next(NAMES)), memory_limit="1MiB", reserve=True, **s.options
    ).close(),
    "close": lambda s: s.tenant.close(),
    "close by a deadline": lambda s: s.tenant.close(timeout=60),
    "take turns": take_turns,
    "alloc": lambda s: s.tenant.alloc("5MiB"),
    "alloc after a trim": lambda s: s.tenant.alloc("13MiB"),
    "evict a neighbour": evict_a_neighbour,
    "set_limits": lower_the_limits,
    "resize a reservation": resize_a_reservation,
    "replace at the limits": replace_at_the_limits,
    "fault and cancel": fault_and_cancel,
    "share": share,
    "copy between tenants": copy_both_ways,
    "share and outlive the owner": outlive_the_owner,
    "fill": lambda s: [s.tenant.empty(4, item).fill(1.1) for item in ("f2", "f8")],
    "views": lambda s: s.x.view("u2").reshape(2, 1)[1].item(),
    "to_device of a buffer": lambda s: s.tenant.to_device(s.x),
    "to_device of a tensor": lambda s: s.tenant.to_device(Exporter(np.ones(2))),
    "zeros": lambda s: s.tenant.zeros(8, "u1"),
    "to_device": lambda s: s.tenant.to_device(np.ones(8)),
    "to_numpy": lambda s: s.x.to_numpy(stream=s.side),
    "copy": lambda s: s.x.copy_from(s.y, stream=s.side),
    "pinned copy": lambda s: s.x.copy_to(s.host, blocking=False),
    "pinned": lambda s: s.tenant.pinned(8, "u1"),
    "trim": lambda s: s.tenant.trim(),
    "load_kernel": lambda s: s.tenant.load_kernel(PROBES, "nothing").unload(),
    "symbol": lambda s: s.module.symbol("calls"),
    "configure": lambda s: s.kernel.configure(1, 1, shared_bytes="64KiB"),
    "launch": lambda s: s.kernel.launch(s.x, grid=1, block=1, stream=s.side),
    "cluster": lambda s: s.kernel.configure(2, 1, cluster=2, dependent=True)(
        s.tenant.zeros(1, "u4")
    ),
    "cooperative": lambda s: s.kernel.configure(2, 1, cooperative=True).bind(s.x).repeat(2),
    "repeat": lambda s: s.bound.repeat(3),
    "stream": lambda s: s.tenant.create_stream(gpuiso.Priority.HIGH).close(),
    "events": lambda s: (s.side.wait(s.event), s.event.elapsed_ms(s.side.record())),
    "await": lambda s: asyncio.run(await_both(s)),
    "capture": capture,
    "replay": lambda s: s.graph.launch(s.side),
    "variables": vary,
    "chain": chain,
    "manager": manage,
    "release resources": release_resources,
    "measure": lambda s: gpuiso.measure(s.bound, runs=1, warmup=0),
    "measure a callable": lambda s: gpuiso.measure(
        s.bound.__call__, tenant=s.tenant, runs=1, warmup=0
    ),
    "export and adopt": lambda s: s.tenant.adopt(Exporter(s.x)),
    "launch on exports": launch_on_arrays,
    "export to the default stream": lambda s: s.x.__cuda_array_interface__,
    "adopt_stream": lambda s: s.tenant.adopt_stream(0),
    "done": lambda s: (s.side.done(), s.event.done()),
    "synchronize": lambda s: (s.bound(), s.side.synchronize(), s.event.synchronize()),
}
NAMES = itertools.count()
TENANTS = {
    "shared": {"isolation": "shared"},
    "green, throttled": {"sm_count": 8, "max_in_flight": 2},
    "own context": {"isolation": "context_isolated", "sm_count": 8},
}

# A tenant with a context of its own shares nothing, and one with a share adopts no stream.
CASES = [
    (name, tenant)
    for name in OPERATIONS
    for tenant in TENANTS
    if not (("export" in name or "share" in name) and tenant == "own context")
    and not (name == "adopt_stream" and tenant != "shared")
]
