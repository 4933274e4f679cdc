"""Several devices, and runtime.copy between tenants, runtimes and devices."""

import gc

import numpy as np
import pytest
from support.exchange import Exporter
from support.kernels import PROBES
from support.threads import PATIENCE, in_background, until

import gpuiso
from gpuiso import (
    ClosedError,
    DriverError,
    InvalidHandleError,
    OwnershipError,
    Runtime,
    UnsupportedError,
)
from gpuiso.testing import Emulator

DATA = np.arange(8, dtype="u4")
KINDS = [
    {},
    {"isolation": "shared"},
    {"isolation": "context_isolated"},
    {"sm_count": 8},
    {"weight": 1, "fenced": True},
]
two_devices = pytest.mark.emulator(devices=2)


@pytest.fixture
def last_runtime(request, driver, runtime):
    """A second runtime, on another device if there is one."""
    with Runtime(len(gpuiso.devices(driver)) - 1, driver=driver) as opened:
        yield opened
        if "emulator" in request.fixturenames:
            request.getfixturevalue("emulator").release()


@pytest.fixture(params=["tenant", "context", "device"])
def far(request, runtime, last_runtime):
    """A tenant that is that far from `tenant`."""
    if request.param == "device":
        return last_runtime.create_tenant("far")
    level = "context_isolated" if request.param == "context" else "stream_isolated"
    return runtime.create_tenant("far", isolation=level)


def increment(tenant, stream=None):
    return tenant.load_kernel(PROBES, "increment").configure(1, 1, stream=stream)


@pytest.mark.emulator(devices=3, memory="1GiB")
def test_devices_are_listed_by_number_without_making_a_context(emulator):
    listed = gpuiso.devices(emulator.path)
    assert [info.total_memory for info in listed] == [1 << 30] * 3
    assert emulator.calls("cuDevicePrimaryCtxRetain") == 0
    for number, info in enumerate(listed):
        with Runtime(number, driver=emulator.path) as runtime:
            assert (runtime.device, runtime.info) == (number, info)


@pytest.mark.parametrize("receiving", KINDS, ids=str)
@pytest.mark.parametrize("sending", KINDS, ids=str)
@pytest.mark.parametrize("on", ["the devices there are", pytest.param("two", marks=two_devices)])
def test_a_copy_goes_between_any_two_kinds_of_tenant(runtime, last_runtime, sending, receiving, on):
    sender = runtime.create_tenant("a", **sending)
    receiver = last_runtime.create_tenant("b", **receiving)
    there, back = receiver.zeros(8, "u4"), sender.zeros(8, "u4")
    runtime.copy(there[2:], sender.to_device(DATA)[:6])
    increment(receiver)(there[2:])
    runtime.copy(back, there)
    assert back.to_numpy().tolist() == [0, 0, 1, 1, 2, 3, 4, 5]


@two_devices
@pytest.mark.parametrize("held", ["source", "target"])
@pytest.mark.parametrize("on_the_side", [False, True])
def test_a_copy_lies_between_the_earlier_and_the_later_work_of_both_sides(
    emulator, runtime, tenant, far, held, on_the_side
):
    source, target = tenant.to_device(np.uint32([10])), far.zeros(1, "u4")
    streams = [each.create_stream() if on_the_side else each.stream for each in (tenant, far)]
    here, there = increment(tenant, streams[0]), increment(far, streams[1])
    fresh = [tenant.create_stream(), far.create_stream()]
    hold = emulator.hold(streams[held == "target"])
    here(source), there(target)
    runtime.copy(target, source)
    here(source), there(target)
    seen = [tenant.empty(1, "u4"), far.empty(1, "u4")]
    seen[0].copy_from(source, False, stream=fresh[0])
    seen[1].copy_from(target, False, stream=fresh[1])
    for stream in (*streams, *fresh):
        with pytest.raises(TimeoutError):
            stream.synchronize(0.005)
    hold.release()
    assert (source.item(), target.item()) == (12, 12)


@two_devices
@pytest.mark.parametrize("ending", ["reuse", "trim", "close"])
def test_the_source_outlasts_a_queued_copy(emulator, runtime, tenant, far, ending):
    source, target = tenant.to_device(DATA), far.zeros(8, "u4")
    hold = emulator.hold(far.stream)
    runtime.copy(target, source)
    source.free()
    if ending == "reuse":
        tenant.empty(8, "u4").fill(99)
    done = in_background(tenant.synchronize if ending == "reuse" else getattr(tenant, ending))
    with pytest.raises(TimeoutError):
        done.result(0.05)
    hold.release()
    done.result(PATIENCE)
    assert target.to_numpy().tolist() == DATA.tolist()


@two_devices
def test_a_share_outlasts_a_queued_copy_from_it(emulator, runtime, tenant, other, far):
    weights, target = other.to_device(DATA), far.zeros(8, "u4")
    with emulator.hold(far.stream):
        runtime.copy(target, runtime.share(weights, tenant))
        weights.free()
        gc.collect()
        tenant.alloc(1), other.empty(8, "u4").fill(99)
        other.synchronize()
    assert target.to_numpy().tolist() == DATA.tolist()


@two_devices
def test_an_array_adopted_on_a_stream_since_closed_is_copied_before_the_call_ends(
    emulator, runtime, tenant, far
):
    with tenant.create_stream() as stream:
        source = tenant.adopt(Exporter(tenant.to_device(DATA)), stream=stream)
    target = far.zeros(8, "u4")
    with emulator.hold(far.stream):
        copying = in_background(runtime.copy, target, source)
        with pytest.raises(TimeoutError):
            copying.result(0.05)
    copying.result(PATIENCE)
    assert target.to_numpy().tolist() == DATA.tolist()


@two_devices
@pytest.mark.parametrize("function", ["cuEventRecord", "cuStreamWaitEvent"])
def test_a_failure_after_the_copy_is_queued_still_protects_the_source(
    emulator, runtime, tenant, far, function
):
    source, target = tenant.to_device(DATA), far.zeros(8, "u4")
    with emulator.hold(far.stream):
        emulator.fail(function)
        with pytest.raises(DriverError, match=function):
            runtime.copy(target, source)
        source.fill(99)
        assert not tenant.stream.done()
    assert target.to_numpy().tolist() == DATA.tolist()


@two_devices
def test_a_copy_of_a_modules_variable_is_ordered_with_every_stream(emulator, runtime, tenant, far):
    module, side, target = tenant.load_module(PROBES), tenant.create_stream(), far.zeros(1, "u4")
    with emulator.hold(side):
        increment(tenant, side)(module.symbol("calls").view("u4"))
        runtime.copy(target, module.symbol("calls").view("u4"))
        with pytest.raises(TimeoutError):
            far.synchronize(0.02)
    assert target.item() == 1


@pytest.mark.parametrize("weighted_sends", [False, True])
def test_a_copy_that_waits_keeps_no_turn_from_a_third_tenant(
    emulator, runtime, tenant, weighted_sends
):
    weighted, third = (runtime.create_tenant(name, weight=1) for name in "ab")
    own, theirs = weighted.to_device(DATA), tenant.to_device(DATA)
    with emulator.hold(tenant.stream):
        theirs.fill(1)
        copying = in_background(runtime.copy, *((theirs, own) if weighted_sends else (own, theirs)))
        with pytest.raises(TimeoutError):
            copying.result(0.05)
        weighted.zeros(1, "u4")
        assert in_background(lambda: third.zeros(1, "u4").item()).result(PATIENCE) == 0
    copying.result(PATIENCE)
    assert own.to_numpy().tolist() == theirs.to_numpy().tolist()


@two_devices
def test_copies_in_opposite_directions_do_not_deadlock(runtime, tenant, far):
    def repeat(target, source):
        for _ in range(200):
            runtime.copy(target, source)

    near, away = tenant.to_device(DATA), far.to_device(DATA)
    both = [in_background(repeat, near[:4], away[4:]), in_background(repeat, away[:4], near[4:])]
    until(lambda: all(each.done() for each in both))
    assert [each.result() for each in both] == [None, None]
    assert near.to_numpy().tolist() == away.to_numpy().tolist() == [4, 5, 6, 7] * 2


def test_a_copy_within_a_tenant_or_of_nothing_is_allowed(runtime, tenant, other):
    data = tenant.to_device(DATA)
    runtime.copy(data[:4], data[4:])
    runtime.copy(data, data)
    runtime.copy(other.empty(0, "u4"), data[:0])
    raw = other.alloc(32)
    runtime.copy(raw, data)
    assert raw.view("u4").to_numpy().tolist() == [4, 5, 6, 7] * 2


def test_a_copy_that_cannot_be_right_is_refused(runtime, last_runtime, tenant, other):
    data, target, freed = tenant.to_device(DATA), other.zeros(8, "u4"), other.zeros(8, "u4")
    freed.free()
    with runtime.create_tenant("gone") as gone:
        closed = gone.zeros(8, "u4")
    shared = runtime.share(data, other)
    for dst, src, error, cause in [
        (target[1:], data, ValueError, "sizes must be equal"),
        (target.view("f4"), data, TypeError, "never converts"),
        (shared, target, ValueError, "read-only"),
        (data[1:], shared[:-1], ValueError, "overlap"),
        (target, DATA, TypeError, "src must be"),
        (freed, data, InvalidHandleError, "freed"),
        (data, freed, InvalidHandleError, "freed"),
        (closed, data, ClosedError, "gone"),
        (data, closed, ClosedError, "gone"),
    ]:
        with pytest.raises(error, match=cause):
            runtime.copy(dst, src)
    with pytest.raises(OwnershipError, match="another runtime"):
        last_runtime.copy(target, data)
    for capturing in (tenant, other):
        with capturing.capture(), pytest.raises(UnsupportedError, match="capture"):
            runtime.copy(target, data)
    assert (data.to_numpy().tolist(), target.to_numpy().any()) == (DATA.tolist(), False)


def test_a_copy_between_two_driver_libraries_is_refused(emulator, runtime, tenant):
    with Emulator() as second, Runtime(driver=second.path) as stranger:
        target = stranger.create_tenant("a").zeros(8, "u4")
        with pytest.raises(UnsupportedError, match="different driver"):
            runtime.copy(target, tenant.to_device(DATA))
