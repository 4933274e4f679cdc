"""runtime.share: one copy of the weights, read by several tenants."""

import numpy as np
import pytest
from support.exchange import Exporter
from support.kernels import ORDINARY, PROBES
from support.threads import PATIENCE, in_background, until, waiting

from gpuiso import (
    ClosedError,
    DeviceFaultError,
    InvalidHandleError,
    OwnershipError,
    QuotaExceededError,
    Runtime,
    UnsupportedError,
)

MIB = 1 << 20
WEIGHTS = np.arange(8, dtype="f4")


@pytest.fixture
def weights(tenant):
    return tenant.to_device(WEIGHTS)


@pytest.mark.parametrize("options", [{}, {"isolation": "shared"}, {"sm_count": 8}], ids=str)
def test_a_share_is_the_borrowers_buffer_over_the_owners_memory(runtime, tenant, weights, options):
    borrower = runtime.create_tenant("b", memory_limit=256, **options)
    shared, total = runtime.share(weights.reshape(2, 4)[1], borrower), borrower.empty(4, "f4")
    assert (shared.ptr, shared.shape, shared.owner) == (weights.ptr + 16, (4,), borrower.id)
    assert borrower.buffer(shared.handle) is shared
    borrower.load_kernel(ORDINARY, "vec_add").launch(shared, shared, total, 4, grid=1, block=4)
    assert total.to_numpy().tolist() == [8, 10, 12, 14]
    assert (tenant.stats().bytes_in_use, runtime.stats().bytes_in_use) == (256, 512)
    with pytest.raises(OwnershipError):
        tenant.to_device(shared)


def test_nothing_of_gpuisos_writes_to_a_share(runtime, other, weights):
    shared, mine = runtime.share(weights, other), other.zeros(8, "f4")
    for target in (shared, shared[:].view("f4").reshape(8), other.adopt(Exporter(shared))):
        for write, argument in [
            (target.fill, 1),
            (target.fill_bytes, 1),
            (target.copy_from, WEIGHTS),
            (target.copy_from, mine),
            (mine.copy_to, target),
        ]:
            with pytest.raises(ValueError, match="read-only"):
                write(argument)
        assert target.__cuda_array_interface__["data"] == (weights.ptr, True)
        with pytest.raises(BufferError, match="read-only"):
            target.__dlpack__()
    other.to_device(shared).fill(1)
    assert weights.to_numpy().tolist() == WEIGHTS.tolist()


def test_only_the_part_that_was_shared_can_be_adopted_back(runtime, other, weights):
    _shared = runtime.share(weights[:4], other)
    with pytest.raises(OwnershipError):
        other.adopt(Exporter(weights[2:6]))


@pytest.mark.parametrize("on_the_side", [False, True])
def test_only_work_on_the_share_waits_for_the_owners_writes(
    emulator, runtime, tenant, other, weights, on_the_side
):
    stream = tenant.create_stream() if on_the_side else tenant.stream
    with emulator.hold(stream):
        weights.fill(7, stream=stream)
        shared = runtime.share(weights, other)
        in_background(lambda: (other.to_device([1]), other.synchronize())).result(PATIENCE)
        copy = other.empty(8, "f4")
        copy.copy_from(shared, blocking=False)
        reading = waiting(emulator, copy.to_numpy)
    assert reading.result(PATIENCE).tolist() == [7] * 8


def test_the_owners_later_work_holds_up_no_borrower(emulator, runtime, tenant, other, weights):
    shared = runtime.share(weights, other)
    with emulator.hold(tenant.stream):
        assert in_background(shared[3].item).result(PATIENCE) == 3


def test_the_owner_pays_until_the_last_holder_lets_go(runtime, other):
    owner, third = runtime.create_tenant("o", memory_limit=4 * MIB), runtime.create_tenant("c")
    weights = owner.zeros(MIB, "u4")
    weights.fill(5)
    first = runtime.share(weights, other)
    second = runtime.share(first, third)
    weights.free(), first.free()
    with pytest.raises(QuotaExceededError):
        owner.alloc(1)
    assert second[-1].item() == 5
    second.free()
    assert owner.alloc(4 * MIB).nbytes == 4 * MIB


def test_the_memory_is_not_reused_under_a_borrowers_queued_work(emulator, runtime, tenant, other):
    weights, copy = tenant.to_device(WEIGHTS), other.empty(8, "f4")
    with emulator.hold(other.stream):
        copy.copy_from(runtime.share(weights, other), blocking=False)
        weights.free()
        assert in_background(tenant.to_device, -WEIGHTS).result(PATIENCE).ptr != weights.ptr
    assert copy.to_numpy().tolist() == WEIGHTS.tolist()


def test_nor_under_a_consumer_that_outlasts_the_borrower(emulator, runtime, tenant, other, weights):
    capsule = runtime.share(weights, other).__dlpack__(max_version=(1, 0))
    other.close(), weights.free()
    with emulator.hold(0):
        del capsule
        assert tenant.empty(8, "f4").ptr != weights.ptr


def test_the_runtime_counts_a_share_after_its_owner_has_closed(driver):
    with Runtime(driver=driver, memory_limit=8 * MIB) as runtime:
        owner, borrower = runtime.create_tenant("a"), runtime.create_tenant("b")
        weights, _other = owner.zeros(6 * MIB, "u1"), owner.alloc(MIB)
        weights.fill(9)
        shared = runtime.share(weights, borrower)
        owner.close()
        assert runtime.stats().bytes_in_use == runtime.stats().bytes_reserved == 6 * MIB
        with pytest.raises(QuotaExceededError):
            borrower.alloc(3 * MIB)
        assert shared[-1].item() == 9
        shared.free()
        assert not borrower.alloc(8 * MIB).to_numpy().any()
        assert runtime.stats().bytes_reserved == 8 * MIB


@pytest.mark.parametrize("owner_first", [False, True])
def test_closing_the_runtime_ends_every_share(emulator, runtime, tenant, other, owner_first):
    owner, borrower = (other, tenant) if owner_first else (tenant, other)
    _shared = runtime.share(owner.to_device(WEIGHTS), borrower)
    runtime.close()
    until(lambda: runtime.stats().bytes_in_use == runtime.stats().bytes_reserved == 0)
    assert emulator.live_handles() == []


def test_what_cannot_be_shared_is_refused(driver, runtime, tenant, other, weights):
    own = runtime.create_tenant("own", isolation="context_isolated")
    freed, closed = tenant.alloc(1), runtime.create_tenant("closed")
    freed.free(), closed.close()
    with Runtime(driver=driver) as elsewhere:
        stranger = elsewhere.create_tenant("stranger")
        for buffer, borrower, error, cause in [
            (weights, own, UnsupportedError, "CONTEXT_ISOLATED"),
            (own.alloc(1), other, UnsupportedError, "CONTEXT_ISOLATED"),
            (tenant.load_module(PROBES).symbol("calls"), other, UnsupportedError, "variable"),
            (freed, other, InvalidHandleError, "freed"),
            (weights, closed, ClosedError, "closed"),
            (weights, stranger, OwnershipError, "another runtime"),
            (stranger.alloc(1), other, OwnershipError, "another runtime"),
            (WEIGHTS, other, TypeError, "Buffer"),
            (weights, "bob", TypeError, "Tenant"),
        ]:
            with pytest.raises(error, match=cause):
                runtime.share(buffer, borrower)
    weights.free()
    assert tenant.stats().bytes_in_use == other.stats().buffers == 0


def test_closed_owners_cannot_take_a_runtime_past_its_limit(driver):
    with Runtime(driver=driver, memory_limit=8 * MIB) as runtime:
        borrower, shares = runtime.create_tenant("b"), []
        with pytest.raises(QuotaExceededError):
            for _ in range(10):
                with runtime.create_tenant("loader", memory_limit=2 * MIB, reserve=True) as loader:
                    shares.append(runtime.share(loader.alloc(1), borrower))
        assert runtime.stats().bytes_reserved == 8 * MIB
        assert shares[0].item() == 0
        shares.clear()  # and their memory can be had at once
        runtime.create_tenant("next", memory_limit=8 * MIB, reserve=True)


def test_a_share_that_was_never_used_ends_at_once(emulator, runtime, tenant, other, weights):
    with emulator.hold(tenant.stream):
        runtime.share(weights, other)
        weights.free()
        assert tenant.stats().bytes_in_use == 0


def test_the_books_balance_after_a_fault(emulator, runtime, tenant, other, weights):
    _shared = runtime.share(weights, other)
    tenant.close()
    emulator.fail("cuStreamQuery", code=700)
    with pytest.raises(DeviceFaultError):
        other.synchronize()
    runtime.close()
    until(lambda: runtime.stats().bytes_in_use == runtime.stats().bytes_reserved == 0)
