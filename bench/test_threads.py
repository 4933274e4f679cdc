"""A launch's tail, and launches beside other threads."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench.compiling import ROOT, build
from bench.launch_forms import ours
from bench.report import Target
from gpuiso import measure

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
TARGETS = [Target("launch, on one thread", "launch, on two threads and tenants", "at least", 1.7)]


def time_each(launcher, a, b, c, wait, bursts):
    now, samples = time.perf_counter_ns, []
    for _ in range(bursts):
        for _ in range(500):
            start = now()
            launcher(a, b, c, 32)
            samples.append(now() - start)
        wait()
    return samples


def test_tail(tenant, counting, report):
    names = ours("", tenant).names
    args = names["launcher"], names["a"], names["b"], names["c"], tenant.synchronize
    samples = time_each(*args, bursts=400)
    counting(len(samples))
    for rank in (50, 99, 99.9):
        report.add(f"launch and a clock reading, p{rank}", np.percentile(samples, rank), "ns")


@contextlib.contextmanager
def busy_python_thread():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            pass

    with ThreadPoolExecutor() as pool:
        pool.submit(spin)
        try:
            yield
        finally:
            stop.set()


@pytest.mark.parametrize("busy", [False, True])
def test_measured_gpu_time(busy, tenant, report):
    bound = ours("", tenant).names["bound"]
    with busy_python_thread() if busy else contextlib.nullcontext():
        found = measure(bound, runs=200)
    for name in ("gpu", "round_trip"):
        for rank in ("p50", "p99"):
            title = f"measure's {name}{' beside a busy thread' * busy}, {rank}"
            report.add(title, getattr(getattr(found, name), rank), "µs")


@pytest.mark.parametrize("hold_gil", [False, True])
def test_beside_a_busy_python_thread(hold_gil, tenant, counting, report):
    names = ours("", tenant, hold_gil=hold_gil).names
    launcher, a, b, c = (names[name] for name in ("launcher", "a", "b", "c"))
    launches = 0
    with busy_python_thread():
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 2:
            for _ in range(100):
                launcher(a, b, c, 32)
            launches += 100
    counting(launches)
    name = f"launch beside a busy thread{', hold_gil' * hold_gil}, mean"
    report.add(name, 1e9 * elapsed / launches, "ns")


@pytest.mark.skipif(HAS_GIL, reason="needs free-threaded Python")
@pytest.mark.parametrize("threads", [1, 2])
def test_threads_on_their_own_tenants(threads, lap, runtime, emulator, counting, report):
    launches, start = 1_000_000 if emulator else 20_000, threading.Barrier(threads)

    def work(number):
        with runtime.create_tenant(f"thread {number}") as tenant:
            names = ours("", tenant).names
            launcher, a, b, c = (names[name] for name in ("launcher", "a", "b", "c"))
            start.wait()
            began = time.perf_counter_ns()
            for _ in range(launches):
                launcher(a, b, c, 32)
            return began, time.perf_counter_ns()

    with ThreadPoolExecutor(threads) as pool:
        began, ended = zip(*pool.map(work, range(threads)), strict=True)
    counting(threads * launches)
    name = "launch, on one thread" if threads == 1 else "launch, on two threads and tenants"
    report.add(name, (max(ended) - min(began)) / (threads * launches), "ns")


def test_the_registrys_stripes(report):
    program = build("cc", "registry_contention.c", ROOT / "csrc/core/registry.c", "-pthread")
    threads = min(len(os.sched_getaffinity(0)), 8)
    for count, locks in [(1, "striped"), (threads, "striped"), (threads, "single")] * 3:
        nanoseconds = float(subprocess.check_output([program, str(count), locks]))
        report.add(f"C registry round, {count} thread(s), {locks} lock", nanoseconds, "ns")
