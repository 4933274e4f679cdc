"""Each test gets an emulator of its own, which must end with no leak and no logged misuse.

With GPUISO_DRIVER=cuda the same tests use the real driver. Those that need a test control, by the
`emulator` fixture or marker, are then left out, and so are those marked `no_gpu`.
"""

from collections import defaultdict
from itertools import count

import numpy as np
import pytest
from support.arrays import PROTOCOLS, Library
from support.driver import RawDriver
from support.kernels import ORDINARY, PROBES
from support.peers import ON_GPU, ON_HARDWARE

from gpuiso import GpuIsoError, IsolationKind, Runtime
from gpuiso.testing import Emulator

pytest_plugins = ["gpuiso.testing.plugin"]


def pytest_sessionstart():
    if ON_GPU:
        try:
            with Runtime(driver="cuda") as runtime:
                if runtime.info.emulated:
                    raise pytest.UsageError("GPUISO_DRIVER=cuda, but libcuda.so.1 is the emulator")
        except GpuIsoError as error:
            raise pytest.UsageError(f"GPUISO_DRIVER=cuda needs a GPU: {error}") from None


def uses_the_gpu(item):
    names = {*item.fixturenames, *(marker.name for marker in item.iter_markers())}
    return not names & {"emulator", "no_gpu"}


def pytest_collection_modifyitems(config, items):
    if ON_HARDWARE:
        config.hook.pytest_deselected(items=[item for item in items if not uses_the_gpu(item)])
        items[:] = filter(uses_the_gpu, items)
        # Time may run out, so every test's first case comes before any second one.
        cases = defaultdict(count)
        items.sort(key=lambda item: next(cases[item.function]))


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUISO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("GPUISO_CACHE_SIZE", raising=False)
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns if it is not set.
        yield


@pytest.fixture(autouse=True)
def _shared_emulator_stays_clean():
    """For tests that say driver="emulator", or leave the choice to the environment."""
    yield
    Emulator.shared().assert_clean()


@pytest.fixture
def driver(request):
    """What to pass as `driver=`."""
    return "cuda" if ON_HARDWARE else request.getfixturevalue("emulator").path


@pytest.fixture
def runtime(driver, request):
    emulator = None if ON_HARDWARE else request.getfixturevalue("emulator")
    with Runtime(driver=driver) as opened:
        yield opened
        if emulator:
            emulator.release()  # Or closing would wait for ever.


@pytest.fixture
def tenant(runtime):
    return runtime.create_tenant("alice")


@pytest.fixture
def other(runtime):
    """A second tenant."""
    return runtime.create_tenant("bob")


@pytest.fixture(params=list(IsolationKind), ids=str)
def isolation(request):
    return request.param


@pytest.fixture
def any_tenant(runtime, isolation):
    """A tenant at each isolation level in turn."""
    return runtime.create_tenant("carol", isolation=isolation)


@pytest.fixture
def vec_add(tenant):
    """`tenant`'s kernel vec_add(a, b, c, n)."""
    return tenant.load_kernel(ORDINARY, "vec_add")


@pytest.fixture
def probes(tenant):
    """`tenant`'s module of tests/kernels/probes.cu."""
    return tenant.load_module(PROBES)


@pytest.fixture
def increment(probes):
    """A launcher that adds one to a uint32."""
    return probes.kernel("increment").configure(1, 1)


@pytest.fixture
def counter(tenant):
    counter = tenant.zeros((), np.uint32)
    tenant.synchronize()
    return counter


@pytest.fixture
def raw(driver):
    """The same driver, as another library sees it."""
    return RawDriver(driver)


@pytest.fixture
def their_stream(request, runtime, raw):
    """Another library's stream. An indirect parameter of True makes it a blocking one."""
    raw.set_context(raw.primary_context())
    stream = raw.create_stream(blocking=getattr(request, "param", False))
    yield stream
    runtime.close()
    raw.destroy_stream(stream)


@pytest.fixture(params=PROTOCOLS)
def library(request, runtime, raw, their_stream):
    """Another library, whose current stream is `their_stream`."""
    opened = Library(raw, request.param, their_stream)
    yield opened
    if not ON_HARDWARE:
        request.getfixturevalue("emulator").release()
    runtime.close()
    opened.close()


@pytest.fixture
def clock(emulator, runtime):
    """Simulated time, which ends before `runtime` closes."""
    with emulator.simulate() as simulation:
        yield simulation
