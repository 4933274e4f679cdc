"""Many tenants and many buffers: time, host memory, and closing."""

import functools
import gc
import resource
import time
from pathlib import Path

import pytest

from bench.launch_forms import ours
from bench.processes import in_a_fresh_process
from bench.report import Target
from gpuiso import Runtime
from gpuiso.testing import Emulator

STATEMENTS = {
    "launch": "launcher(a, b, c, 32)",
    "lookup": "memory.lookup(handle, owner)",
    "allocation": "tenant.alloc(4096).free()",
}
SMALL, LARGE = "among 10 buffers", "among 1,000 tenants and 1,000,000 buffers"
TARGETS = [
    *(
        Target(f"{name} {LARGE}", f"{name} {SMALL}", "at most", 1.3)
        for name in [*STATEMENTS, "close"]
    ),
    Target("host memory for each live buffer", None, "at most", 300),
]


@pytest.fixture(scope="module")
def runtimes():
    with Runtime() as small, Runtime() as large:
        for number in range(999):
            # Reserved, so that the emulator need not back 1,000 whole slabs.
            tenant = large.create_tenant(str(number), memory_limit="256KiB", reserve=True)
            for _ in range(1001):
                tenant.alloc(256).to_handle()
        yield {SMALL: small, LARGE: large}


def tenant_of_ten_buffers(runtime):
    tenant = runtime.create_tenant("measured")
    form = ours("", tenant)
    handles = [tenant.alloc(256).to_handle() for _ in range(7)]
    names = dict(memory=runtime.memory, handle=handles[0], owner=tenant.id, tenant=tenant)
    return tenant, {**form.names, **names}


@pytest.mark.parametrize("crowd", [SMALL, LARGE])
@pytest.mark.parametrize("name", STATEMENTS)
@pytest.mark.parametrize("turn", range(3))
def test_time(turn, name, crowd, runtimes, counting, time_statement, report):
    tenant, names = tenant_of_ten_buffers(runtimes[crowd])
    with tenant:
        nanoseconds, ran = time_statement(
            STATEMENTS[name], names, between_rounds=tenant.synchronize
        )
    counting(ran if name == "launch" else 0)
    report.add(f"{name} {crowd}", nanoseconds, "ns")


def time_closing(tenant):
    tenant.synchronize()
    start = time.perf_counter()
    tenant.close()
    return 1e6 * (time.perf_counter() - start)


def test_closing(runtimes, report):
    for crowd in [SMALL, LARGE] * 50:
        report.add(f"close {crowd}", time_closing(tenant_of_ten_buffers(runtimes[crowd])[0]), "µs")
    for count in [10_000, 100_000] * 3:
        tenant = runtimes[SMALL].create_tenant("measured")
        for _ in range(count):
            tenant.alloc(256).to_handle()
        report.add(f"close with {count:,} buffers of its own", time_closing(tenant), "µs")


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def bytes_for_each_buffer():
    with Runtime() as runtime:
        tenant = runtime.create_tenant("a", memory_limit=256 * 10**6, reserve=True)
        tenant.synchronize()
        buffers, before = [None] * 10**6, resident_bytes()
        for n in range(len(buffers)):
            buffers[n] = tenant.empty(64, "f4")
        return (resident_bytes() - before) / len(buffers)


def growth_in_long_runs():
    Emulator.shared().count_launches_only(True)
    with Runtime(driver="emulator") as runtime:
        tenant = runtime.create_tenant("a")
        names = ours("", tenant).names
        launch = functools.partial(names["launcher"], names["a"], names["b"], names["c"], 32)
        growth = {}
        for name, call in {"launches": launch, "allocations": lambda: tenant.alloc(4096)}.items():
            call()
            tenant.synchronize()
            before = resident_bytes()
            for _ in range(10**7):
                call()
            growth[name] = resident_bytes() - before
        assert Emulator.shared().launch_count() == 10**7 + 1
        return growth


def test_host_memory(report):
    report.add(
        "host memory for each live buffer", in_a_fresh_process(bytes_for_each_buffer), "bytes"
    )
    for name, growth in in_a_fresh_process(growth_in_long_runs).items():
        report.add(f"growth over 10 million {name}", growth / 1024, "KiB")
