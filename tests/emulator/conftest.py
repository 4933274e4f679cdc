"""A test that takes `cuda` runs in a process of its own, and drives a fresh emulator there through
cuda-bindings. The primary context is current and hazards.ptx is loaded, unless the test also uses
the `unstarted` fixture. The `emulator` marker's keywords are the settings."""

from pathlib import Path

import pytest
from support.peers import PeerProcess

from gpuiso._images.compiling import compile_cuda


@pytest.fixture(scope="session")
def peer_process():
    with PeerProcess() as process:
        yield process


@pytest.fixture
def cuda(peer_process):
    return peer_process


@pytest.fixture
def unstarted():
    pass


@pytest.fixture(scope="session")
def together():
    """The PTX of together.cu, which `cuda` then has in place of hazards.ptx."""
    source = Path(__file__).with_name("together.cu")
    images = compile_cuda(source, compute_capability=(9, 0), driver_version=13000)
    return images[0].data


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "cuda" not in pyfuncitem.funcargs:
        return None
    from bindings_client import call_test  # Here, a missing package stops no other test.

    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    start = "unstarted" not in pyfuncitem.funcargs
    settings = pyfuncitem.get_closest_marker("emulator").kwargs
    ptx = pyfuncitem.funcargs.get("together")
    pyfuncitem.funcargs["cuda"].run(call_test, pyfuncitem.obj, parameters, start, ptx, **settings)
    return True
