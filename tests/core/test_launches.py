"""The launch forms, their shapes, and what they cost in driver calls."""

import sys
import tracemalloc

import numpy as np
import pytest
from support.kernels import PARAMETERS, PROBES

from gpuiso import InvalidHandleError, LaunchConfigError, OwnershipError

FORMS = {
    "launcher": lambda kernel, x: kernel.configure(1, 1)(x),
    "launcher.__call__": lambda kernel, x: kernel.configure(1, 1).__call__(x),
    "hold_gil": lambda kernel, x: kernel.configure(1, 1, hold_gil=True)(x),
    "launch": lambda kernel, x: kernel.launch(x, grid=1, block=1),
    "bound": lambda kernel, x: kernel.configure(1, 1).bind(x)(),
    "repeat": lambda kernel, x: kernel.configure(1, 1).bind(x).repeat(1),
}


@pytest.mark.parametrize("launch", FORMS.values(), ids=FORMS)
def test_every_form_checks_owner_and_liveness(tenant, other, probes, counter, launch):
    kernel, theirs, freed = probes.kernel("increment"), other.zeros((), "u4"), tenant.alloc(4)
    freed.free()
    with pytest.raises(OwnershipError, match=f"'alice'.*buffer {theirs.handle}"):
        launch(kernel, theirs)
    with pytest.raises(InvalidHandleError, match="has been freed"):
        launch(kernel, freed)
    launch(kernel, counter)
    assert (counter.to_numpy(), theirs.to_numpy()) == (1, 0)
    assert (tenant.stats().launches, tenant.stats().rejections) == (1, 2)


def test_a_refused_launch_reaches_no_driver_and_leaves_no_pin(emulator, tenant, other, vec_add):
    mine, theirs = tenant.alloc(4), other.alloc(4)
    emulator.reset_calls()
    with pytest.raises(OwnershipError):
        vec_add.launch(mine, mine, theirs, 1, grid=1, block=1)
    assert emulator.calls() == {}
    mine.free()
    assert tenant.stats().bytes_in_use == 0


def test_a_bound_launch_keeps_its_buffers_until_they_are_freed(tenant, increment):
    bound = increment.bind(buffer := tenant.zeros((), "u4"))
    handle = buffer.handle
    del buffer
    bound()
    assert tenant.buffer(handle).to_numpy() == 1
    tenant.buffer(handle).free()
    for call in (bound, lambda: bound.repeat(5), lambda: bound.repeat(0)):
        with pytest.raises(InvalidHandleError):
            call()


@pytest.mark.parametrize("times", [0, 1, 250, 251, 2600])
def test_repeat_launches_exactly_so_often(tenant, increment, counter, times):
    increment.bind(counter).repeat(times)
    assert counter.to_numpy() == tenant.stats().launches == times


def test_misused_calls_are_refused(probes, increment, counter):
    kernel, bound = probes.kernel("increment"), increment.bind(counter)
    for call, error, cause in [
        (lambda: increment(counter=counter), TypeError, "by position"),
        (lambda: bound(counter), TypeError, "no arguments"),
        (lambda: bound.repeat(-1), ValueError, "negative"),
        (lambda: bound.repeat(1.0), TypeError, "integer"),
        (lambda: kernel.launch(counter, grid=1), TypeError, "grid= and block="),
        (lambda: kernel.launch(counter, grid=1, block=1, shared=0), TypeError, "'shared'"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert counter.to_numpy() == 0


@pytest.mark.parametrize(
    ("grid", "block", "shared", "expected"),
    [
        (2, 1024, 0, [2, 1, 1, 1024, 1, 1, 0]),
        ((2, 3), [4], 64, [2, 3, 1, 4, 1, 1, 64]),
        ((2, 3, np.int64(4)), (5, 6, 7), "1KiB", [2, 3, 4, 5, 6, 7, 1024]),
    ],
)
def test_the_shape_reaches_the_kernel(tenant, probes, grid, block, shared, expected):
    kernel, first, second = probes.kernel("echo_shape"), *(tenant.zeros(7, "u4") for _ in "ab")
    kernel.configure(grid, block, shared_bytes=shared)(first)
    # Built at run time, so that the names are not the interned ones.
    keywords = {name[::-1]: value for name, value in [("kcolb", block), ("dirg", grid)]}
    kernel.launch(second, shared_bytes=shared, stream=None, **keywords)
    assert first.to_numpy().tolist() == second.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("shape", "error", "cause"),
    [
        ({"grid": 0}, LaunchConfigError, "grid=0"),
        ({"grid": -1}, LaunchConfigError, "from 1 to"),
        ({"grid": 2**31}, LaunchConfigError, "2147483647"),
        ({"grid": 2**32 + 1}, LaunchConfigError, "2147483647"),
        ({"grid": (1, 65536)}, LaunchConfigError, "its y must"),
        ({"grid": ()}, LaunchConfigError, "one to three"),
        ({"grid": (1, 1, 1, 1)}, LaunchConfigError, "one to three"),
        ({"grid": 1.0}, TypeError, "grid must be an integer"),
        ({"block": (1, 0)}, LaunchConfigError, "its y must"),
        ({"block": 1025}, LaunchConfigError, "1024"),
        ({"block": (1, 1, 65)}, LaunchConfigError, "its z must"),
        ({"block": (32, 33)}, LaunchConfigError, "1056 threads"),
        ({"shared_bytes": 1 << 20}, LaunchConfigError, "dynamic shared memory"),
        ({"shared_bytes": -1}, ValueError, "shared_bytes"),
    ],
)
def test_a_bad_shape_is_refused(tenant, probes, shape, error, cause):
    kernel = probes.kernel("nothing")
    for call in (kernel.configure, kernel.launch):
        with pytest.raises(error, match=cause):
            call(**{"grid": 1, "block": 1, **shape})
    assert tenant.stats().launches == 0


def test_the_kernels_own_limits_hold(tenant):
    kernel = tenant.load_kernel(PARAMETERS, "every_type")
    attributes = kernel.attributes
    assert (attributes.max_threads_per_block, attributes.static_shared_bytes) == (96, 32768)
    with pytest.raises(LaunchConfigError, match="allow 96"):
        kernel.configure(1, 97)
    with pytest.raises(LaunchConfigError, match="beside its own"):
        kernel.configure(1, 96, shared_bytes=attributes.max_dynamic_shared_bytes + 1)


def test_shared_memory_above_48_kib_needs_no_opt_in(any_tenant):
    kernel, out = any_tenant.load_kernel(PROBES, "through_shared"), any_tenant.zeros((), "i4")
    sizes = kernel.attributes.max_dynamic_shared_bytes, 50 << 10
    launchers = [kernel.configure(1, 1, shared_bytes=size) for size in sizes]
    for launcher, size in zip(launchers, sizes, strict=True):
        launcher(out, size // 4 - 1)
        assert out.to_numpy() == size // 4 - 1


@pytest.mark.parametrize("own_stream", [True, False])
def test_a_steady_launch_is_one_launch_call_and_a_context_check(
    emulator, any_tenant, isolation, own_stream
):
    x, stream = any_tenant.zeros((), "u4"), None if own_stream else any_tenant.create_stream()
    launcher = any_tenant.load_kernel(PROBES, "increment").configure(1, 1, stream=stream)
    launcher(x)
    emulator.reset_calls()
    launcher(x)
    expected = {"cuCtxGetCurrent": 1, "cuLaunchKernel": 1}
    if str(isolation) == "context_isolated":  # The caller's context has to come back.
        expected |= {"cuCtxPushCurrent": 1, "cuCtxPopCurrent": 1}
    assert emulator.calls() == expected
    emulator.reset_calls()
    launcher.bind(x).repeat(100)
    assert emulator.calls() == {**expected, "cuLaunchKernel": 100}


def test_a_launch_makes_no_python_frame_and_allocates_nothing(tenant, vec_add):
    x, launcher, frames = tenant.zeros(4, "f4"), vec_add.configure(1, 4), []
    bound = launcher.bind(x, x, x, 4)
    launch = vec_add.launch  # Python 3.10 itself allocates a method for a call with keywords.

    def launch_all():
        launcher(x, x, x, 4)
        launch(x, x, x, 4, grid=1, block=4)
        bound()
        bound.repeat(2)

    for _ in range(30):  # The repeat has built its chain by then.
        launch_all()
    tracemalloc.start()
    launch_all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak == 0
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    launch_all()
    sys.setprofile(None)
    assert frames == ["launch_all"]
