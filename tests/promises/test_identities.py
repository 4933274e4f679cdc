"""The driver reuses handles and the system thread ids, so neither may stand for an object."""

import asyncio
import threading

import pytest
from support.kernels import PROBES
from support.threads import PATIENCE, waiting

from gpuiso import InvalidHandleError, OwnershipError, Runtime


def test_an_await_does_not_wait_for_a_closed_stream_that_had_its_handle(emulator, tenant, other):
    async def main():
        slow = tenant.create_stream()
        with emulator.hold(slow):
            first = asyncio.ensure_future(slow.synchronize_async())
            await asyncio.sleep(0)
            slow.close()
            fast = other.create_stream()
            assert fast.handle == slow.handle
            with emulator.hold(fast):
                second = asyncio.ensure_future(fast.synchronize_async())
                await asyncio.sleep(0)
            await asyncio.wait_for(second, PATIENCE)
            assert not first.done()
        await first

    asyncio.run(main())


def test_a_reused_handle_names_the_stream_that_has_it_now(emulator, tenant, other):
    old = tenant.create_stream()
    old.close()
    new = other.create_stream()
    assert new.handle == old.handle
    del old
    assert other.adopt_stream(new.handle) is new
    with pytest.raises(OwnershipError):
        tenant.adopt_stream(new.handle)


def test_no_runtime_knows_anothers_handles(driver):
    with Runtime(driver=driver) as first, Runtime(driver=driver) as second:
        # More tenants than the registry has stripes, so that some share one.
        alices = [first.create_tenant(str(n)) for n in range(65)]
        bob = second.create_tenant("bob")
        his = {bob.alloc(1).to_handle(), bob.load_kernel(PROBES, "nothing").id}
        hers = {alice.alloc(0).to_handle() for alice in alices}
        hers.add(alices[0].load_kernel(PROBES, "nothing").id)
        assert not his & hers
        for handle in hers:
            for look_up in (bob.buffer, bob.kernel):
                with pytest.raises(InvalidHandleError):
                    look_up(handle)
        with pytest.raises(InvalidHandleError):
            first.memory.lookup(bob.alloc(1).to_handle(), bob.id)


def test_a_closing_tenants_name_is_free(emulator, runtime, tenant):
    with emulator.hold(tenant.stream):
        closing = waiting(emulator, tenant.close)
        with pytest.raises(InvalidHandleError):
            runtime.tenant("alice")
        assert runtime.stats().tenants == 0
        successor = runtime.create_tenant("alice")
    closing.result()
    assert runtime.tenant("alice") is successor
    with pytest.raises(ValueError, match="already a tenant named 'alice'"):
        runtime.create_tenant("alice")


def test_a_new_thread_does_not_inherit_the_capture_of_one_that_ended(tenant, increment, counter):
    graph = tenant.capture()
    for call in [graph.__enter__] + [lambda: increment(counter)] * 5:
        thread = threading.Thread(target=call)
        thread.start()
        thread.join()
    assert counter.to_numpy() == 5
