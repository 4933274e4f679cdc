"""module_limit, pinned_limit, and changing limits while a tenant runs."""

import mmap

import pytest
from support.kernels import PROBES
from support.threads import PATIENCE, in_background, until, waiting
from support.toolchain import bundle

from gpuiso import (
    ClosedError,
    CompileError,
    DriverError,
    OwnershipError,
    QuotaExceededError,
    Runtime,
    UnsupportedError,
)

KIB, MIB = 1 << 10, 1 << 20


def with_array(nbytes):
    return f""".version 8.0\n.target sm_75\n.address_size 64
        .visible .global .b8 array[{nbytes}];\n.visible .entry k() {{ ret; }}"""


def test_a_module_beyond_the_limit_never_reaches_the_driver(emulator, runtime):
    tenant = runtime.create_tenant("a", module_limit="3MiB")
    _first = tenant.load_module(with_array(2 * MIB))
    assert 2 * MIB <= tenant.stats().module_bytes < 2 * MIB + KIB
    for size in (MIB, 2**62, 10**30):
        with pytest.raises(QuotaExceededError, match=r"3 MiB module_limit.*set_limits"):
            tenant.load_kernel(with_array(size), "k")
    assert (emulator.calls("cuModuleLoadDataEx"), tenant.stats().rejections) == (1, 3)
    assert runtime.stats().module_bytes == tenant.stats().module_bytes


def test_a_module_is_charged_until_its_last_user_is_dropped(runtime):
    tenant = runtime.create_tenant("a", module_limit="3MiB")
    for _ in range(3):
        kernel = tenant.load_kernel(with_array(2 * MIB), "k")
        symbol = kernel.module.symbol("array")
        kernel.unload()
        del kernel
        assert tenant.stats().module_bytes > 2 * MIB
        del symbol
        tenant.synchronize()
        assert tenant.stats().module_bytes == 0


def test_a_load_waits_for_the_unloading_that_makes_its_room(emulator, runtime):
    tenant = runtime.create_tenant("a", module_limit="3MiB")
    kernel = tenant.load_kernel(with_array(2 * MIB), "k")
    with emulator.hold(tenant.stream):
        kernel.launch(grid=1, block=1)
        kernel.unload()
        del kernel
        load = waiting(emulator, tenant.load_module, with_array(2 * MIB))
        assert emulator.calls("cuModuleLoadDataEx") == 1
    load.result(PATIENCE)
    assert emulator.calls("cuModuleUnload") == 1


def test_a_failed_load_is_refunded_while_its_error_is_still_held(tenant):
    with pytest.raises(CompileError) as _held:
        tenant.load_module(with_array(MIB).replace("ret", "nonsense"))
    assert tenant.stats().module_bytes == 0


def test_an_image_that_hides_its_size_is_refused_under_a_limit(runtime):
    tenant = runtime.create_tenant("a", module_limit="1GiB")
    with pytest.raises(UnsupportedError, match="--no-compress"):
        tenant.load_module(bundle(PROBES.read_bytes(), compress=True))


def test_pinned_arrays_are_charged_in_pages(emulator, runtime):
    tenant = runtime.create_tenant("a", pinned_limit=3 * mmap.PAGESIZE)
    arrays = [tenant.pinned(size, "u1") for size in (1, mmap.PAGESIZE + 1)]
    assert tenant.stats().pinned_bytes == runtime.stats().pinned_bytes == 3 * mmap.PAGESIZE
    for size in (1, 2**63 - 1):
        with pytest.raises(QuotaExceededError, match=r"0 bytes left of its .* pinned_limit"):
            tenant.pinned(size, "u1")
    assert emulator.calls("cuMemHostRegister") == 2
    arrays.pop()
    assert tenant.stats().pinned_bytes == mmap.PAGESIZE
    tenant.close()
    assert tenant.stats().pinned_bytes == 0


def test_the_driver_never_has_more_pinned_than_the_limit(emulator, runtime):
    tenant = runtime.create_tenant("a", pinned_limit=MIB)
    buffer = tenant.alloc(MIB)

    def replace():
        buffer.copy_from(tenant.pinned(MIB, "u1"), blocking=False)
        return tenant.pinned(MIB, "u1")

    with emulator.hold(tenant.stream):
        second = waiting(emulator, replace)
    assert second.result(PATIENCE).nbytes == MIB
    assert emulator.calls("cuMemHostUnregister") == 1


@pytest.mark.parametrize("reserve", [False, True])
def test_a_raised_limit_can_be_had_in_one_piece(runtime, reserve):
    tenant = runtime.create_tenant("a", memory_limit="4MiB", reserve=reserve)
    with pytest.raises(QuotaExceededError, match="set_limits"):
        tenant.alloc("10MiB")
    runtime.set_limits(tenant, memory_limit="10MiB")
    assert tenant.memory_limit == 10 * MIB
    assert tenant.stats().bytes_reserved == runtime.stats().bytes_in_use == 10 * MIB * reserve
    assert not tenant.alloc("10MiB").to_numpy().any()
    assert tenant.stats().bytes_reserved == 10 * MIB


@pytest.mark.parametrize("reserve", [False, True])
def test_a_lowered_limit_takes_nothing_away_but_the_cache(runtime, reserve):
    tenant = runtime.create_tenant("a", memory_limit="32MiB", reserve=reserve)
    kept = tenant.zeros(10 * MIB, "u1")
    tenant.alloc("20MiB").free()
    runtime.set_limits(tenant, memory_limit="4MiB")
    with pytest.raises(QuotaExceededError, match="0 bytes left of its 4 MiB"):
        tenant.alloc(1)
    assert not kept.to_numpy().any()
    until(lambda: runtime.stats().bytes_reserved == (32 if reserve else 10) * MIB)
    assert runtime.stats().bytes_in_use == (32 if reserve else 10) * MIB
    kept.free()
    left = 4 * MIB * reserve
    until(lambda: runtime.stats().bytes_reserved == runtime.stats().bytes_in_use == left)
    assert tenant.alloc("4MiB").nbytes == 4 * MIB


def test_lowering_a_busy_tenants_limit_does_not_wait_for_its_work(emulator, runtime, tenant):
    tenant.alloc("20MiB").free()
    with emulator.hold(tenant.stream):
        in_background(lambda: runtime.set_limits(tenant, memory_limit=0)).result(PATIENCE)
    until(lambda: tenant.stats().bytes_reserved == 0)


@pytest.mark.emulator(memory="64MiB")
@pytest.mark.parametrize(("limit", "error"), [(None, DriverError), ("32MiB", QuotaExceededError)])
def test_a_reservation_that_cannot_grow_changes_nothing(emulator, limit, error):
    with Runtime(driver=emulator.path, memory_limit=limit) as runtime:
        tenant = runtime.create_tenant("a", memory_limit="8MiB", reserve=True)
        before = runtime.stats().bytes_in_use, runtime.stats().bytes_reserved
        with pytest.raises(error):
            runtime.set_limits(tenant, pinned_limit=1, memory_limit="100MiB")
        assert (tenant.memory_limit, tenant.pinned_limit) == (8 * MIB, None)
        assert (runtime.stats().bytes_in_use, runtime.stats().bytes_reserved) == before
        with pytest.raises(QuotaExceededError):
            tenant.alloc("9MiB")


def test_limits_can_be_set_and_lifted(runtime, tenant):
    def requests():
        return tenant.alloc(1), tenant.pinned(1, "u1"), tenant.load_module(PROBES)

    _kept = requests()
    for name in ("memory_limit", "module_limit", "pinned_limit"):
        runtime.set_limits(tenant, **{name: 0})
        with pytest.raises(QuotaExceededError, match=name):
            requests()
        runtime.set_limits(tenant, **{name: None})
        assert getattr(tenant, name) is None
        requests()


@pytest.mark.parametrize("wider", [3, None])
def test_max_in_flight_changes_under_a_waiting_launch(
    emulator, runtime, tenant, increment, counter, wider
):
    runtime.set_limits(tenant, max_in_flight=2)
    with emulator.hold(tenant.stream):
        increment(counter), increment(counter)
        third = waiting(emulator, increment, counter)
        runtime.set_limits(tenant, max_in_flight=wider)
        third.result(PATIENCE)
    assert counter.item() == 3


def test_bad_changes_are_refused_whole(driver, runtime):
    tenant = runtime.create_tenant("a", memory_limit="1MiB", reserve=True)
    for limits, error, cause in [
        ({"memory_limit": None}, ValueError, "needs a memory_limit"),
        ({"max_kernels": 5}, TypeError, "not a limit that can change"),
        ({"max_in_flight": 0}, ValueError, "at least 1"),
        ({"module_limit": "1,5 GB"}, ValueError, "ambiguous"),
    ]:
        with pytest.raises(error, match=cause):
            runtime.set_limits(tenant, pinned_limit=5, **limits)
    with pytest.raises(TypeError, match="Tenant, not str"):
        runtime.set_limits("a", pinned_limit=5)
    with Runtime(driver=driver) as stranger, pytest.raises(OwnershipError, match="another runtime"):
        stranger.set_limits(tenant, pinned_limit=5)
    tenant.close()
    with pytest.raises(ClosedError):
        runtime.set_limits(tenant, pinned_limit=5)
    assert tenant.pinned_limit is None


def test_a_limit_that_was_lowered_stays_so_if_the_driver_fails_meanwhile(emulator, runtime, tenant):
    tenant.alloc("20MiB").free()
    tenant.synchronize()
    emulator.fail("cuMemFree")
    runtime.set_limits(tenant, memory_limit=0)
    until(lambda: tenant.stats().bytes_reserved == tenant.memory_limit)
