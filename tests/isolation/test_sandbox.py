import contextlib
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import tracemalloc

import pytest
from support import jobs
from support.peers import DRIVER, ON_HARDWARE
from support.scripts import environment, is_running, run_python
from support.threads import in_background, together, until

from gpuiso import (
    ClosedError,
    DeviceFaultError,
    DriverNotFoundError,
    KernelFaultError,
    QuotaExceededError,
    Runtime,
    Sandbox,
    WorkerCrashedError,
)
from gpuiso.testing import Emulator

FOREVER = 30_000  # milliseconds


@pytest.fixture
def sandbox():
    with contextlib.closing(Sandbox(driver=DRIVER, memory_limit="4MiB")) as opened:
        yield opened


def test_a_job_runs_in_another_process_on_a_fresh_tenant(sandbox, tenant):
    assert sandbox.run(jobs.count_to, 5) == 5
    assert sandbox.run(jobs.pid) != os.getpid()
    sandbox.run(jobs.evaluate, "tenant.to_device(b'secret').to_handle()")
    assert sandbox.run(jobs.evaluate, "tenant.stats().buffers") == 0
    assert sandbox.run(jobs.evaluate, "tenant.alloc(6).to_numpy().tobytes()") == bytes(6)
    assert sandbox.run(jobs.evaluate, "bytes(5 << 20)") == bytes(5 << 20)


def test_an_exception_comes_back_as_itself_and_keeps_the_worker(sandbox):
    worker = sandbox.run(jobs.pid)
    with pytest.raises(QuotaExceededError, match="4 MiB quota"):
        sandbox.run(jobs.evaluate, "tenant.alloc('5MiB')")
    for unpicklable in (False, True):
        with pytest.raises(jobs.Picky, match=r"^1 and 2$") as caught:
            sandbox.run(jobs.raise_picky, unpicklable)
        assert "in raise_picky" in str(caught.value.__cause__)
        assert unpicklable or caught.value.left == 1
    with pytest.raises(TypeError, match="result of evaluate cannot pass"):
        sandbox.run(jobs.evaluate, "tenant.alloc(1)")
    assert sandbox.run(jobs.pid) == worker


@pytest.mark.parametrize(
    ("job", "code"),
    [
        ((jobs.launch_and_leave, "out_of_bounds"), 700),
        ((jobs.launch_and_leave, "misaligned"), 716),
        ((jobs.fault_and_hide_it,), 700),
    ],
)
def test_a_fault_is_charged_to_the_job_that_caused_it(sandbox, job, code):
    worker = sandbox.run(jobs.pid)
    with pytest.raises(DeviceFaultError, match=job[0].__name__) as caught:
        sandbox.run(*job)
    assert caught.value.code == code
    assert not is_running(worker)
    assert sandbox.run(jobs.count_to, 2) == 2


@pytest.mark.emulator
def test_a_fault_says_where_it_was_if_the_driver_does(sandbox):
    with pytest.raises(DeviceFaultError, match=r"line \d+.*thread \(0,0,0\) of out_of_bounds"):
        sandbox.run(jobs.launch_and_leave, "out_of_bounds")


def test_what_a_jobs_kernel_prints_is_out_with_its_result(capfd):
    with Sandbox(driver=DRIVER) as sandbox:
        sandbox.run(jobs.print_and_leave)
        assert capfd.readouterr().out == "block 0 thread 0\n"


def test_a_missed_deadline_kills_the_worker(sandbox):
    worker = sandbox.run(jobs.pid)
    with pytest.raises(TimeoutError, match=r"0\.2 seconds"):
        sandbox.run(jobs.launch_and_leave, "spin", FOREVER, timeout=0.2)
    assert not is_running(worker)
    assert sandbox.run(jobs.count_to, 2) == 2


def test_start_up_and_imports_do_not_count_against_the_deadline(sandbox, tmp_path, monkeypatch):
    source = f"import os, time\nos.getpid() == {os.getpid()} or time.sleep(3)\ndef job(_): return 1"
    (tmp_path / "slow_to_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    from slow_to_import import job

    assert sandbox.run(job, timeout=2.5) == 1


@pytest.mark.parametrize(
    ("ending", "number", "cause"),
    [
        ("os.kill(os.getpid(), 15)", signal.SIGTERM, "killed by SIGTERM"),
        ("os._exit(3)", None, "status 3"),
        ("sys.exit(4)", None, "status 4"),
    ],
)
def test_a_dead_worker_is_reported_and_replaced(sandbox, ending, number, cause):
    with pytest.raises(WorkerCrashedError, match=cause) as caught:
        sandbox.run(jobs.evaluate, ending)
    assert caught.value.signal == number
    assert sandbox.run(jobs.count_to, 2) == 2


def test_a_jobs_own_children_go_with_the_worker(sandbox, tmp_path):
    with pytest.raises(WorkerCrashedError, match="SIGKILL"):
        sandbox.run(jobs.start_a_child_and_die, tmp_path / "pid")
    until(lambda: not is_running((tmp_path / "pid").read_text()))


def test_a_worker_that_died_while_idle_is_not_the_next_jobs_fault(sandbox):
    os.kill(worker := sandbox.run(jobs.pid), signal.SIGKILL)
    until(lambda: not is_running(worker))
    assert sandbox.run(jobs.count_to, 2) == 2


def test_a_function_that_the_worker_cannot_import_is_explained(sandbox, monkeypatch):
    def late(tenant):
        pass

    with monkeypatch.context() as without_the_extra:
        without_the_extra.setitem(sys.modules, "cloudpickle", None)
        with pytest.raises(TypeError, match=r"cannot import .*late.*top level.*\[cloudpickle\]"):
            sandbox.run(late)
    late.__module__, late.__qualname__ = jobs.__name__, "late"
    monkeypatch.setattr(jobs, "late", late, raising=False)
    with pytest.raises(TypeError, match="cannot import late"):
        sandbox.run(late)
    with pytest.raises(TypeError, match="arguments of pid cannot pass"):
        sandbox.run(jobs.pid, threading.Lock())
    with pytest.raises(ValueError, match="timeout"):
        sandbox.run(jobs.pid, timeout=-1)


def test_bad_options_are_raised_at_once():
    with pytest.raises(ValueError, match="ambiguous"):
        Sandbox(driver=DRIVER, memory_limit="1,5 GB")
    with pytest.raises(TypeError, match="memory_limt"):
        Sandbox(driver=DRIVER, memory_limt=1)
    with pytest.raises(DriverNotFoundError):
        Sandbox(driver="absent.so")


def test_threads_share_a_sandbox_and_its_worker_outlives_them():
    with in_background(lambda: Sandbox(driver=DRIVER)).result() as sandbox:
        worker = sandbox.run(jobs.pid)
        calls = [lambda n=n: sandbox.run(jobs.count_to, n) for n in range(4)]
        calls += [lambda n=n: sandbox.submit(jobs.count_to, n).result() for n in range(4, 8)]
        assert together(*calls) == list(range(8))
        assert sandbox.run(jobs.pid) == worker


def test_submitted_jobs_run_in_order_and_a_with_block_waits_for_them():
    with Sandbox(driver=DRIVER) as sandbox:
        faulty = sandbox.submit(jobs.launch_and_leave, "misaligned")
        ids = [sandbox.submit(jobs.evaluate, "tenant.id") for _ in range(3)]
        between = sandbox.run(jobs.evaluate, "tenant.id")
        last = sandbox.submit(jobs.evaluate, "tenant.id")
    assert isinstance(faulty.exception(0), DeviceFaultError)
    assert [*(future.result(0) for future in ids), between, last.result(0)] == [1, 2, 3, 4, 5]


def test_close_ends_an_endless_job_and_those_behind_it(sandbox):
    worker = sandbox.run(jobs.pid)
    endless, cancelled, queued = (
        sandbox.submit(jobs.launch_and_leave, "spin", FOREVER) for _ in range(3)
    )
    assert cancelled.cancel()
    until(endless.running)
    sandbox.close()
    assert not is_running(worker)
    for call in (endless.result, queued.result, lambda: sandbox.submit(jobs.pid)):
        with pytest.raises(ClosedError):
            call()


def test_a_dropped_sandbox_ends_its_worker():
    worker = Sandbox(driver=DRIVER).run(jobs.pid)
    until(lambda: not is_running(worker))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_worker_never_outlives_its_parent(number):
    script = """if True:
        import signal, gpuiso
        from support import jobs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gpuiso.Sandbox().run(jobs.hang_with_the_gil)"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as parent:
        worker = int(parent.stdout.readline())
        parent.send_signal(number)
    until(lambda: not is_running(worker))


@pytest.mark.parametrize("guarded", [True, False])
def test_a_scripts_own_functions_need_its_main_guard(tmp_path, guarded):
    script = f"""
        import gpuiso
        class Answer(int):
            pass
        def job(tenant):
            return Answer(42)
        if __name__ == "__main__" or {not guarded}:
            with gpuiso.Sandbox() as sandbox:
                print(type(sandbox.run(job)) is Answer)
    """
    (tmp_path / "judge.py").write_text(textwrap.dedent(script))
    done = run_python(tmp_path / "judge.py")
    assert done.stdout == "True\n" if guarded else '__name__ == "__main__"' in done.stderr


@pytest.mark.emulator
def test_workers_bypass_mps(monkeypatch):
    monkeypatch.setenv("GPUISO_EMULATOR_MPS", "1")
    with Emulator() as emulator, Runtime(driver=emulator.path) as runtime:
        assert runtime.info.mps
    with Sandbox(driver="emulator", isolation="context_isolated") as sandbox:
        assert sandbox.run(jobs.evaluate, "tenant.context_source") == "created"


def test_a_hundred_faults_leave_nothing_behind(sandbox):
    def fault(times):
        for _ in range(times):
            workers.append(sandbox.run(jobs.pid))
            with contextlib.suppress(DeviceFaultError):
                sandbox.run(jobs.launch_and_leave, "out_of_bounds")
        until(lambda: not any(each.name == "gpuiso-sandbox" for each in threading.enumerate()))
        gc.collect()
        return len(os.listdir("/proc/self/fd")), tracemalloc.get_traced_memory()[0]

    workers = []
    tracemalloc.start()
    descriptors, memory = fault(3)
    descriptors_after, memory_after = fault(10 if ON_HARDWARE else 100)
    tracemalloc.stop()
    assert descriptors_after <= descriptors
    assert memory_after - memory < 50_000
    assert len(set(workers)) == len(workers)
    assert not [pid for pid in workers if os.path.exists(f"/proc/{pid}")]


def test_a_fault_behind_the_fence_fails_its_job_and_spares_the_worker():
    with Sandbox(driver=DRIVER, fenced=True) as sandbox:
        worker = sandbox.run(jobs.pid)
        for and_close in (False, True):
            with pytest.raises(KernelFaultError) as caught:
                sandbox.run(jobs.overrun, and_close)
            assert (caught.value.kernel, caught.value.argument) == ("increment", 0)
        assert sandbox.run(jobs.pid) == worker
