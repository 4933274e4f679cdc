import warnings

import pytest

from gpuiso import TypeMismatchWarning


@pytest.fixture(autouse=True)
def _mismatches_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", TypeMismatchWarning)
        yield


@pytest.fixture
def run(tenant):
    """Launches one thread of kernel(out, *args), and gives the number that it stored."""

    def launch(kernel, *args, dtype="i4"):
        out = tenant.zeros((), dtype)
        kernel.launch(out, *args, grid=1, block=1)
        return out.item()

    return launch


@pytest.fixture(params=["nvrtc", "nvcc"])
def compiler(request):
    return request.param
