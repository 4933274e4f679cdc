"""measure() and compare(). Kernels and sleeps set lower bounds; no test needs a fast machine."""

import asyncio
import dataclasses
import io
import itertools
import json
import math
import pickle
import time
from ctypes import c_void_p
from xml.etree import ElementTree

import numpy as np
import pytest
from support.kernels import PROBES
from support.threads import until

from gpuiso import (
    Comparison,
    KernelFaultError,
    OwnershipError,
    UnsupportedError,
    compare,
    measure,
)
from gpuiso.measuring import _candidate, _progress
from gpuiso.measuring._measurement import summarise

BRIEFLY = {"runs": 3, "warmup": 0}


@pytest.fixture
def spin(probes):
    return probes.kernel("spin").configure(1, 1)


@pytest.fixture
def patient(monkeypatch):
    """Then a hold that only its time limit ends fails the test, and a slow machine does not."""
    monkeypatch.setattr(_candidate, "_LEAST_PATIENCE", 1000)


def made_up(gpu):
    return summarise(
        {"enqueue": gpu, "round_trip": gpu, "gpu": gpu}, 0, True, False, "a GPU", False
    )


def test_it_tells_the_kernels_time_from_the_launchs(runtime, spin):
    found = measure(bound_launch=spin.bind(5), runs=5, warmup=1)
    for name, samples in found.samples.items():
        assert getattr(found, name) == (min(samples), np.median(samples), max(samples))
    assert min(found.gpu.min, found.round_trip.min) > 4900
    assert 0 < found.enqueue.min < found.round_trip.min
    assert (runtime.stats().launches, found.runs) == (11, 5)
    lines = str(found).splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["enqueue", "round", "GPU"]
    assert ("from the emulator" in lines[-1]) == runtime.info.emulated


def test_a_graph_and_a_callable_are_timed_whole(any_tenant):
    spin = any_tenant.load_kernel(PROBES, "spin").configure(1, 1)
    with any_tenant.capture() as graph:
        spin(2), spin(3)
    assert measure(graph, **BRIEFLY).gpu.min > 4900
    assert measure(lambda: (spin(2), spin(3)), tenant=any_tenant, **BRIEFLY).gpu.min > 4900


def test_setup_comes_before_every_run_and_is_not_timed(tenant, spin, increment, counter):
    side, seen = tenant.create_stream(), []

    def setup():
        seen.append(counter.item())
        spin(100), counter.fill(0)

    bound = tenant.load_kernel(PROBES, "increment").configure(1, 1, stream=side).bind(counter)
    found = measure(bound, setup=setup, runs=2, warmup=1)
    assert seen == [0, 1, 1, 1, 1]
    assert max(found.gpu.min, found.round_trip.min) < 100_000


def test_gpu_time_leaves_out_the_hosts_delays(patient, tenant, increment, counter):
    def dawdle():
        increment(counter), time.sleep(0.1), increment(counter)

    found = measure(dawdle, tenant=tenant, **BRIEFLY)
    assert found.gpu.min < 100_000 <= found.enqueue.min
    assert found.unheld_runs == 0


@pytest.mark.parametrize("kind", ["old", "new", "closed", "adopted"])
def test_a_side_stream_hides_nothing(patient, tenant, probes, their_stream, kind):
    streams = [tenant.adopt_stream(their_stream) if kind == "adopted" else tenant.create_stream()]

    def work():
        if kind in ("new", "closed"):
            streams.append(tenant.create_stream())
        probes.kernel("spin").launch(10, grid=1, block=1, stream=streams[-1])
        if kind == "closed":
            streams.pop().close()
        time.sleep(0.02)  # Unheld, the kernel would be over by now.

    found = measure(work, tenant=tenant, **BRIEFLY)
    assert (found.gpu.min > 9900, found.unheld_runs) == (True, 0)


@pytest.mark.parametrize("wait", ["readback", "timeout", "throttle", "await", "nested"])
def test_work_that_waits_ends_the_hold(patient, runtime, tenant, spin, counter, wait):
    runtime.set_limits(tenant, max_in_flight=1 if wait == "throttle" else None)
    waits = {
        "readback": counter.item,
        "timeout": lambda: tenant.synchronize(timeout=60),
        "throttle": lambda: spin(0),
        "await": lambda: asyncio.run(tenant.stream.synchronize_async()),
        "nested": lambda: measure(spin.bind(0), **BRIEFLY),
    }
    found = measure(lambda: (spin(3), waits[wait]()), tenant=tenant, **BRIEFLY)
    assert (found.gpu.min > 2900, found.unheld_runs) == (True, 3)
    assert "includes the host's in 3" in str(found)


def test_a_wait_in_another_library_ends_it_too(tenant, raw, spin):
    def work():
        spin(3)
        raw.call("cuStreamSynchronize", c_void_p(tenant.stream.handle))

    found = measure(work, tenant=tenant, runs=5, warmup=0)
    assert (found.gpu.min > 2900, found.unheld_runs) == (True, 5)


def test_the_hold_is_tried_again_after_it_has_run_out(monkeypatch, tenant, spin):
    endings = iter([True, True, True])

    def time_on_gpu(stream, work, all_streams, patience):
        expired = patience == 0 or next(endings, False)
        return 1.0, not expired, expired

    monkeypatch.setattr(_candidate, "time_on_gpu", time_on_gpu)
    assert measure(spin.bind(0), runs=30).unheld_runs == 3 + 1 + 4


def test_work_that_alternates_shows_both_sides(tenant, spin):
    lengths = itertools.cycle([0, 5])
    found = measure(lambda: spin(next(lengths)), tenant=tenant, runs=40)
    assert found.gpu.min < 4900 < found.gpu.p99


def test_work_that_launches_nothing_is_pointed_out(tenant, spin):
    found = compare({"idle": lambda: spin.bind(0), "real": spin.bind(0)}, tenant=tenant, **BRIEFLY)
    assert "of 'idle' is of no kernel" in str(found) and "of 'real' is of no" not in str(found)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_lets_the_streams_go(patient, tenant, increment, counter, error):
    calls, side = itertools.count(), tenant.create_stream()

    def work():
        increment(counter)
        if next(calls):
            raise error

    with pytest.raises(error):
        measure(work, tenant=tenant, **BRIEFLY)
    until(lambda: side.done() and tenant.stream.done() and tenant.create_stream().done())
    assert counter.item() == 2


def test_a_fenced_fault_is_raised_and_not_timed(runtime):
    tenant = runtime.create_tenant("fenced", fenced=True)
    bad = tenant.load_kernel(PROBES, "out_of_bounds").configure(1, 1).bind(tenant.zeros(1, "i4"))
    with pytest.raises(KernelFaultError):
        measure(bad)


def test_a_duration_bounds_the_runs_and_the_warm_up(tenant, spin):
    assert measure(spin.bind(30), duration=0.01).runs == 1
    assert tenant.stats().launches == 3
    assert measure(spin.bind(0), duration=1000, runs=4).runs == 4
    start = time.monotonic()
    measure(spin.bind(0), duration=0.2)
    assert time.monotonic() - start >= 0.2


def test_the_flush_is_not_charged_and_is_given_back(emulator, runtime):
    tenant = runtime.create_tenant("small", memory_limit="1KiB")
    bound = tenant.load_kernel(PROBES, "nothing").configure(1, 1).bind()
    before = len(emulator.live_handles())
    emulator.reset_calls()
    assert "L2 flushed" in str(measure(bound, runs=2, flush_l2=True))
    assert (emulator.calls("cuMemsetD8Async"), tenant.stats().peak_bytes) == (4, 0)
    until(lambda: emulator.calls("cuMemFree") == 1)
    assert len([each for each in emulator.live_handles() if "event" not in each]) <= before


@pytest.mark.emulator(memory="512MiB")
def test_flushes_do_not_pile_up_and_can_come_from_a_reservation(emulator, runtime):
    def flushed(tenant):
        bound = tenant.load_kernel(PROBES, "nothing").configure(1, 1).bind()
        return lambda: measure(bound, flush_l2=True, **BRIEFLY)

    with runtime.create_tenant("small", memory_limit="1KiB") as tenant:
        run, side = flushed(tenant), tenant.create_stream()
        with emulator.hold(side):
            for _ in range(10):
                run()
        assert emulator.calls("cuMemAlloc") == 2
    tenant = runtime.create_tenant("large", memory_limit="448MiB", reserve=True)
    assert (flushed(tenant)().flush_l2, tenant.stats().bytes_in_use) == (True, 0)


def test_what_cannot_be_measured_is_refused(tenant, other, spin):
    async def later():
        pass

    bound = spin.bind(0)
    for error, text, attempt in [
        (TypeError, "bind", lambda: measure(spin)),
        (TypeError, "one piece", lambda: measure()),
        (TypeError, "one piece", lambda: measure(bound, bound_launch=bound)),
        (TypeError, "callable", lambda: measure(5, tenant=tenant)),
        (TypeError, "coroutine", lambda: measure(later, tenant=tenant)),
        (TypeError, "setup", lambda: measure(bound, setup=1)),
        (TypeError, "Tenant", lambda: measure(bound, tenant="alice")),
        (TypeError, "duration", lambda: measure(bound, duration="1s")),
        (ValueError, "duration", lambda: measure(bound, duration=math.nan)),
        (ValueError, "runs", lambda: measure(bound, runs=0)),
        (OwnershipError, "the work", lambda: measure(bound, tenant=other)),
        (TypeError, "dict", lambda: compare([bound])),
        (ValueError, "at least one", lambda: compare({})),
        (TypeError, "candidate 'b'", lambda: compare({"a": bound, "b": spin})),
    ]:
        with pytest.raises(error, match=text):
            attempt()
    with tenant.capture(), pytest.raises(UnsupportedError, match="inside capture"):
        measure(bound)
    assert tenant.stats().launches == 0


@pytest.mark.no_gpu
def test_noise_is_the_middle_halfs_width_and_the_record_stays_plain():
    found = made_up([8, 9, 10, 10, 10, 12, 13, 1000])
    assert (found.noise["gpu"], "noisy" in str(found)) == (0.3, True)
    assert "noisy" not in str(made_up([10, 10, 10, 1000]))
    assert json.dumps(dataclasses.asdict(found)) == json.dumps(vars(found))
    assert math.isnan(made_up([10]).noise["gpu"]) and "unknown" in str(made_up([10]))
    assert list(pickle.loads(pickle.dumps(found)).samples["gpu"]) == list(found.samples["gpu"])
    assert "GPU time" in str(dataclasses.replace(found, runs=1))


def test_compare_takes_turns_and_ranks(tenant, spin):
    order = []

    def work(milliseconds):
        return lambda: (order.append(milliseconds), spin(milliseconds))

    found = compare({"slow": work(40), "fast": work(1)}, tenant=tenant, runs=6, warmup=0)
    assert [sorted(order[start : start + 4]) for start in range(0, 24, 4)] == [[1, 1, 40, 40]] * 6
    assert (found.best, list(found), found["slow"].runs) == ("fast", ["fast", "slow"], 6)
    value, low, high = found.ratios["slow"]
    assert low <= value == found["slow"].gpu.p50 / found["fast"].gpu.p50 <= high


@pytest.mark.no_gpu
@pytest.mark.parametrize("runs", [6, 10, 100])
def test_an_interval_holds_the_true_ratio_at_least_as_often_as_it_says(runs):
    random, held = np.random.default_rng(0), 0
    for _ in range(200):
        a, b = (made_up(scale * random.lognormal(0, 0.1, runs)) for scale in (1, 2))
        _, low, high = Comparison({"a": a, "b": b}).ratios["b"]
        held += low <= 2 <= high
        assert 1 < low < high < 4
    assert held >= 190


@pytest.mark.no_gpu
def test_one_tick_of_the_events_clock_is_no_sure_difference():
    found = Comparison({"a": made_up([2.0] * 50), "b": made_up([2.5] * 50)})
    assert found.ratios["b"].low == 1


@pytest.mark.no_gpu
def test_a_comparison_prints_as_a_table_and_a_chart():
    times = {"<slow>": [20] * 9, "close": range(7, 16), "best": range(6, 15), "few": [30], "0": [0]}
    found = Comparison({name: made_up(list(each)) for name, each in times.items() if name != "0"})
    lines = str(found).splitlines()
    assert [line.split()[:3] for line in lines[1:4]] == [
        ["best", "10.00", "1.00"],
        ["close", "11.00", "1.10"],
        ["<slow>", "20.00", "2.00"],
    ]
    assert "too few runs" in lines[4]
    assert "These runs do not tell 'best' from 'close', 'few'." in lines
    page = ElementTree.fromstring(f"<div>{found._repr_html_()}</div>")
    widths = [float(bar.get("width")) for bar in page.iterfind(".//{*}rect")]
    assert [round(width / widths[0], 1) for width in widths] == [1, 1.1, 2, 3]
    assert "<svg" in Comparison({"a": made_up([0] * 6), "b": made_up([0] * 6)})._repr_html_()


@pytest.mark.parametrize(("terminal", "quiet"), [(True, 0), (True, 1000), (False, 0)])
def test_progress_shows_only_on_a_terminal_and_if_it_takes_long(monkeypatch, spin, terminal, quiet):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", quiet)
    compare({"a": spin.bind(0), "b": spin.bind(0)}, **BRIEFLY)
    if terminal and not quiet:
        first, *_, last = filter(None, screen.getvalue().split("\r"))
        assert ("17%" in first, last.isspace(), len(last) >= len(first)) == (True,) * 3
    else:
        assert screen.getvalue() == ""
