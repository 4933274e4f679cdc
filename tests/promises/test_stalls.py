"""Any driver call may wait behind a module load, so none may hold the GIL."""

import ctypes

import pytest
from operations import CASES, OPERATIONS, TENANTS, Scene, open_runtime
from support.kernels import PROBES
from support.scripts import run_quietly

from gpuiso.cli import main


@pytest.fixture
def calls_with_the_gil(emulator):
    emulator._library.gpuisoEmulatorWatchGil(
        ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p)
    )
    return lambda: set(emulator._report("calls with the GIL"))


@pytest.mark.emulator(mps=True)
@pytest.mark.parametrize(("name", "tenant"), CASES)
def test_no_operation_calls_the_driver_with_the_gil(emulator, calls_with_the_gil, name, tenant):
    with open_runtime(emulator) as runtime:
        OPERATIONS[name](Scene(runtime, TENANTS[tenant]))
    assert calls_with_the_gil() == set()


@pytest.mark.emulator(mps=True)
def test_nor_does_describing_the_device(emulator, calls_with_the_gil):
    assert main(["info", "--driver", emulator.path]) == 0
    assert calls_with_the_gil() == set()


def test_a_launch_does_when_asked_to(calls_with_the_gil, tenant):
    tenant.load_kernel(PROBES, "nothing").configure(1, 1, hold_gil=True)()
    assert calls_with_the_gil() == {"cuLaunchKernel"}


@pytest.mark.emulator
def test_python_runs_on_while_a_load_stalls_other_tenants():
    """In a process of its own, since a call that kept the GIL would freeze the tests."""
    script = """
        from gpuiso import Runtime
        from gpuiso.testing import Emulator
        from support.kernels import PROBES
        from support.threads import in_background, until

        with Emulator() as emulator, Runtime(driver=emulator.path) as runtime:
            busy, loader = runtime.create_tenant("busy"), runtime.create_tenant("loader")
            own = runtime.create_tenant("own", isolation="context_isolated")
            kernel = busy.load_kernel(PROBES, "nothing")
            event = own.stream.record()
            emulator.stall_loads(True)
            emulator.reset_calls()
            with emulator.hold(busy.stream):
                calls = [in_background(loader.load_kernel, PROBES, "nothing")]
                until(lambda: emulator.calls("cuModuleLoadDataEx"))
                calls += map(in_background, [
                    lambda: kernel.launch(grid=1, block=1),
                    lambda: kernel.configure(1, 1, shared_bytes="64KiB"),
                    lambda: event.elapsed_ms(event),
                    lambda: own.alloc("4MiB"),
                    lambda: runtime.create_tenant("late"),
                ])
                until(lambda: emulator.calls().total() - emulator.calls("cuCtxGetCurrent")
                      - emulator.calls("cuThreadExchangeStreamCaptureMode") >= len(calls))
                print(sum(call.done() for call in calls))
            print([call.exception() for call in calls].count(None))
    """
    assert run_quietly(script) == "0\n6\n"
