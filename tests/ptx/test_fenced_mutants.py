"""Whatever a kernel does, and however it is launched, the fence keeps it to its own buffers."""

import random
from collections import Counter

import numpy as np
import pytest
from kernel_cases import CASES
from mutants import CANARY, Arena, Launch, alone, first_launch, mutant, outcome_of, wrong_launch
from support.kernels import KERNELS

from gpuiso import CompileError, UnsupportedError

REFUSED = {"recursion", "divergent_shuffle", "producer_consumer"}
TOO_LONG = {"maths"}  # It takes as long to rewrite as all the others together.
MUTANTS_OF_EACH = 4


class Trials:
    def __init__(self, emulator, runtime):
        self.outcomes, self._emulator = Counter(), emulator
        self._bytes = np.full(4096, CANARY, "u1")
        self._neighbour = runtime.create_tenant("neighbour").to_device(self._bytes)
        self._fenced = runtime.create_tenant("fenced", fenced=True)
        self._reserved = runtime.create_tenant(
            "reserved", fenced=True, reserve=True, memory_limit="4MiB"
        )

    def _load(self, ptx, entry):
        try:
            return self._fenced, self._fenced.load_kernel(ptx.encode(), entry)
        except UnsupportedError as error:
            if "reserve=True" not in str(error):
                raise
        return self._reserved, self._reserved.load_kernel(ptx.encode(), entry)

    def run(self, ptx, launch, rng, all_odds):
        try:
            tenant, kernel = self._load(ptx, launch.entry)
        except (UnsupportedError, CompileError):
            self.outcomes["refused"] += 1
            return
        for odds in all_odds:
            wrong = wrong_launch(launch, rng, odds)
            arena = Arena(tenant, wrong.args, rng, odds / 2)
            outcome = outcome_of(tenant, kernel, wrong, arena.args)
            self.outcomes[outcome] += 1
            assert self._emulator.fault() is None
            if tenant is self._fenced:  # An untraced pointer may go anywhere in a reservation.
                arena.check()
            assert np.array_equal(self._neighbour.to_numpy(), self._bytes)
            if outcome == "cancelled":
                break

    def check_shares(self):
        total = self.outcomes.total()
        assert self.outcomes["out_of_bounds"] + self.outcomes["misaligned"] > total / 5
        assert self.outcomes["ran"] > total / 20
        assert self.outcomes["refused"] < total / 10


@pytest.fixture
def trials(emulator, runtime):
    return Trials(emulator, runtime)


def kernels_of(file):
    ptx = (KERNELS / f"{file}.ptx").read_text()
    for name, case in CASES[file].items():
        if name not in REFUSED | TOO_LONG:
            launch = first_launch(case)
            yield alone(ptx, launch.entry), launch


@pytest.mark.parametrize("file", CASES)
def test_wrong_launches_are_contained(trials, file):
    for ptx, launch in kernels_of(file):
        trials.run(ptx, launch, random.Random(launch.entry), [0.1, 0.2, 0.3, 0.5] * 2)
    trials.check_shares()


@pytest.mark.parametrize("file", CASES)
def test_mutants_are_contained(trials, file):
    for ptx, launch in kernels_of(file):
        for seed in range(MUTANTS_OF_EACH):
            rng = random.Random(f"{launch.entry} {seed}")
            changed, changes = mutant(ptx, rng, 1 + seed)
            try:
                trials.run(changed, launch, rng, [0, 0.15, 0.3])
            except Exception as error:
                raise AssertionError(f"{launch.entry}, seed {seed}: {changes}") from error
    trials.check_shares()


@pytest.mark.parametrize("space", ["global", "shared", "local", "const"])
@pytest.mark.parametrize("offset", [16, 4096, -4])
def test_a_constant_offset_outside_a_variable_is_contained(emulator, runtime, space, offset):
    ptx = f""".version 8.0 .target sm_75 .address_size 64
    .entry k() {{ .{space} .align 4 .b8 v[16]; .reg .b32 %r; ld.{space}.u32 %r, [v+{offset}]; }}"""
    tenant = runtime.create_tenant("a", fenced=True)
    kernel = tenant.load_kernel(ptx.encode(), "k")
    assert outcome_of(tenant, kernel, Launch("k", 1, 1, ()), ()) == "out_of_bounds"
    assert emulator.fault() is None
