"""spare_sms and max_priority."""

import gc

import pytest
from support.kernels import PROBES
from support.timed import busy, until_time

import gpuiso
from gpuiso import ActorHints, CudaStreamConfig, Priority, Runtime, UnsupportedError


def slowest_request(emulator, spare_sms, flooded):
    with Runtime(driver=emulator.path, spare_sms=spare_sms) as runtime:
        urgent = runtime.create_tenant("urgent", priority=Priority.HIGH)
        flooder = runtime.create_tenant("flooder", max_in_flight=4)
        with emulator.simulate() as clock:
            launch, latencies = busy(clock, urgent, 5e-5, blocks=16), []

            def request():
                start = clock.now
                launch.repeat(10), urgent.synchronize()
                latencies.append(clock.now - start)

            flood = until_time(clock, 0.02 * flooded, busy(clock, flooder, 5e-3, blocks=1000))
            clock.run(flood, until_time(clock, 0.02, request))
        return max(latencies)


def test_spare_sms_keep_a_request_as_fast_as_alone(emulator):
    alone = slowest_request(emulator, 0, flooded=False)
    assert slowest_request(emulator, 16, flooded=True) < 1.2 * alone
    assert slowest_request(emulator, 0, flooded=True) > 5 * alone


@pytest.mark.parametrize(("spare", "left"), [(1, 128), (4, 128), (5, 120), (16, 112), (124, 8)])
def test_every_tenant_but_the_urgent_stays_off_them(emulator, spare, left):
    with Runtime(driver=emulator.path, spare_sms=spare) as runtime:
        tenants = [runtime.create_tenant(str(each), priority=each) for each in Priority]
        assert [tenant.sm_count for tenant in tenants] == [left, left, 132]
        runtime.create_tenant("share", sm_count=left)
        assert len(set(emulator.sm_partitions())) == 1
        with pytest.raises(UnsupportedError, match="0 of the device's 132 are left"):
            runtime.create_tenant("more", sm_count=1)


def test_tenants_that_share_the_other_sms_compute(driver):
    with Runtime(driver=driver, spare_sms=16) as runtime:
        tenants = [runtime.create_tenant(name, weight=1) for name in "ab"]
        tenants.append(runtime.create_tenant("urgent", priority=Priority.HIGH))
        assert tenants[0].sm_count <= tenants[2].sm_count - 16
        values = [tenant.zeros((), "u4") for tenant in tenants]
        for tenant, value in zip(tenants, values, strict=True):
            tenant.load_kernel(PROBES, "increment").configure(1, 1).bind(value).repeat(100)
        assert [value.item() for value in values] == [100] * 3


def test_runtimes_keep_the_same_sms_clear_until_they_go(emulator, runtime):
    first, second = (Runtime(driver=emulator.path, spare_sms=count) for count in (16, 32))
    first.create_tenant("a"), second.create_tenant("b")
    wide, narrow = sorted(emulator.sm_partitions(), key=len, reverse=True)
    assert narrow < wide
    with pytest.raises(UnsupportedError, match="96 of"):
        runtime.create_tenant("c", sm_count=128)
    second.close()
    del first
    gc.collect()
    runtime.create_tenant("c", sm_count=128)
    with pytest.raises(UnsupportedError, match="another runtime's tenant"):
        Runtime(driver=emulator.path, spare_sms=16)


def test_what_cannot_be_kept_off_them_is_refused(emulator):
    with Runtime(driver=emulator.path, spare_sms=8) as runtime:
        for isolation in ("shared", "context_isolated"):
            with pytest.raises(UnsupportedError, match="kept off the runtime's spare SMs"):
                runtime.create_tenant("a", isolation=isolation)
        with pytest.raises(UnsupportedError, match="cannot adopt a stream"):
            runtime.create_tenant("a").adopt_stream(0)
        with pytest.raises(UnsupportedError, match="Leave sm_count out"):
            runtime.create_tenant("b", priority="high", sm_count=8)
        runtime.create_tenant("b", priority="high").adopt_stream(0)


@pytest.mark.parametrize("count", [125, 132, 133, 10**12])
def test_more_spare_sms_than_there_can_be(emulator, count):
    with pytest.raises(UnsupportedError, match=f"{count} spare SMs.*has 132.*at most 124"):
        Runtime(driver=emulator.path, spare_sms=count)


@pytest.mark.emulator(driver_version=12000)
def test_spare_sms_need_green_contexts_and_a_count(emulator):
    with pytest.raises(UnsupportedError, match=r"spare SMs.*12\.5"):
        Runtime(driver=emulator.path, spare_sms=8)
    with pytest.raises(ValueError, match="spare_sms must be at least 0"):
        Runtime(driver=emulator.path, spare_sms=-1)


def test_max_priority_binds_every_way_to_a_stream(runtime, isolation):
    tenant = runtime.create_tenant("a", isolation=isolation, max_priority=Priority.LOW)
    pool, each = gpuiso.PooledAllocator(tenant, 2), gpuiso.PerActorAllocator(tenant)
    manager = gpuiso.CudaStreamManager(tenant)
    for attempt in (
        lambda: tenant.create_stream(Priority.HIGH),
        lambda: tenant.create_stream(-1),
        lambda: pool.acquire(ActorHints(Priority.HIGH)),
        lambda: each.acquire(ActorHints(Priority.NORMAL)),
        lambda: manager.create_stream("high"),
        lambda: gpuiso.CudaStreamManager(tenant, CudaStreamConfig(Priority.HIGH)),
        lambda: runtime.create_tenant("b", priority="normal", max_priority="low"),
    ):
        with pytest.raises(UnsupportedError, match="its max_priority is low"):
            attempt()
    unnamed = tenant.stream, tenant.create_stream(), pool.acquire(), each.acquire()
    assert {s.priority for s in (*unnamed, manager.stream(manager.create_stream()))} == {0}


def test_max_priority_raises_nobody(runtime, other):
    tenant = runtime.create_tenant("a", max_priority=Priority.HIGH)
    assert tenant.stream.priority == other.stream.priority > tenant.create_stream("high").priority


def test_max_priority_binds_adopted_streams(runtime, raw, their_stream):
    tenant = runtime.create_tenant("a", max_priority=Priority.LOW)
    urgent = raw.create_stream(priority=-1)
    with pytest.raises(UnsupportedError, match="priority -1, which is above its max_priority"):
        tenant.adopt_stream(urgent)
    raw.destroy_stream(urgent)
    assert tenant.adopt_stream(their_stream).priority == 0
