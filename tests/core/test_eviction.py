"""Whose cache gives way to a request, and who waits for whom meanwhile."""

import random

import pytest
from support.injection import Injection, interrupt
from support.kernels import PROBES
from support.threads import PATIENCE, in_background, together, until, waiting

from gpuiso import DriverError, QuotaExceededError, Runtime

MIB = 1 << 20
SMALL_DEVICE = pytest.mark.emulator(memory="64MiB")


def cache(tenant, *mebibytes):
    """Leaves the tenant idle, with segments of these sizes in its cache."""
    buffers = [tenant.alloc(size * MIB) for size in mebibytes]
    del buffers
    tenant.synchronize()
    return tenant


def held(*tenants):
    return [tenant.stats().bytes_reserved / MIB for tenant in tenants]


def promptly(call, *args):
    return in_background(call, *args).result(PATIENCE)


@pytest.fixture
def capped(emulator):
    with Runtime(driver=emulator.path, memory_limit="32MiB") as runtime:
        yield runtime
        emulator.release()


def test_a_runtimes_limit_bounds_its_caches_too(capped):
    tenants, chance, live = [capped.create_tenant(name) for name in "abc"], random.Random(0), []
    for _ in range(500):
        del live[:-2]
        live.append(chance.choice(tenants).alloc(int(2 ** chance.uniform(8, 23))))
        assert capped.stats().bytes_reserved <= (32 + 2 * 2) * MIB


def test_a_lone_tenant_holds_no_more_than_the_runtimes_limit(capped):
    tenant = capped.create_tenant("a")
    for size in range(2, 33):
        tenant.alloc(size * MIB).free()
        assert capped.stats().bytes_reserved <= 32 * MIB


def test_a_runtime_at_its_limit_leaves_other_runtimes_and_reservations_alone(capped, other):
    secure = capped.create_tenant("secure", memory_limit=8 * MIB, reserve=True)
    a, b = cache(capped.create_tenant("a"), 20), capped.create_tenant("b")
    cache(other, 4)
    _taken = b.alloc(24 * MIB)
    assert held(a, b, secure, other) == [0, 24, 8, 4]


def test_a_neighbours_scattered_buffers_are_named_as_the_cause(capped):
    a, b = capped.create_tenant("a"), capped.create_tenant("b")
    _scattered = [a.alloc(64 << 10) for _ in range(320)][::4]
    with pytest.raises(QuotaExceededError, match="within the runtime's 32 MiB quota"):
        b.alloc(24 * MIB)
    assert b.stats().bytes_in_use == 0


@SMALL_DEVICE
def test_only_as_much_is_evicted_as_is_lacking(tenant, other):
    cache(tenant, 10, 10, 10, 10, 10)
    other.alloc(20 * MIB)
    assert held(tenant) == [40]


@SMALL_DEVICE
def test_an_idle_neighbour_gives_way_before_a_busy_one(emulator, runtime, tenant, other):
    busy, idle = cache(other, 30), cache(runtime.create_tenant("idle"), 30)
    with emulator.hold(busy.stream):
        promptly(tenant.alloc, 20 * MIB)
        assert held(busy, idle) == [30, 0]


@SMALL_DEVICE
def test_a_donor_that_stays_busy_is_not_the_only_hope(emulator, runtime, tenant):
    donors = [cache(runtime.create_tenant(name), 30) for name in "xy"]
    holds = [emulator.hold(donor.stream) for donor in donors]
    request = waiting(emulator, tenant.alloc, 20 * MIB)
    holds[1].release()
    assert request.result(PATIENCE).nbytes == 20 * MIB
    holds[0].release()
    until(lambda: held(*donors) == [0, 0])  # What was evicted does not stay in limbo.


@SMALL_DEVICE
@pytest.mark.parametrize("mebibytes", [62, 1 << 20])
def test_an_impossible_request_waits_for_nobody_and_flushes_nothing(
    emulator, runtime, tenant, other, mebibytes
):
    busy, idle, _live = cache(other, 4), cache(runtime.create_tenant("c"), 8), other.alloc(10 * MIB)
    with emulator.hold(busy.stream), pytest.raises(DriverError, match="device is out of memory"):
        promptly(tenant.alloc, mebibytes * MIB)
    assert held(busy, idle) == [14, 8]


@SMALL_DEVICE
def test_a_tenant_goes_on_allocating_while_its_cache_is_awaited(emulator, tenant, other):
    cache(other, 48)
    with emulator.hold(other.stream):
        request = waiting(emulator, tenant.alloc, 32 * MIB)
        assert promptly(other.alloc, 256).nbytes == promptly(tenant.alloc, 256).nbytes
    assert request.result(PATIENCE).nbytes == 32 * MIB


@SMALL_DEVICE
@pytest.mark.parametrize("leaving", ["trim", "close"])
def test_memory_that_is_on_its_way_back_is_awaited(emulator, tenant, other, leaving):
    cache(other, 48)
    with emulator.hold(other.stream):
        giving_back = waiting(emulator, getattr(other, leaving))
        request = in_background(tenant.alloc, 32 * MIB)
        until(lambda: emulator.calls("cuMemGetInfo"))
    assert request.result(PATIENCE).nbytes == 32 * MIB
    giving_back.result(PATIENCE)


@SMALL_DEVICE
def test_a_handler_gets_the_memory_of_the_tenant_whose_closing_it_interrupted(
    emulator, tenant, other
):
    hold = emulator.hold(cache(other, 48).stream)
    got = []
    injection = Injection(
        "signal",
        lambda point: point[1] == 5,
        lambda: (hold.release(), got.append(tenant.alloc(32 * MIB))),
    )
    assert injection.run(other.close) is injection.error is None
    assert len(got) == 1


@SMALL_DEVICE
def test_what_a_neighbour_freed_on_a_busy_stream_is_awaited(emulator, tenant, other):
    side = other.create_stream()
    with emulator.hold(side):
        other.alloc(48 * MIB).fill_bytes(1, stream=side)
        request = waiting(emulator, tenant.alloc, 32 * MIB)
    assert not request.result(PATIENCE).to_numpy().any()


@SMALL_DEVICE
def test_ctrl_c_ends_the_wait_for_a_neighbour_and_loses_nothing(emulator, tenant, other):
    with emulator.hold(cache(other, 48).stream):
        injection = Injection("signal", lambda point: point[1] == 5, interrupt)
        assert isinstance(injection.run(lambda: tenant.alloc(32 * MIB)), KeyboardInterrupt)
    assert tenant.stats().bytes_in_use == 0
    until(lambda: held(other) == [0])


@SMALL_DEVICE
@pytest.mark.parametrize("limit", [None, "60MiB"], ids=["device", "runtime"])
def test_threads_whose_buffers_fit_together_are_never_refused(emulator, limit):
    def churn(tenant):
        chance = random.Random(tenant.name)
        for _ in range(300):
            tenant.alloc(chance.randrange(MIB, 15 * MIB)).free()
        return tenant.stats().rejections

    with Runtime(driver=emulator.path, memory_limit=limit) as runtime:
        tenants = [runtime.create_tenant(name) for name in "abcd"]
        assert together(*(lambda each=each: churn(each) for each in tenants)) == [0] * 4


def test_a_free_that_the_driver_stalls_does_not_stall_the_allocation(emulator, capped, other):
    tenant = cache(capped.create_tenant("a"), 15)
    emulator.stall_frees(True)
    with emulator.hold(other.stream):
        other.zeros(1, "u1")
        assert promptly(tenant.alloc, 20 * MIB).nbytes == capped.stats().bytes_reserved


@SMALL_DEVICE
def test_on_a_full_device_a_stalled_free_is_awaited_and_ctrl_c_is_answered(emulator, tenant, other):
    cache(tenant, 40)
    emulator.stall_frees(True)
    with emulator.hold(other.stream):
        other.zeros(1, "u1")
        injection = Injection("signal", lambda point: held(tenant) == [0], interrupt)
        assert isinstance(injection.run(lambda: tenant.alloc(50 * MIB)), KeyboardInterrupt)
        emulator.reset_calls()
        request = in_background(tenant.alloc, 50 * MIB)
        until(lambda: emulator.calls("cuMemGetInfo"))
    assert request.result(PATIENCE).nbytes == 50 * MIB


@pytest.mark.parametrize("call", ["synchronize", "pinned"])
@pytest.mark.parametrize("dropped", ["pinned array", "module"])
def test_releasing_what_was_dropped_stalls_no_wait(emulator, tenant, other, call, dropped):
    thing = tenant.pinned(8, "u1") if dropped == "pinned array" else tenant.load_module(PROBES)
    emulator.stall_frees(True)
    with emulator.hold(other.stream):
        other.zeros(1, "u1")
        del thing
        promptly(tenant.synchronize if call == "synchronize" else lambda: tenant.pinned(8, "u1"))
        until(lambda: emulator.calls("cuMemHostUnregister") + emulator.calls("cuModuleUnload"))


@SMALL_DEVICE
def test_a_cache_gives_way_to_a_modules_variables(tenant, other):
    def module(mebibytes):
        return f".version 8.0\n.target sm_75\n.address_size 64\n.global .b8 a[{mebibytes * MIB}];"

    cache(other, 48)
    with pytest.raises(DriverError, match="OUT_OF_MEMORY"):
        tenant.load_module(module(100))
    assert (held(other), tenant.stats().module_bytes) == ([48], 0)
    assert tenant.load_module(module(32)).symbol("a").nbytes == 32 * MIB


def test_a_cache_gives_way_to_a_context(emulator, runtime, tenant):
    cache(tenant, 8)
    emulator.fail("cuCtxCreate", code=2)
    assert runtime.create_tenant("own", isolation="context_isolated").context_source == "created"
    assert held(tenant) == [0]


@SMALL_DEVICE
def test_a_small_module_takes_no_more_of_the_caches_than_it_needs(tenant, other):
    cache(other, *[8] * 8)
    tenant.load_module(".version 8.0\n.target sm_75\n.address_size 64\n.global .b8 a[1000000];")
    assert held(other) == [56]


@pytest.mark.emulator(memory="64MiB", queue_depth=4)
def test_nothing_is_added_to_a_donors_full_queue(emulator, tenant, other):
    flag = other.alloc(1)
    with emulator.hold(cache(other, 48).stream):
        for _ in range(4):
            flag.fill(1)
        request = waiting(emulator, tenant.alloc, 32 * MIB)  # It polls, and is not in the driver.
    assert request.result(PATIENCE).nbytes == 32 * MIB


def test_one_tenants_stalled_free_is_not_in_the_way_of_anothers(emulator, runtime, other):
    tenants = [cache(runtime.create_tenant(name, memory_limit=32 * MIB), 15) for name in "xy"]
    emulator.stall_frees(True)
    with emulator.hold(other.stream):
        other.zeros(1, "u1")
        assert [promptly(each.alloc, 20 * MIB).owner for each in tenants] == [t.id for t in tenants]


@SMALL_DEVICE
def test_no_neighbour_takes_a_reservation_while_it_changes_size(runtime, other):
    secure, done = runtime.create_tenant("secure", memory_limit=16 * MIB, reserve=True), []

    def grab():
        while not done:
            with pytest.raises(DriverError):
                other.alloc(50 * MIB)

    def resize():
        try:
            for _ in range(30):
                runtime.set_limits(secure, memory_limit=32 * MIB)
                joined = secure.alloc(24 * MIB)
                runtime.set_limits(secure, memory_limit=16 * MIB)
                joined.free()
                until(lambda: held(secure) == [16])
        finally:
            done.append(True)

    together(grab, resize)


def test_a_cache_gives_way_even_if_no_thread_can_be_started(runtime, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    tenant = cache(runtime.create_tenant("a", memory_limit=32 * MIB), 15)
    monkeypatch.setattr("gpuiso._native.host.worker.start_new_thread", refuse)
    assert tenant.alloc(20 * MIB).nbytes == tenant.stats().bytes_reserved
