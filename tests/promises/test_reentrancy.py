"""Each public operation is broken into, wherever Python can run inside it.

The intruder raises KeyboardInterrupt, or closes, trims, frees, allocates or repeats the operation.
Afterwards the books must balance, nothing may have leaked, and a neighbour's data must be whole.
"""

import gc
import random
from functools import partial

import pytest
from operations import CASES, OPERATIONS, TENANTS, Scene, open_runtime
from support.driver import RawDriver
from support.injection import SEED, SOURCES, Injection, at_each_point, can_run_in_compiled_code

from gpuiso import (
    ClosedError,
    InvalidHandleError,
    QuotaExceededError,
    UnsupportedError,
)


def interrupt(scene, operation, filled):
    raise KeyboardInterrupt


def close(scene, operation, filled):
    scene.tenant.close()


def trim(scene, operation, filled):
    scene.tenant.trim()


def free(scene, operation, filled):
    scene.x.free()


def alloc(scene, operation, filled):
    filled.append(marked(scene.tenant, "1200KiB"))


def repeat(scene, operation, filled):
    operation(scene)


# What the operation may raise because of each.
INTRUDERS = {
    interrupt: (KeyboardInterrupt,),
    close: (ClosedError,),
    trim: (),
    free: (InvalidHandleError,),
    alloc: (QuotaExceededError,),
    repeat: (QuotaExceededError,),
}


def marked(tenant, size):
    buffer = tenant.alloc(size)
    buffer[:1].fill_bytes(7)
    return buffer


def intrude(emulator, name, options, source, intruder, due, hold=None):
    """Runs one case, checks all that must hold after it, and gives the Injection."""
    operation, raw = OPERATIONS[name], RawDriver(emulator.path)
    theirs = raw.create_context()
    with open_runtime(emulator) as runtime:
        scene, neighbour, filled = Scene(runtime, options), runtime.create_tenant("b"), []
        tenant, before = scene.tenant, scene.tenant.stats()

        def action():
            emulator.release()
            try:
                intruder(scene, operation, filled)
            finally:
                filled.append(marked(neighbour, "1200KiB"))  # at an address just freed, if any is

        if hold:
            emulator.hold(hold(scene)), emulator.reset_calls()
        injection = Injection(source, due, action)
        error = injection.run(operation, scene)
        emulator.release()

        expected = INTRUDERS[intruder] if injection.fired else ()
        assert error is None or isinstance(error, expected), repr(error)
        refusals = UnsupportedError, QuotaExceededError, ClosedError
        assert injection.error is None or isinstance(injection.error, refusals), injection.error
        if injection.fired:
            assert filled[-1].owner == neighbour.id
            assert (intruder is interrupt) == isinstance(error, KeyboardInterrupt)
            assert tenant.closed or intruder is not close
        assert raw.current_context() == theirs
        scribble = neighbour.zeros(1200 << 10, "u1")
        for buffer in filled:
            if not (tenant.closed and buffer.owner == tenant.id):
                assert buffer[:1].to_numpy() == 7
        buffer = error = injection.error = injection.result = None
        filled.clear(), scribble.free(), scene.manager.close()

        for other in runtime.tenants():  # An interrupt can come between two calls of an operation.
            if other not in (tenant, neighbour):
                other.close()
        if tenant.closed:
            runtime.create_tenant("a")
        else:
            gc.collect(1)
            assert tenant.to_device([5]).to_numpy() == 5
            tenant.synchronize()
            after, freed = tenant.stats(), intruder is free and injection.fired
            assert (after.buffers, after.bytes_in_use) == (
                before.buffers - freed,
                before.bytes_in_use - 256 * freed,
            )
            tenant.alloc("14MiB")  # No part of the quota is lost.
    stats = runtime.stats()
    assert (stats.bytes_in_use, stats.bytes_reserved, stats.buffers, stats.kernels) == (0, 0, 0, 0)
    raw.destroy_context(theirs)
    emulator.assert_clean()
    return injection


def chosen(name, source):
    """One isolation level, which the seed picks. "all" takes every one."""
    levels = [tenant for operation, tenant in CASES if operation == name]
    return levels if SEED == "all" else [random.Random(f"{SEED} {name} {source}").choice(levels)]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.emulator(mps=True)
@pytest.mark.parametrize(
    ("name", "source", "tenant"),
    [(name, how, tenant) for name in OPERATIONS for how in SOURCES for tenant in chosen(name, how)],
)
def test_an_operation_survives_an_intruder_at_each_point(emulator, name, source, tenant):
    # An exception in a finalizer goes no further.
    intruders = [each for each in INTRUDERS if source == "signal" or each is not interrupt]
    if name == "await":
        intruders.remove(repeat)  # asyncio.run does not nest.
    for intruder in intruders:
        case = partial(intrude, emulator, name, TENANTS[tenant], source, intruder)
        fired = at_each_point(source, case)
        # A repeat allocates nothing, so it may give the collector no turn.
        if can_run_in_compiled_code(source) and (name, source) != ("repeat", "finalizer"):
            assert fired


WAITS = ["close", "alloc after a trim", "to_device", "to_numpy", "copy", "trim", "repeat"]
WAITS += ["events", "release resources", "measure", "synchronize"]


@pytest.mark.emulator(mps=True)
@pytest.mark.parametrize("intruder", INTRUDERS)
@pytest.mark.parametrize("name", WAITS)
def test_a_wait_survives_an_intruder(emulator, name, intruder):
    def waiting(point):
        return emulator.calls("cuEventQuery") > 20

    options = TENANTS["green, throttled"]
    runs = [
        intrude(emulator, name, options, "signal", intruder, waiting, hold)
        for hold in (lambda scene: scene.tenant.stream, lambda scene: scene.side)
    ]
    assert any(run.fired for run in runs)
