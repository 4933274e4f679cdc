"""The fence's bounds in replays: of a Variable's new value, and in a chain."""

import numpy as np
import pytest
from support.kernels import PROBES

from gpuiso import KernelFaultError, Variable


@pytest.fixture
def add(tenant):
    return tenant.load_kernel(PROBES, "add_to_bytes").configure(1, 1)


@pytest.mark.parametrize("captured", [True, False])
def test_the_bounds_follow_the_buffer(runtime, tenant, other, add, captured):
    whole = tenant.zeros(16, "u1")
    target = Variable(whole[:4])
    replay = add.bind(target, 8, 1)
    if captured:
        with tenant.capture() as graph:
            replay()
        replay = graph.launch
    shared = runtime.share(other.zeros(8, "u1"), tenant)
    for target.value, kind in [
        (whole[8:], None),
        (whole[:7], "out_of_bounds"),
        (shared, "read_only"),
    ]:
        replay()
        if kind:
            with pytest.raises(KernelFaultError) as caught:
                tenant.synchronize()
            assert (caught.value.kind, caught.value.argument) == (kind, 0)
    assert whole.to_numpy()[7:].tolist() == [0] + [1] * 8
    assert not shared.to_numpy().any()


def test_a_chain_is_fenced(tenant, add):
    whole = tenant.zeros(2, "u1")
    add.bind(whole[:1], 1, 1).repeat(1500)
    assert whole.to_numpy().tolist() == [1500 % 256, 0]
    add.bind(whole[:1], 2, 1).repeat(1500)
    with pytest.raises(KernelFaultError):
        tenant.synchronize()
    assert whole.to_numpy()[1] == np.uint8(0)
