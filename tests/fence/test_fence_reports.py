"""Who hears of a fault, when, and how often."""

import asyncio
import gc
import pickle

import numpy as np
import pytest
from bugs import FAULTY, fault_of, line_of, ptx_of, summary
from support.kernels import ORDINARY

import gpuiso
from gpuiso import CudaOperation, DeviceFaultError, KernelFaultError
from gpuiso.prometheus import RuntimeCollector

STORE = 'extern "C" __global__ void store(int *p, int i) {\n  p[i] = 666;\n}'
OVERRUN = "store", "out_of_bounds", line_of("store"), 0


@pytest.fixture
def store(tenant):
    return tenant.load_kernel(ptx_of(FAULTY), "store").configure(1, 1)


@pytest.fixture
def x(tenant):
    return tenant.zeros(4, "i4")


WAITS = {
    "stream": lambda tenant, x: tenant.stream.synchronize(),
    "event": lambda tenant, x: tenant.stream.record().synchronize(),
    "await stream": lambda tenant, x: asyncio.run(tenant.stream.synchronize_async()),
    "await event": lambda tenant, x: asyncio.run(tenant.stream.record().synchronize_async()),
    "elapsed_ms": lambda tenant, x: tenant.stream.record().elapsed_ms(tenant.stream.record()),
    "to_numpy": lambda tenant, x: x.to_numpy(),
    "item": lambda tenant, x: x[0].item(),
    "copy_to": lambda tenant, x: x.copy_to(np.zeros(4, "i4")),
}


def test_each_wait_and_readback_raises_once(tenant, store, x):
    for count, (name, wait) in enumerate(WAITS.items(), 1):
        store(x, 4)
        with pytest.raises(KernelFaultError):
            wait(tenant, x)
        wait(tenant, x)
        assert tenant.stats().kernel_faults == count, name


def test_a_query_and_an_upload_leave_the_report_for_a_wait(tenant, store, x):
    store(x, 4)
    x.copy_from(np.zeros(4, "i4"))
    assert tenant.stream.done()
    assert tenant.stats().kernel_faults == 1
    assert summary(fault_of(tenant)) == OVERRUN


def test_the_first_fault_is_reported_and_later_kernels_run(tenant, store, x):
    store(x, 4)
    tenant.load_kernel(ptx_of(FAULTY), "asserts").launch(x, 64, grid=1, block=1)
    store(x, 3)
    assert summary(fault_of(tenant)) == OVERRUN
    assert x.to_numpy().tolist() == [0, 0, 0, 666]


def test_no_other_tenant_notices_at_any_level(runtime, any_tenant, tenant, store, x):
    launch = any_tenant.load_kernel(ptx_of(FAULTY), "far_store").configure(4, 64)
    launch(any_tenant.zeros(4, "i4"), 1)
    store(x, 0)
    assert x[0].item() == 666
    assert fault_of(any_tenant).kernel == "far_store"
    assert (tenant.stats().kernel_faults, runtime.stats().kernel_faults) == (0, 1)


def test_every_form_of_launch_is_fenced(runtime, tenant, store, x):
    kernel = tenant.load_kernel(ptx_of(FAULTY), "store")

    def replay(i):
        with tenant.capture() as graph:
            store(x, i)
        graph.launch()

    def manage(i):
        with gpuiso.CudaStreamManager(tenant) as manager:
            manager.add_operation(manager.create_stream(), CudaOperation.launch(store, x, i))

    forms = [
        lambda i: kernel.launch(x, i, grid=1, block=1, stream=tenant.create_stream()),
        lambda i: store.bind(x, i).repeat(3),
        lambda i: kernel.configure(1, 1, hold_gil=True)(x, i),
        lambda i: kernel.configure(2, 1, cooperative=True)(x, i),
        lambda i: kernel.configure(1, 1, dependent=True)(x, i),
        replay,
        manage,
    ]
    if runtime.info.compute_capability >= (9, 0):
        forms.append(lambda i: kernel.configure(2, 1, cluster=2)(x, i))
    for limit in (None, 2):
        runtime.set_limits(tenant, max_in_flight=limit)
        for form in forms:
            x.fill(0), tenant.synchronize()
            form(3)
            assert x[3].item() == 666
            form(4)
            assert summary(fault_of(tenant)) == OVERRUN


def test_a_fault_ends_the_threads_that_wait_for_it(tenant, x):
    tenant.load_kernel(ptx_of(FAULTY), "awaited").launch(x, 4, grid=1, block=64)
    assert fault_of(tenant).line == line_of("awaited")


def test_so_does_one_that_comes_after_another(tenant, store, x):
    locked = tenant.load_kernel(ptx_of(FAULTY), "locked").configure(1, 64)
    store(x, 4), locked(x, 4, tenant.zeros(1, "i4")), locked(x, 4, tenant.zeros(1, "i4"))
    assert summary(fault_of(tenant)) == OVERRUN


def test_the_message_says_what_and_where(tenant, x):
    module = tenant.load_module(ptx_of(FAULTY))
    for name, words in {
        "load": "tenant 'alice': kernel 'load' tried to read outside argument 1",
        "shared": "tried to write outside variable s, in line",
        "local": "outside its local arrays",
        "asserts": f"an assertion, `i < 64`, in line {line_of('asserts')} of {FAULTY}",
    }.items():
        module.kernel(name).launch(x, 64, grid=1, block=1)
        assert words in str(fault_of(tenant))


def test_compile_supplies_lines_and_plain_ptx_has_none(tenant, x):
    tenant.compile(STORE, "store").launch(x, 4, grid=1, block=1)
    assert fault_of(tenant).line == 2
    y = tenant.zeros(5, "f4")
    tenant.load_kernel(ORDINARY, "vec_add").launch(y, y, y[:4], 5, grid=1, block=32)
    assert summary(fault_of(tenant)) == ("vec_add", "out_of_bounds", None, 2)


def test_the_error_pickles_and_is_no_device_fault(tenant, store, x):
    store(x, 4)
    fault = pickle.loads(pickle.dumps(fault_of(tenant)))
    assert summary(fault) == OVERRUN
    assert not isinstance(fault, DeviceFaultError)


def test_a_report_outlasts_its_kernel(tenant, x):
    kernel = tenant.compile(STORE, "store")
    kernel.launch(x, 4, grid=1, block=1)
    kernel.unload()
    del kernel
    gc.collect(0)
    x.copy_from(np.zeros(4, "i4"))
    for _ in range(70):  # Enough for the tags of unloaded kernels to be forgotten.
        tenant.compile(STORE, "store").unload()
    assert fault_of(tenant).line == 2


def test_faults_are_counted_in_metrics_and_after_closing(runtime, tenant, store, x):
    store(x, 4), fault_of(tenant), store(x, 4)
    x.copy_from(np.zeros(4, "i4"))
    families = {each.name: each for each in RuntimeCollector(runtime).collect()}
    assert [sample.value for sample in families["gpuiso_kernel_faults"].samples] == [2]
    tenant.close()
    assert (tenant.stats().kernel_faults, runtime.stats().kernel_faults) == (2, 2)


def test_a_fenced_launch_and_its_wait_make_no_further_driver_call(emulator, tenant, other):
    def calls(owner):
        launch = owner.load_kernel(ptx_of(FAULTY), "store").configure(1, 1)
        x = owner.zeros(4, "i4")
        owner.synchronize(), emulator.reset_calls()
        launch(x, 0)
        launched = emulator.calls()
        owner.synchronize()
        return launched, {name for name in emulator.calls() if "Mem" in name}

    assert calls(tenant) == calls(other)
