"""For each public operation, each driver call that it makes fails once."""

import gc

import pytest
from operations import CASES, OPERATIONS, TENANTS, Scene, open_runtime
from support.driver import RawDriver
from support.injection import STRIDE, cheap_collections
from support.threads import in_background

import gpuiso
from gpuiso import GpuIsoError, Runtime
from gpuiso.testing import Emulator

UNKNOWN, OUT_OF_MEMORY = 999, 2
# A wait repeats these for as long as it polls, and its turns are all alike.
MOST_FAILURES = {"cuEventQuery": 3, "cuStreamQuery": 3} | dict.fromkeys(
    ["cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuThreadExchangeStreamCaptureMode"],
    24,
)


def calls_made(emulator, operation, options):
    with open_runtime(emulator) as runtime:
        scene = Scene(runtime, options)
        emulator.reset_calls()
        operation(scene)
        return emulator.calls()


def fail_once(emulator, operation, options, function, nth, code):
    """True if the failure surfaced. Timing can spare a call, and some failures are overcome."""
    raw = RawDriver(emulator.path)
    theirs = raw.create_context()
    with open_runtime(emulator) as runtime:
        scene = Scene(runtime, options)
        before = runtime.stats()
        emulator.fail(function, nth, code)
        surfaced = None
        try:
            operation(scene)
        except GpuIsoError as error:
            surfaced = str(error)
        emulator.clear_failures()
        assert raw.current_context() == theirs
        if surfaced:
            assert f"({code})" in surfaced or "OUT_OF_MEMORY" in surfaced
            operation(scene)
        if not scene.tenant.closed:
            gc.collect(0)
            assert scene.tenant.to_device([5]).to_numpy() == 5
            scene.tenant.synchronize()
            assert scene.tenant.stats().bytes_in_use == before.bytes_in_use
    assert runtime.stats().bytes_in_use == runtime.stats().bytes_reserved == 0
    raw.destroy_context(theirs)
    emulator.assert_clean()
    return surfaced is not None


@pytest.mark.emulator(mps=True)
@pytest.mark.parametrize(("name", "tenant"), CASES[::STRIDE])
@cheap_collections()
def test_each_call_of_an_operation_fails_once(emulator, name, tenant):
    operation, options = OPERATIONS[name], TENANTS[tenant]
    surfaced = 0
    for function, count in calls_made(emulator, operation, options).items():
        for nth in range(1, min(count, MOST_FAILURES.get(function, count)) + 1):
            for code in [UNKNOWN, OUT_OF_MEMORY] if function == "cuMemAlloc" else [UNKNOWN]:
                case = in_background(fail_once, emulator, operation, options, function, nth, code)
                if error := case.exception():
                    raise AssertionError(f"when call {nth} of {function} fails") from error
                surfaced += case.result()
    assert surfaced


@pytest.mark.emulator
def test_each_call_of_opening_a_runtime_fails_once():
    with Emulator() as emulator:
        Runtime(driver=emulator.path).close()
        calls = emulator.calls()
    del calls["cuGetProcAddress"]  # A driver that lacks a symbol is tested as an old one.
    assert len(calls) > 5
    for function, count in calls.items():
        for nth in range(1, count + 1):
            with Emulator() as emulator:
                emulator.fail(function, nth, UNKNOWN)
                with pytest.raises(gpuiso.DriverError, match=function):
                    Runtime(driver=emulator.path)
                with Runtime(driver=emulator.path) as runtime:
                    assert runtime.create_tenant("a").to_device([5]).to_numpy() == 5
                emulator.assert_clean()
