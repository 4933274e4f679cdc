"""Callbacks and signal handlers that use a sandbox, and results that the GPU has yet to write."""

import contextlib
import sys
import threading
from concurrent.futures import wait

import pytest
from support import jobs
from support.injection import Injection, at_each_point, interrupt
from support.peers import DRIVER
from support.scripts import is_running
from support.threads import PATIENCE, until

from gpuiso import ClosedError, Sandbox, UnsupportedError
from gpuiso._internal import deferred


@pytest.fixture
def sandbox():
    with contextlib.closing(Sandbox(driver=DRIVER)) as opened:
        yield opened


def test_a_result_or_an_exception_is_sent_after_the_jobs_work(sandbox):
    assert sandbox.run(jobs.read_back_late, False) == 7
    with pytest.raises(ValueError) as raised:
        sandbox.run(jobs.read_back_late, True)
    assert raised.value.args[0] == 7


@pytest.mark.parametrize("how", ["run", "result", "with"])
def test_a_callback_may_wait_for_later_jobs(sandbox, tmp_path, how):
    def callback(_):
        if how == "run":
            sandbox.run(jobs.pid)
        elif how == "result":
            sandbox.submit(jobs.pid).result()
        else:
            sandbox.__exit__(None)
        seen.append(second.result(0))

    seen, go = [], tmp_path / "go"
    first, second = sandbox.submit(jobs.wait_for, go), sandbox.submit(jobs.evaluate, "2")
    first.add_done_callback(callback)
    go.touch()
    until(lambda: seen)
    assert seen == [2]


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("how", ["run", "submit"])
def test_a_handlers_job_never_gets_anothers_result(sandbox, how, queued):
    def intrude():
        if how == "run":
            results.append(sandbox.run(jobs.evaluate, "'inner'"))
        else:
            results.append(sandbox.submit(jobs.evaluate, "'inner'").result())

    def case(due):
        earlier = queued and sandbox.submit(jobs.evaluate, "__import__('time').sleep(0.005)")
        injection = Injection("signal", due, intrude)
        assert injection.run(sandbox.run, jobs.evaluate, "'outer'") is None
        assert injection.result == "outer" and (not queued or earlier.done())
        assert isinstance(injection.error, (UnsupportedError, type(None)))
        refusals.append(injection.error)
        return injection

    results, refusals = [], []
    at_each_point("signal", case)
    assert set(results) == {"inner"} and any(refusals)


@pytest.mark.emulator
@pytest.mark.parametrize("call", ["run", "submit"])
def test_after_an_interrupt_the_next_job_gets_its_own_result(sandbox, call):
    def case(due):
        injection = Injection("signal", due, interrupt)
        error = injection.run(getattr(sandbox, call), jobs.evaluate, "'interrupted'")
        assert isinstance(error, KeyboardInterrupt) == injection.fired
        workers.add(sandbox.run(jobs.pid, timeout=PATIENCE))
        assert sum(map(is_running, workers)) == 1
        return injection

    workers = set()
    assert at_each_point("signal", case) > 5


def test_a_handler_may_close_the_sandbox_during_a_job(sandbox, tmp_path):
    worker = sandbox.run(jobs.pid)
    injection = Injection("signal", lambda point: point[0][2] == "receive", sandbox.close)
    assert isinstance(injection.run(sandbox.run, jobs.wait_for, tmp_path / "never"), ClosedError)
    assert injection.error is None and not is_running(worker)


def interrupted_waits(sandbox, action):
    """Breaks into a future's methods, the standard library's frames included."""

    def case(due):
        future = sandbox.submit(jobs.evaluate, "__import__('time').sleep(0.005) or 1")
        injection = Injection("signal", due, action, also_in=("threading.py", "futures/_base.py"))
        error = injection.run(future.result)
        assert isinstance(error, (KeyboardInterrupt, type(None)))
        assert isinstance(injection.error, (UnsupportedError, type(None)))
        assert wait([future], PATIENCE).done and future.result() == 1
        return injection

    return at_each_point("signal", case)


def test_ctrl_c_in_a_futures_method_holds_up_no_job(sandbox):
    assert interrupted_waits(sandbox, interrupt) > 5


def test_a_handler_in_a_futures_method_does_not_deadlock(sandbox):
    assert interrupted_waits(sandbox, lambda: sandbox.run(jobs.pid)) > 5


def test_two_sandboxes_callbacks_may_wait_for_each_others_jobs(sandbox, tmp_path):
    def callback(other):
        both_inside.wait()
        seen.append(other.submit(jobs.evaluate, "1").result())

    seen, go, both_inside = [], tmp_path / "go", threading.Barrier(2)
    with contextlib.closing(Sandbox(driver=DRIVER)) as second:
        sandbox.submit(jobs.wait_for, go).add_done_callback(lambda _: callback(second))
        second.submit(jobs.wait_for, go).add_done_callback(lambda _: callback(sandbox))
        go.touch()
        until(lambda: seen == [1, 1])


def test_callbacks_that_exit_hold_up_no_job(sandbox, tmp_path, caplog):
    for _ in range(5):
        sandbox.submit(jobs.wait_for, tmp_path / "go").add_done_callback(sys.exit)
    last = sandbox.submit(jobs.evaluate, "1")
    (tmp_path / "go").touch()
    assert last.result(PATIENCE) == 1
    assert caplog.text.count("a callback of a sandbox's job failed") == 5


def test_a_finalizer_on_the_worker_cannot_wait_for_a_job(sandbox, tmp_path):
    def step():
        for call in (lambda: sandbox.run(jobs.pid), future.result):
            with pytest.raises(UnsupportedError, match="serves every tenant"):
                call()
            refused.append(call)
        return True

    refused, future = [], sandbox.submit(jobs.wait_for, tmp_path / "never")
    deferred.submit(step)
    until(lambda: len(refused) == 2)


def test_a_dropped_sandboxs_worker_ends_even_if_a_job_left_a_thread():
    sandbox = Sandbox(driver=DRIVER)
    worker = sandbox.run(jobs.pid)
    sandbox.run(jobs.evaluate, "threading.Timer(3600, print).start()")
    del sandbox
    until(lambda: not is_running(worker))
