"""Opening a driver, and making and closing tenants."""

import gc
import logging
import os
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from support.kernels import ORDINARY
from support.scripts import ROOT, run_python, run_quietly
from support.threads import in_background, until

import gpuiso
from gpuiso import (
    ClosedError,
    DriverError,
    DriverNotFoundError,
    InstanceId,
    InvalidHandleError,
    IsolationKind,
    Runtime,
)


def test_the_main_job_runs_at_every_level(any_tenant):
    x = any_tenant.to_device(np.arange(1024, dtype=np.float32))
    y = any_tenant.zeros(1024, np.float32)
    saxpy = any_tenant.load_kernel(ORDINARY.read_text(), "saxpy").configure(grid=4, block=256)
    for _ in range(1000):
        saxpy(1024, 2.0, x, y)
    assert np.array_equal(y.to_numpy(), 2000 * np.arange(1024))
    assert any_tenant.stats().launches == 1000


def test_isolation_kinds_have_stable_names(runtime):
    names = ["shared", "stream_isolated", "context_isolated"]
    assert [str(kind) for kind in IsolationKind] == [kind.value for kind in IsolationKind] == names
    assert runtime.create_tenant("a").isolation is IsolationKind.default()
    assert IsolationKind.default() is IsolationKind.STREAM_ISOLATED
    assert runtime.create_tenant("b", isolation="shared").isolation is IsolationKind.SHARED


def test_each_level_has_the_context_and_stream_that_it_promises(runtime, raw):
    shared, own_stream, own_context = (
        [runtime.create_tenant(f"{kind}{n}", isolation=kind) for n in range(2)]
        for kind in IsolationKind
    )
    primary = raw.primary_context()
    assert [tenant.stream.handle for tenant in shared] == [0, 0]
    streams = [tenant.stream.handle for tenant in own_stream + own_context]
    assert len(set(streams)) == 4
    assert [raw.flags_of(stream) for stream in streams[:2]] == [1, 1]  # non-blocking
    contexts = [raw.context_of(stream) for stream in streams]
    assert contexts[:2] == [primary, primary]
    assert len(set(contexts)) == 3
    assert {tenant.context_source for tenant in shared + own_stream} == {"primary"}
    assert own_context[0].context_source == ("mps" if runtime.info.mps else "created")


def test_a_name_is_free_again_after_closing_but_an_id_never_is(runtime):
    first = runtime.create_tenant("a b/é")
    assert runtime.tenant("a b/é") is first
    with pytest.raises(ValueError, match="already a tenant named"):
        runtime.create_tenant("a b/é")
    first.close()
    with pytest.raises(InvalidHandleError, match="no tenant named"):
        runtime.tenant("a b/é")
    second = runtime.create_tenant("a b/é")
    assert isinstance(second.id, InstanceId)
    assert second.id > first.id
    assert runtime.tenants() == [second]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"name": ""}, ValueError, "empty"),
        ({"name": 3}, TypeError, "must be a str"),
        ({"isolation": "process"}, ValueError, "'stream_isolated'"),
        ({"memory_limit": -1}, ValueError, "memory_limit"),
        ({"memory_limit": "1,5 GB"}, ValueError, "ambiguous"),
        ({"memory_limit": 2**64}, OverflowError, "memory_limit"),
        ({"reserve": True}, ValueError, "needs a memory_limit"),
        ({"priority": 0.5}, TypeError, "priority"),
        ({"max_kernels": -1}, ValueError, "max_kernels"),
        ({"max_in_flight": 0}, ValueError, "max_in_flight"),
        ({"sm_count": 0}, ValueError, "sm_count"),
    ],
)
def test_bad_options_are_named_and_leave_no_tenant(runtime, options, error, cause):
    with pytest.raises(error, match=cause):
        runtime.create_tenant(**{"name": "a", **options})
    assert runtime.tenants() == []
    assert runtime.create_tenant("a").name == "a"


def test_everything_of_a_closed_tenant_says_so(runtime, any_tenant):
    tenant = any_tenant
    x, stream, event = tenant.zeros(4, np.float32), tenant.create_stream(), tenant.stream.record()
    kernel = tenant.load_kernel(ORDINARY, "vec_add")
    launcher = kernel.configure(1, 4)
    bound = launcher.bind(x, x, x, 4)
    with tenant.capture() as graph:
        bound()
    tenant.close()
    tenant.close()
    for call in [
        *(x.to_numpy, x.free, x.to_handle, stream.done, stream.synchronize, stream.record),
        *(event.done, bound, graph.launch, kernel.unload, tenant.synchronize, tenant.trim),
        *(tenant.create_stream, tenant.create_event, tenant.capture, tenant.__enter__),
        lambda: tenant.alloc(1),
        lambda: tenant.pinned(1, np.uint8),
        lambda: tenant.buffer(x.handle),
        lambda: tenant.load_module(ORDINARY),
        lambda: kernel.module.kernel("saxpy"),
        lambda: kernel.configure(1, 1),
        lambda: kernel.launch(x, x, x, 4, grid=1, block=1),
        lambda: launcher(x, x, x, 4),
        lambda: x.fill_bytes(0),
        lambda: x[1:],
    ]:
        with pytest.raises(ClosedError, match="'carol' is closed"):
            call()
    stats = tenant.stats()
    assert (stats.bytes_in_use, stats.bytes_reserved, stats.buffers, stats.kernels) == (0, 0, 0, 0)
    assert runtime.stats().bytes_reserved == 0


def test_closing_the_runtime_closes_its_tenants(runtime, tenant):
    runtime.close()
    assert tenant.closed
    with pytest.raises(ClosedError, match="runtime is closed"):
        runtime.create_tenant("late")


def test_buffers_outlive_a_dropped_runtime_and_then_all_is_returned(emulator):
    x = Runtime(driver=emulator.path).create_tenant("a").to_device([1, 2])
    gc.collect()
    assert x.to_numpy().tolist() == [1, 2]
    del x
    gc.collect()
    until(lambda: emulator.live_handles() == [])


def test_the_callers_context_is_current_again_after_each_call(runtime, isolation, raw):
    def work():
        theirs = raw.create_context()
        with runtime.create_tenant("a", isolation=isolation) as tenant:
            assert raw.current_context() == theirs
            x = tenant.to_device(np.ones(4, np.float32))
            tenant.load_kernel(ORDINARY, "vec_add").launch(x, x, x, 4, grid=1, block=4)
            assert raw.current_context() == theirs
            assert x.to_numpy().tolist() == [2] * 4
        assert raw.current_context() == theirs
        raw.destroy_context(theirs)
        assert raw.current_context() == 0

    in_background(work).result()


def test_closing_leaves_other_libraries_primary_context_alone(emulator, runtime, tenant):
    runtime.close()
    assert not [
        name for name in emulator.calls() if "PrimaryCtxRe" in name and "Retain" not in name
    ]
    assert emulator.calls("cuCtxSynchronize") == 0


@pytest.mark.emulator(memory="1GiB", driver_version=12000, sm_count=20, compute_capability=(9, 0))
def test_info_reports_the_device(runtime):
    info = runtime.info
    assert (info.driver_version, info.total_memory, info.sm_count) == (12000, 1 << 30, 20)
    assert (info.emulated, info.mps, info.compute_capability) == (True, False, (9, 0))


@pytest.mark.emulator(driver_version=12000)
def test_the_oldest_driver_runs_the_main_job(any_tenant):
    x = any_tenant.to_device(np.ones(4, np.float32))
    any_tenant.load_kernel(ORDINARY, "vec_add").launch(x, x, x, 4, grid=1, block=4)
    assert x.to_numpy().tolist() == [2] * 4


@pytest.mark.emulator(devices=2)
def test_a_second_device_is_not_left_current(emulator, raw):
    def work():
        with Runtime(1, driver=emulator.path) as runtime:
            assert runtime.create_tenant("a").to_device([7]).to_numpy() == 7
        return raw.current_context()

    assert in_background(work).result() == 0
    with pytest.raises(DriverNotFoundError, match="no device 2: the driver sees 2"):
        Runtime(2, driver=emulator.path)


@pytest.mark.emulator(devices=0)
def test_a_driver_without_a_device_is_explained(emulator):
    with pytest.raises(DriverNotFoundError, match="found no device"):
        Runtime(driver=emulator.path)


@pytest.mark.no_gpu
def test_a_missing_or_wrong_library_is_explained(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    for path, cause in [
        (tmp_path / "absent.so", "no driver library"),
        (tmp_path / "text.so", "cannot load"),
        ("libm.so.6", "not a CUDA driver"),
    ]:
        with pytest.raises(DriverNotFoundError, match=cause):
            Runtime(driver=path)


@pytest.mark.no_gpu
def test_auto_does_not_hide_the_toolkits_stub_behind_the_emulator(tmp_path):
    stub = ["cc", "-shared", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(stub, input=b"int cuGetProcAddress_v2() { return 34; }", check=True)
    script = "import gpuiso; gpuiso.Runtime()"
    done = run_python("-c", script, LD_LIBRARY_PATH=str(tmp_path), GPUISO_DRIVER="auto")
    assert "DriverNotFoundError" in done.stderr
    assert "stub library" in done.stderr


def test_an_installed_driver_that_fails_raises(emulator):
    emulator.fail("cuInit", code=803)
    with pytest.raises(DriverError, match="reboot") as caught:
        Runtime(driver=emulator.path)
    assert (caught.value.code, caught.value.name) == (803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")


@pytest.mark.emulator
def test_without_a_driver_auto_warns_and_cuda_raises():
    if run_python("-c", "import ctypes; ctypes.CDLL('libcuda.so.1')").returncode == 0:
        pytest.skip("a driver is installed")
    with pytest.warns(RuntimeWarning, match="emulator"), Runtime(driver="auto") as runtime:
        assert runtime.info.emulated
    with pytest.raises(DriverNotFoundError, match="no NVIDIA driver is installed"):
        Runtime(driver="cuda")


@pytest.mark.no_gpu
def test_importing_opens_no_driver_and_nothing_optional():
    script = """
        import sys, gpuiso
        maps = open("/proc/self/maps").read()
        print("libcuda" in maps, "libgpuiso_emulator" in maps)
        print({"asyncio", "multiprocessing", "cuda", "prometheus_client"} & set(sys.modules))
        print({"cloudpickle", "ray", "gpuiso._base.reports"} & set(sys.modules))
    """
    assert run_quietly(script) == "False False\nset()\nset()\n"


@pytest.mark.no_gpu
def test_ray_support_names_its_extra_where_that_is_missing():
    done = run_python("-c", "import sys, gpuiso; sys.modules['ray'] = None; gpuiso.ray")
    assert "pip install 'gpuiso[ray]'" in done.stderr


@pytest.mark.no_gpu
def test_an_unbuilt_tree_says_what_to_do(tmp_path):
    shutil.copytree(ROOT / "gpuiso", tmp_path / "gpuiso", ignore=shutil.ignore_patterns("*.so"))
    numpy_home = os.path.dirname(np.__path__[0])  # Without -S, an editable install would step in.
    done = run_python("-S", "-c", "import gpuiso", cwd=tmp_path, PYTHONPATH=numpy_home)
    assert "Run `make build`" in done.stderr


def test_lifecycle_events_are_logged(driver, caplog):
    with caplog.at_level(logging.INFO, "gpuiso"), Runtime(driver=driver) as runtime:
        runtime.create_tenant("100%s")
    events = [" ".join(message.split()[:2]) for message in caplog.messages]
    assert events == ["opened device", "created tenant", "closed tenant", "closed the"]


@pytest.mark.parametrize("name", [name for name in gpuiso.__all__ if name.endswith("Error")])
@pytest.mark.no_gpu
def test_errors_survive_pickling(name):
    details = {
        "DriverError": (2, "NAME"),
        "DeviceFaultError": (700, "NAME"),
        "CompileError": ("log",),
        "WorkerCrashedError": (9,),
    }
    error = getattr(gpuiso, name)("message", *details.get(name, ()))
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, gpuiso.GpuIsoError)
    assert (type(copy), str(copy), vars(copy)) == (type(error), "message", vars(error))
