"""Modules, kernel handles, and their registry."""

import copy

import numpy as np
import pytest
from support.kernels import ORDINARY, PROBES
from support.toolchain import SAVED_FORMS, assemble, bundle

from gpuiso import (
    CompileError,
    InvalidHandleError,
    QuotaExceededError,
    UnsupportedError,
)


def modules(emulator):
    return sum(handle.startswith("module") for handle in emulator.live_handles())


def doubles(tenant, vec_add):
    x = tenant.to_device(np.float32([1, 2]))
    vec_add.launch(x, x, x, 2, grid=1, block=2)
    return x.to_numpy().tolist() == [2, 4]


def test_a_handle_describes_its_kernel(runtime, tenant, vec_add):
    assert (vec_add.owner, vec_add.entry) == (tenant.id, "vec_add")
    assert vec_add.ptx_bytes_len == ORDINARY.stat().st_size
    assert [param.kind for param in vec_add.params] == ["pointer"] * 3 + ["int"]
    assert len(vec_add.module.entries) == 10
    assert vec_add.module.kernel("vec_add") is vec_add is copy.copy(vec_add)
    assert runtime.kernels.lookup(vec_add.id, tenant.id) is tenant.kernel(vec_add.id) is vec_add
    with pytest.raises(AttributeError):
        vec_add.owner = 0


def test_another_tenant_can_neither_find_nor_remove_a_kernel(runtime, tenant, other, vec_add):
    buffer = other.alloc(1)
    for kernel_id in (vec_add.id, buffer.handle, 0):
        for call in (runtime.kernels.lookup, runtime.kernels.remove):
            with pytest.raises(InvalidHandleError, match=f"has no kernel {kernel_id}$"):
                call(kernel_id, other.id)
    assert tenant.stats().kernels == 1


def test_a_removed_kernel_launches_until_its_last_handle_goes(emulator, runtime, tenant):
    kernel = tenant.load_kernel(ORDINARY, "vec_add")
    runtime.kernels.remove(kernel.id, tenant.id)
    with pytest.raises(InvalidHandleError):
        tenant.kernel(kernel.id)
    with pytest.raises(InvalidHandleError, match="already unloaded"):
        kernel.unload()
    tenant.synchronize()
    assert doubles(tenant, kernel)
    assert modules(emulator) == 1
    del kernel
    tenant.synchronize()
    assert modules(emulator) == 0


def test_a_module_outlasts_its_queued_work(emulator, tenant, counter):
    kernel = tenant.load_kernel(PROBES, "increment")
    with emulator.hold(tenant.stream):
        kernel.launch(counter, grid=1, block=1)
        kernel.unload()
        del kernel
        _second = tenant.load_module(ORDINARY)
        assert modules(emulator) == 2
    assert counter.to_numpy() == 1


def test_max_kernels_is_enforced_before_loading(emulator, runtime):
    tenant = runtime.create_tenant("a", max_kernels=1)
    first = tenant.load_kernel(ORDINARY, "vec_add")
    with pytest.raises(QuotaExceededError, match="limit of 1 kernels"):
        tenant.load_kernel(ORDINARY, "saxpy")
    assert emulator.calls("cuModuleLoadDataEx") == 1
    first.unload()
    assert tenant.load_kernel(ORDINARY, "saxpy").entry == "saxpy"


def test_kernels_load_eagerly(emulator, tenant, vec_add):
    assert emulator.calls("cuFuncLoad") == 1
    assert doubles(tenant, vec_add)
    assert emulator.lazy_loads() == 0


def test_an_unknown_entry_lists_those_there_are(tenant, probes):
    for call in (probes.kernel, lambda entry: tenant.load_kernel(PROBES, entry)):
        with pytest.raises(ValueError, match=r"no kernel 'echo'.*echo_i8, echo_i16"):
            call("echo")


def test_broken_ptx_carries_the_compilers_log_and_leaves_all_usable(tenant):
    with pytest.raises(CompileError) as caught:
        tenant.load_kernel(ORDINARY.read_text().replace("add.f32", "bogus.f32", 1), "vec_add")
    assert "line" in caught.value.log
    assert caught.value.log in str(caught.value) + "\n"
    assert doubles(tenant, tenant.load_kernel(ORDINARY, "vec_add"))


@pytest.mark.emulator(driver_version=12040)
def test_ptx_newer_than_the_driver_says_what_to_do(tenant):
    with pytest.raises(CompileError, match="newer than the driver"):
        tenant.load_module(ORDINARY.read_text().replace(".version 8.0", ".version 8.5"))


@pytest.mark.emulator(driver_version=12000)
def test_parameters_beyond_the_devices_limit_are_refused(emulator, tenant):
    ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k(.param .b8 p[4097]) { ret; }"
    with pytest.raises(CompileError, match=r"4097 bytes of parameters.*allow 4096"):
        tenant.load_kernel(ptx, "k")
    assert emulator.calls("cuModuleLoadDataEx") == 0


@pytest.mark.parametrize("save", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_a_file_as_people_save_it_runs(tenant, tmp_path, save):
    path = tmp_path / "mes noyaux é.ptx"
    path.write_bytes(save(ORDINARY.read_text()))
    assert doubles(tenant, tenant.load_kernel(path, "vec_add"))


def test_symbols_are_buffers_over_the_modules_variables(any_tenant):
    module = any_tenant.load_module(PROBES)
    coefficients, calls = module.symbol("coefficients"), module.symbol("calls")
    assert coefficients.to_numpy().view("f4").tolist() == [1, 0]
    coefficients.copy_from(np.float32([3, 0.5]))
    x = any_tenant.to_device(np.float32([1, 2]))
    module.kernel("polynomial").launch(x, grid=1, block=2)
    assert x.to_numpy().tolist() == [3.5, 6.5]
    assert calls.to_numpy().view("u4") == 1
    assert any_tenant.stats().bytes_in_use == 256
    with pytest.raises(ValueError, match="no __constant__ or __device__ variable 'absent'"):
        module.symbol("absent")


def test_a_symbol_keeps_its_module(tenant):
    coefficients = tenant.load_module(PROBES).symbol("coefficients")
    tenant.synchronize()
    assert coefficients.to_numpy().view("f4").tolist() == [1, 0]


def test_a_fatbin_runs_with_the_types_of_its_ptx(tenant):
    ptx = ORDINARY.read_bytes()
    assert doubles(tenant, tenant.load_kernel(bundle(assemble(ptx), ptx), "vec_add"))


def test_a_cubin_for_another_device_says_so(runtime, tenant):
    arch = "sm_80" if runtime.info.compute_capability < (8, 0) else "sm_75"
    with pytest.raises(CompileError, match="no code for this device"):
        tenant.load_kernel(assemble(ORDINARY.read_bytes(), arch), "vec_add")


@pytest.fixture
def untyped(runtime, monkeypatch):
    """An image that gives no types: a cubin, or where none can run, PTX that is read as one."""
    if not runtime.info.emulated:
        return assemble(ORDINARY.read_bytes(), "sm_{}{}".format(*runtime.info.compute_capability))
    from gpuiso._base.params import Entry
    from gpuiso._ptx import signatures

    monkeypatch.setattr(signatures, "read_entries", lambda code: {"vec_add": Entry()})
    return ORDINARY


def test_without_types_arguments_are_buffers_and_numpy_scalars(tenant, untyped):
    kernel, x = tenant.load_kernel(untyped, "vec_add"), tenant.to_device(np.float32([1, 2]))
    assert [(param.kind, param.size) for param in kernel.params[2:]] == [
        ("untyped", 8),
        ("untyped", 4),
    ]
    with pytest.raises(TypeError, match="signature="):
        kernel.launch(x, x, x, 2, grid=1, block=2)
    with pytest.raises(TypeError, match="exactly 4 bytes, not 8"):
        kernel.launch(x, x, x, np.int64(2), grid=1, block=2)
    kernel.launch(x, x, x, np.int32(2), grid=1, block=2)
    assert x.to_numpy().tolist() == [2, 4]


def test_a_signature_gives_the_types_and_must_match_the_drivers_sizes(tenant, untyped):
    assert doubles(tenant, tenant.load_kernel(untyped, "vec_add", "float*, float*, float*, int"))
    with pytest.raises((TypeError, ValueError), match="signature"):
        tenant.load_kernel(untyped, "vec_add", "float*, float*, float*")


@pytest.mark.emulator(driver_version=12000)
def test_an_old_driver_needs_the_signature(tenant, untyped):
    with pytest.raises(UnsupportedError, match="Pass signature="):
        tenant.load_kernel(untyped, "vec_add")
    assert doubles(tenant, tenant.load_kernel(untyped, "vec_add", "float*, float*, float*, int"))


def test_compiled_templates_and_halves_run(any_tenant):
    source = """#include <cuda_fp16.h>
        template <class T, int N> __global__ void scale(T *x) { x[threadIdx.x] *= T(N + EXTRA); }"""
    x = any_tenant.to_device(np.float16([1, 2]))
    any_tenant.compile(source, "scale<__half, 3>", options=["-DEXTRA=1"]).launch(x, grid=1, block=2)
    assert x.to_numpy().tolist() == [4, 8]


@pytest.mark.emulator(driver_version=12040)
def test_a_compiler_newer_than_the_driver_works(tenant):
    assert doubles(tenant, tenant.compile(ORDINARY.with_suffix(".cu"), "vec_add"))
