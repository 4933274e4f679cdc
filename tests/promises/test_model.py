"""Drives several tenants at random, and compares them with a plain Python model."""

import contextlib
import mmap
from dataclasses import dataclass, field

import hypothesis
import numpy as np
import pytest
from hypothesis import stateful
from hypothesis import strategies as st
from hypothesis.stateful import rule
from support.exchange import Exporter
from support.kernels import PROBES
from support.peers import ON_HARDWARE
from support.threads import until

from gpuiso import (
    ClosedError,
    InvalidHandleError,
    IsolationKind,
    OwnershipError,
    QuotaExceededError,
    Runtime,
    UnsupportedError,
)

LIMIT = 4096
PAGE = mmap.PAGESIZE
MODULE = ".version 8.0\n.target sm_75\n.address_size 64\n.global .b8 a[4096];"
MODULE_BYTES = 4096 + 16  # The variable, and one statement.
ANY = st.integers(0, 11)  # A choice among whatever exists at that step.
# Each tenant writes only bytes with its own number in the low bits, so a leak shows.
TENANTS, STEP = 3, 4


@dataclass
class Party:
    tenant: object
    mark: int
    streams: list
    add: object
    limits: dict
    kept: list = field(default_factory=list)  # (limit's name, charge, module or pinned array)
    has_read: set = field(default_factory=set)  # the marks in what was shared with it
    closed: bool = False
    launches: int = 0
    rejections: int = 0


@dataclass(eq=False)
class Memory:
    party: Party
    content: np.ndarray
    freed: bool = False
    lender: "Memory | None" = None  # of a share

    def lenders(self):
        return [self.lender, *self.lender.lenders()] if self.lender else []

    def source(self):
        return [self, *self.lenders()][-1]


@dataclass
class Reference:
    buffer: object
    memory: Memory
    content: np.ndarray = field(repr=False)  # A view of the memory's.


class Tenants(stateful.RuleBasedStateMachine):
    def __init__(self, driver, raw):
        super().__init__()
        self.runtime, self.raw = Runtime(driver=driver), raw
        self.parties = [self.open(n, kind, False) for n, kind in enumerate(IsolationKind)]
        self.references, self.graphs, self.exports = [], [], []
        self.longest_chain = 0  # of shares of shares
        for party in range(TENANTS):
            self.allocate(party, 64)
        self.share(0, 1)  # or few runs would get as far as one

    def open(self, number, isolation, reserve):
        tenant = self.runtime.create_tenant(
            str(number), isolation=isolation, memory_limit=LIMIT, reserve=reserve
        )
        add = tenant.load_kernel(PROBES, "add_to_bytes")
        party = Party(tenant, number + 1, [None, tenant.create_stream()], add, {})
        party.limits.update(memory_limit=LIMIT, module_limit=None, pinned_limit=None)
        party.kept.append(("module_limit", tenant.stats().module_bytes, add))
        return party

    def teardown(self):
        self.runtime.close()
        self.exports.clear()
        until(lambda: self.runtime.stats().bytes_in_use == self.runtime.stats().bytes_reserved == 0)

    def pick(self, choice):
        if not self.references:
            self.allocate(choice, 0)
        return self.references[choice % len(self.references)]

    def charged(self, party):
        held = [each.memory for each in self.references + [used for _, used in self.graphs]]
        live = {memory for memory in held if not (memory.freed or memory.party.closed)}
        live |= {exported.memory for _, exported in self.exports}
        live |= {lender for memory in live for lender in memory.lenders()}
        return [
            0 if memory.lender else -(-memory.content.size // 256) * 256
            for memory in live
            if memory.party is party
        ]

    def settle(self):
        """Ordering one tenant's writes with another's reads is the user's job. A share ends only
        when its borrower's work has, and may be all that keeps another."""
        for party in self.parties * self.longest_chain:
            party.tenant.synchronize()

    def attempt(self, party, references, call, writes=False):
        """Makes the call, expecting the refusal that the model predicts. True if it ran."""
        memories = [reference.memory for reference in references]
        if writes and memories[0].lender and all(each.party is party for each in memories):
            with pytest.raises((ValueError, ClosedError), match=r"read-only|closed"):
                call()
            return False
        if any(memory.party is not party for memory in memories):
            expected = OwnershipError
        elif party.closed:
            expected = ClosedError
        elif any(memory.freed for memory in memories):
            expected = InvalidHandleError
        else:
            call()
            return True
        with pytest.raises(expected):
            call()
        party.rejections += 1
        return False

    @rule(who=ANY, size=st.sampled_from([0, 1, 256, 257, 1000, 3000]))
    def allocate(self, who, size):
        party = self.parties[who % TENANTS]
        fits = sum(self.charged(party)) + -(-size // 256) * 256 <= party.limits["memory_limit"]
        try:
            buffer = party.tenant.alloc(size)
        except QuotaExceededError as error:
            assert not fits or "no gap" in str(error)
            party.rejections += 1
            return
        assert fits or size == 0
        found = buffer.to_numpy()
        assert set(found % STEP) <= {0, party.mark, *party.has_read}
        self.references.append(Reference(buffer, Memory(party, found), found))

    @rule(which=ANY, start=ANY, stop=st.integers(-9, 300))
    def view(self, which, start, stop):
        base = self.pick(which)

        def cut():
            part = slice(start, stop)
            self.references.append(Reference(base.buffer[part], base.memory, base.content[part]))

        self.attempt(base.memory.party, [base], cut)

    @rule(which=ANY, row=ANY)
    def row(self, which, row):
        base = self.pick(which)
        rows = base.content.size // 4

        def cut():
            buffer = base.buffer[: 4 * rows].reshape(-1, 4)[row % rows].view("i1").view("u1")
            content = base.content[: 4 * rows].reshape(-1, 4)[row % rows]
            assert (len(buffer), buffer.size, buffer.ndim) == (4, 4, 1)
            assert buffer[-1].item() == content[-1]
            self.references.append(Reference(buffer, base.memory, content))

        if rows:
            self.attempt(base.memory.party, [base], cut)

    @rule(which=ANY, name=st.sampled_from(["float8_e4m3fn", "float8_e5m2"]))
    def pass_through_dlpack(self, which, name):
        base = self.pick(which)
        tenant = base.memory.party.tenant

        def call():
            adopted = tenant.adopt(Exporter(base.buffer.view(name)))
            assert f" {name}[" in repr(adopted)
            assert adopted.to_numpy().tobytes() == base.content.tobytes()
            del adopted
            tenant.synchronize()

        with contextlib.suppress(UnsupportedError):  # CONTEXT_ISOLATED
            self.attempt(base.memory.party, [base], call)

    @rule(which=ANY, who=ANY)
    def share(self, which, who):
        base, borrower = self.pick(which), self.parties[who % TENANTS]

        def call():
            buffer = self.runtime.share(base.buffer, borrower.tenant)
            memory = Memory(borrower, base.content, lender=base.memory)
            self.references.append(Reference(buffer, memory, base.content))
            self.longest_chain = max(self.longest_chain, len(memory.lenders()))
            borrower.has_read |= {memory.source().party.mark} | memory.source().party.has_read

        with contextlib.suppress(UnsupportedError):  # CONTEXT_ISOLATED
            self.attempt(base.memory.party, [base], call)

    @rule(
        who=ANY,
        name=st.sampled_from(["memory_limit", "module_limit", "pinned_limit"]),
        scale=st.sampled_from([0, 1, 2, 10]),
        in_flight=st.sampled_from([None, 1, 3]),
    )
    def set_limits(self, who, name, scale, in_flight):
        party = self.parties[who % TENANTS]
        party.limits[name] = scale * LIMIT
        self.runtime.set_limits(party.tenant, max_in_flight=in_flight, **{name: scale * LIMIT})

    def keep(self, party, name, charge, make):
        """Makes a module or a pinned array, or sees it refused."""
        used = sum(each for kind, each, _ in party.kept if kind == name)
        if party.limits[name] is None or used + charge <= party.limits[name]:
            party.kept.append((name, charge, make()))
            return
        with pytest.raises(QuotaExceededError, match=name):
            make()
        party.rejections += 1

    @rule(who=ANY, module=st.booleans())
    def load_or_pin(self, who, module):
        party = self.parties[who % TENANTS]
        if module:
            self.keep(party, "module_limit", MODULE_BYTES, lambda: party.tenant.load_module(MODULE))
        else:
            self.keep(party, "pinned_limit", PAGE, lambda: party.tenant.pinned(1, "u1"))

    @rule(who=ANY)
    def unload_or_unpin(self, who):
        del self.parties[who % TENANTS].kept[1:2]

    @rule(who=ANY)
    def trim(self, who):
        self.parties[who % TENANTS].tenant.trim()

    @rule(which=ANY, stream=ANY, value=ANY, width=st.sampled_from([1, 2, 3, 4, 8]))
    def fill_with_items(self, which, stream, value, width):
        target = self.pick(which)
        party, size = target.memory.party, target.content.size // width * width
        item = bytes(STEP * (value + n) + party.mark for n in range(width))

        def fill():
            items = target.buffer[:size].view(f"S{width}")
            items.fill(item, stream=party.streams[stream % 2])

        writable = not (target.memory.freed or party.closed)
        if self.attempt(party, [target], fill, writes=writable):
            target.content[:size].view(f"S{width}").fill(item)

    @rule(which=ANY, stream=ANY, value=ANY, pinned=st.booleans())
    def write(self, which, stream, value, pinned):
        target = self.pick(which)
        party = target.memory.party
        byte, stream = STEP * value + party.mark, party.streams[stream % 2]

        def upload():
            host = party.tenant.pinned(target.content.size, "u1")
            host[:] = byte
            target.buffer.copy_from(host, stream=stream)

        def fill():
            target.buffer.fill_bytes(byte, stream=stream)

        pinned &= party.limits["pinned_limit"] is None
        if self.attempt(party, [target], upload if pinned else fill, writes=True):
            target.content[:] = byte

    @rule(to=ANY, source=ANY)
    def copy(self, to, source):
        target, source = self.pick(to), self.pick(source)
        party, size = target.memory.party, min(target.content.size, source.content.size)
        usable = all(not (e.memory.freed or e.memory.party.closed) for e in (target, source))
        if usable and target.memory.source() is not source.memory.source():
            left, right = target.buffer[:size], source.buffer[:size]
            if self.attempt(party, [target, source], lambda: left.copy_from(right), writes=True):
                target.content[:size] = source.content[:size]

    def order(self, party, stream):
        """Ordering kernels on different streams is the user's job."""
        own, side = party.tenant.stream, party.streams[1]
        (side if stream else own).wait((own if stream else side).record())

    @rule(which=ANY, who=st.none() | ANY, stream=ANY)
    def launch(self, which, who, stream):
        target = self.pick(which)
        party = target.memory.party if who is None else self.parties[who % TENANTS]
        stream = party.streams[stream % 2]

        def call():
            self.order(party, stream)
            size = target.content.size
            party.add.launch(target.buffer, size, STEP, grid=1, block=32, stream=stream)

        # Only the fence would stop a kernel that writes to a share.
        if not target.memory.lender and self.attempt(party, [target], call):
            target.content += STEP
            party.launches += 1

    @rule(who=ANY)
    def replace_stream(self, who):
        party = self.parties[who % TENANTS]
        fresh = party.tenant.create_stream()
        fresh.wait(party.streams[1].record())
        party.streams[1] = fresh

    @rule(which=ANY)
    def capture(self, which):
        target = self.pick(which)
        party = target.memory.party

        def record():
            with party.tenant.capture() as graph:
                party.add.launch(target.buffer, target.content.size, STEP, grid=1, block=32)
            self.graphs = [*self.graphs[-2:], (graph, target)]

        if not target.memory.lender:
            self.attempt(party, [target], record)

    @rule(which=ANY, stream=ANY)
    def replay(self, which, stream):
        if self.graphs:
            graph, target = self.graphs[which % len(self.graphs)]
            party = target.memory.party
            stream = party.streams[stream % 2]
            if not party.closed:
                self.order(party, stream)
            if self.attempt(party, [target], lambda: graph.launch(stream)):
                target.content += STEP
                party.launches += 1

    @rule(which=ANY)
    def export(self, which):
        target = self.pick(which)
        with contextlib.suppress(UnsupportedError):  # CONTEXT_ISOLATED
            self.attempt(
                target.memory.party,
                [target],
                lambda: self.exports.append((target.buffer.__dlpack__(max_version=(1, 0)), target)),
            )

    @rule()
    def let_go_of_an_export(self):
        if self.exports:
            _capsule, target = self.exports.pop(0)
            if not target.memory.party.closed:
                target.memory.party.tenant.synchronize()
            if target.content.size:
                self.raw.set_context(self.raw.primary_context())
                found = self.raw.read(target.buffer.ptr, target.content.size)
                assert found == target.content.tobytes()

    @rule(which=ANY)
    def free(self, which):
        target = self.pick(which)
        target.memory.freed |= self.attempt(target.memory.party, [target], target.buffer.free)

    @rule(which=ANY)
    def drop(self, which):
        if self.references:
            del self.references[which % len(self.references)]

    @rule(who=ANY, isolation=st.sampled_from(IsolationKind), reserve=st.booleans())
    def close_and_reopen(self, who, isolation, reserve):
        party = self.parties[who % TENANTS]
        party.tenant.close()
        party.closed = True
        self.parties[who % TENANTS] = self.open(who % TENANTS, isolation, reserve)

    @rule()
    def read_everything(self):
        for each in self.references:
            if not (each.memory.freed or each.memory.party.closed):
                assert each.buffer.to_numpy().tolist() == each.content.tolist()

    @stateful.invariant()
    def counters_agree(self):
        self.settle()
        for party in self.parties:
            stats, charges = party.tenant.stats(), self.charged(party)
            assert (stats.bytes_in_use, stats.buffers) == (sum(charges), len(charges))
            assert (stats.launches, stats.rejections) == (party.launches, party.rejections)
            for name, found in ("module", stats.module_bytes), ("pinned", stats.pinned_bytes):
                assert found == sum(each for kind, each, _ in party.kept if kind == f"{name}_limit")


def test_tenants_agree_with_the_model(driver, raw):
    stateful.run_state_machine_as_test(
        lambda: Tenants(driver, raw),
        settings=hypothesis.settings(
            max_examples=5 if ON_HARDWARE else 200,  # A real context is slow to make.
            stateful_step_count=60,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        ),
    )
