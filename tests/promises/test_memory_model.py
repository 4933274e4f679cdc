"""Drives tenants at random against tight limits on a small device, where caches must give way."""

from itertools import pairwise

import hypothesis
import pytest
from hypothesis import stateful
from hypothesis import strategies as st
from hypothesis.stateful import rule
from support.threads import until

from gpuiso import DriverError, QuotaExceededError, Runtime

MIB = 1 << 20
RUNTIME_LIMIT = 40 * MIB  # of one runtime; the other has none
ANY = st.integers(0, 11)
SIZES = st.sampled_from([4, 20_000, 300_000, MIB, 3 * MIB, 9 * MIB, 10 * MIB, 17 * MIB, 30 * MIB])
LIMITS = st.sampled_from([MIB, 12 * MIB, 21 * MIB, 36 * MIB])
REFUSALS = QuotaExceededError, DriverError


def rounded(nbytes, unit):
    return -(-nbytes // unit) * unit


class Pressure(stateful.RuleBasedStateMachine):
    def __init__(self, driver):
        super().__init__()
        self.capped = Runtime(driver=driver, memory_limit=RUNTIME_LIMIT)
        self.runtimes = [self.capped] * 3 + [Runtime(driver=driver)]
        self.tenants = [each.create_tenant(str(n)) for n, each in enumerate(self.runtimes)]
        self.live = []  # (tenant, buffer, the byte at its end)

    def teardown(self):
        for runtime in self.runtimes:
            runtime.close()
            assert runtime.stats().bytes_in_use == runtime.stats().bytes_reserved == 0

    @rule(who=ANY, size=SIZES, on_the_side=st.booleans())
    def allocate(self, who, size, on_the_side):
        tenant, mark = self.tenants[who % 4], who % 4 + 1
        try:
            buffer = tenant.alloc(size)
        except REFUSALS:
            for each in self.tenants:
                each.trim()
            with pytest.raises(REFUSALS):  # So no cache could have served it.
                tenant.alloc(size)
            return
        assert buffer[-1].item() in (0, mark)
        buffer[-1].fill(mark, stream=tenant.create_stream() if on_the_side else None)
        self.live.append((tenant, buffer, mark))

    @rule(which=ANY)
    def free(self, which):
        if self.live:
            _, buffer, mark = self.live.pop(which % len(self.live))
            assert buffer[-1].item() == mark

    @rule(who=ANY, limit=LIMITS)
    def set_limit(self, who, limit):
        tenant = self.tenants[who % 4]
        before = tenant.memory_limit
        try:
            self.runtimes[who % 4].set_limits(tenant, memory_limit=limit)
        except REFUSALS:
            limit = before
        assert tenant.memory_limit == limit

    @rule(who=ANY, limit=LIMITS, reserve=st.booleans())
    def reopen(self, who, limit, reserve):
        old, runtime = self.tenants[who % 4], self.runtimes[who % 4]
        old.close()
        self.live = [entry for entry in self.live if entry[0] is not old]
        try:
            fresh = runtime.create_tenant(old.name, memory_limit=limit, reserve=reserve)
        except REFUSALS:
            fresh = runtime.create_tenant(old.name)
        self.tenants[who % 4] = fresh

    @stateful.invariant()
    def limits_hold(self):
        assert self.capped.stats().bytes_in_use <= RUNTIME_LIMIT
        assert self.capped.stats().bytes_reserved <= RUNTIME_LIMIT + 2 * 2 * MIB
        for tenant in self.tenants:
            sizes = [rounded(each.nbytes, 256) for owner, each, _ in self.live if owner is tenant]
            assert tenant.stats().bytes_in_use == sum(sizes)
            if tenant.memory_limit and not sizes:  # A lowered limit leaves live buffers be.
                ceiling = rounded(tenant.memory_limit, 2 * MIB)
                until(lambda tenant=tenant, most=ceiling: tenant.stats().bytes_reserved <= most)
        spans = sorted((each.ptr, each.ptr + each.nbytes) for _, each, _ in self.live)
        assert all(below[1] <= above[0] for below, above in pairwise(spans))


@pytest.mark.emulator(memory="56MiB")
def test_limits_hold_and_no_refusal_is_needless(emulator):
    stateful.run_state_machine_as_test(
        lambda: Pressure(emulator.path),
        settings=hypothesis.settings(
            max_examples=200,
            stateful_step_count=80,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        ),
    )
