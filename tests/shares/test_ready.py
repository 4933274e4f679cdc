"""await tenant.ready(): the launch that follows it never blocks the loop."""

import asyncio
from types import SimpleNamespace

import pytest
from support.kernels import PROBES
from support.threads import PATIENCE, in_background
from support.timed import busy

from gpuiso import ClosedError
from gpuiso._native.streams import awaiting


def counting(runtime, name, **options):
    tenant = runtime.create_tenant(name, **options)
    value = tenant.to_device([0])
    return tenant, value, tenant.load_kernel(PROBES, "increment").configure(1, 1).bind(value)


def run(coroutine):
    """On a thread, so that a blocked loop fails the test."""
    return in_background(asyncio.run, coroutine).result(PATIENCE)


async def still_waiting(coroutine):
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0.03)
    assert not task.done()
    return task


def test_it_ends_at_once_when_nothing_holds_a_launch_up(tenant):
    run(tenant.ready())
    tenant.close()
    with pytest.raises(ClosedError):
        run(tenant.ready())


@pytest.mark.parametrize("options", [{"max_in_flight": 2}, {"weight": 1}], ids=str)
@pytest.mark.parametrize("wrap", [lambda wait: wait, lambda wait: asyncio.wait_for(wait, PATIENCE)])
def test_coroutines_go_through_in_order_and_the_loop_runs_on(emulator, runtime, options, wrap):
    tenant, value, count = counting(runtime, "a", **options)
    order = []

    async def request(number):
        await wrap(tenant.ready())
        count()
        order.append(number)

    async def main():
        with emulator.hold(tenant.stream):
            requests = asyncio.gather(*map(request, range(200)))
            while len(order) < 2:
                await asyncio.sleep(0.001)
            await still_waiting(requests)
            assert order == [0, 1]
        await requests

    run(main())
    assert order == list(range(200))
    assert value.item() == 200


def test_the_launch_does_not_wait_however_late_it_comes(emulator, runtime):
    tenant, value, count = counting(runtime, "a", weight=1)
    rival, _, rivals_count = counting(runtime, "b", weight=1)

    async def main():
        await tenant.ready()
        with emulator.hold(rival.stream):
            await asyncio.to_thread(rivals_count.repeat, 2)
            count()
            assert not tenant.stream.done()
            waiter = await still_waiting(tenant.ready())
        await waiter

    run(main())
    assert value.item() == 1


@pytest.mark.parametrize("options", [{"max_in_flight": 2}, {"weight": 1}], ids=str)
def test_a_waiter_can_be_cancelled_or_see_its_tenant_close(emulator, runtime, options):
    tenant, _, count = counting(runtime, "a", **options)
    _, value, rivals_count = counting(runtime, "b", weight=1e-3)

    async def main():
        with emulator.hold(tenant.stream):
            count(), count()
            first, second = [await still_waiting(tenant.ready()) for _ in range(2)]
            first.cancel()
            with pytest.raises(TimeoutError):
                await asyncio.to_thread(tenant.close, 0)
            with pytest.raises(ClosedError):
                await second
            rivals_count.repeat(5)
            assert value.item() == 5

    run(main())


def test_the_launch_does_not_wait_though_an_eviction_comes_between(runtime, clock):
    culprit, tenant, third = (runtime.create_tenant(name, weight=1) for name in "abc")
    launch = busy(clock, tenant, 1e-5)
    launch.repeat(100), tenant.synchronize()
    busy(clock, culprit, 1e-3)(), culprit.synchronize()
    busy(clock, culprit, 1000, blocks=1)(), launch()
    asyncio.run(tenant.ready())
    with pytest.raises(TimeoutError):
        culprit.close(timeout=0)
    clock.sleep(0.05)
    launch()
    busy(clock, third, 1e-3).repeat(5), third.synchronize()
    assert clock.now < 0.1
    assert not tenant.stream.done()


def test_it_waits_for_a_cancel(emulator, runtime):
    tenant, value, count = counting(runtime, "a", fenced=True)

    async def main():
        with emulator.hold(tenant.stream):
            count()
            with pytest.raises(TimeoutError):
                tenant.cancel(0)
            waiter = await still_waiting(tenant.ready())
        await waiter
        count()

    run(main())
    assert value.item() == 1


@pytest.mark.parametrize("heavy_waits", [False, True])
def test_tenants_on_one_loop_get_their_shares(runtime, clock, monkeypatch, heavy_waits):
    # The poller's thread is not on the clock, so main() does its work.
    monkeypatch.setattr(awaiting, "_poller", SimpleNamespace(submit=lambda step: None))
    tenants = [runtime.create_tenant(str(weight), weight=weight) for weight in (1, 3)]
    longest = 0

    async def flood(tenant):
        nonlocal longest
        launch = busy(clock, tenant, 2e-4)
        while True:
            await tenant.ready()
            start = clock.now
            launch()
            longest = max(longest, clock.now - start)
            while heavy_waits and tenant is tenants[1] and not tenant.stream.done():
                await asyncio.sleep(0)

    async def main():
        tasks = [asyncio.create_task(flood(tenant)) for tenant in tenants]
        while clock.now < 0.2:
            clock.sleep(2e-5)
            awaiting._wake_ready()
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        awaiting._wake_ready()

    asyncio.run(main())
    light, heavy = (tenant.stats().gpu_seconds for tenant in tenants)
    assert heavy / light == pytest.approx(3, rel=0.1)
    assert longest < 1e-4
