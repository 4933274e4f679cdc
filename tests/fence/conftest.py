import warnings

import pytest

from gpuiso import TypeMismatchWarning


@pytest.fixture(autouse=True)
def _any_buffer_will_do():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TypeMismatchWarning)
        yield


@pytest.fixture
def tenant(runtime):
    return runtime.create_tenant("alice", fenced=True)


@pytest.fixture
def any_tenant(runtime, isolation):
    return runtime.create_tenant("carol", isolation=isolation, fenced=True)


@pytest.fixture
def reserved(runtime):
    return runtime.create_tenant("dave", fenced=True, reserve=True, memory_limit="2MiB")
