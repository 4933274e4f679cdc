"""SandboxPool, on a head node with one GPU and another node with two."""

import contextlib
import gc
import importlib
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import wait
from dataclasses import dataclass

import pytest
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from support import jobs
from support.scripts import ROOT, is_running, run_python
from support.threads import PATIENCE, until

from gpuiso import (
    ClosedError,
    DeviceFaultError,
    QuotaExceededError,
    UnsupportedError,
    WorkerCrashedError,
)
from gpuiso.ray import SandboxPool, _actors, _capacity
from scripts import local_ray

ACTORS_PID = "os.getppid()"
HALF_WAY = range(500, 506)  # These jobs keep all six actors busy while a node is removed.


@pytest.fixture
def pool(cluster):
    with contextlib.closing(SandboxPool(1, num_gpus=0.25)) as opened:
        yield opened


def begun(log):
    """Each job's number, and the pids of its node's raylet and its actor."""
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def start_hanging(pool, log):
    before = len(begun(log))
    future = pool.submit(jobs.log_and_do, log, 0, "hang")
    until(lambda: len(begun(log)) > before)
    return future, int(begun(log)[-1][2])


def test_it_has_a_sandboxs_calls_and_errors(pool):
    @dataclass
    class Answer:
        value: int

    actor = pool.run(jobs.evaluate, ACTORS_PID)
    assert pool.run(jobs.count_to, times=3) == 3
    assert pool.submit(lambda tenant: Answer(tenant.memory_limit)).result() == Answer(1408 << 20)
    assert pool.run(lambda tenant, data: data, bytes(5 << 20)) == bytes(5 << 20)
    with pytest.raises(jobs.Picky, match=r"^1 and 2$") as caught:
        pool.run(jobs.raise_picky, False)
    assert type(caught.value) is jobs.Picky and "in raise_picky" in str(caught.value.__cause__)
    with pytest.raises(DeviceFaultError) as caught:
        pool.run(jobs.launch_and_leave, "misaligned")
    assert caught.value.code == 716
    with pytest.raises(TimeoutError, match=r"0\.1 seconds"):
        pool.run(jobs.launch_and_leave, "spin", 30_000, timeout=0.1)
    with pytest.raises(WorkerCrashedError) as caught:
        pool.run(jobs.evaluate, "os.kill(os.getpid(), 15)")
    assert caught.value.signal == signal.SIGTERM
    with pytest.raises(TypeError, match="arguments of pid cannot pass"):
        pool.run(jobs.pid, threading.Lock())
    assert pool.run(jobs.evaluate, ACTORS_PID) == actor


def test_a_callback_may_wait_for_a_later_job(pool, tmp_path):
    seen = []
    first = pool.submit(jobs.wait_for, tmp_path / "go")
    first.add_done_callback(lambda _: seen.append(pool.run(jobs.count_to, 2)))
    (tmp_path / "go").touch()
    until(lambda: seen == [2])


def test_each_job_goes_to_an_idle_actor_and_a_killed_one_fails_only_its_own(cluster, tmp_path):
    log = tmp_path / "log"
    with SandboxPool(2, num_gpus=0.25) as pool:
        hanging, busy = start_hanging(pool, log)
        others = [pool.submit(jobs.evaluate, ACTORS_PID) for _ in range(20)]
        [idle] = {future.result(PATIENCE) for future in others}
        for actor in (idle, busy):
            os.kill(actor, signal.SIGKILL)
            until(lambda actor=actor: not is_running(actor))
        with pytest.raises(WorkerCrashedError, match=r"lost during job log_and_do"):
            hanging.result(PATIENCE)
        assert pool.run(jobs.count_to, 2) == 2
        until(lambda: "2 of 2 actors" in repr(pool))
    assert len(begun(log)) == 1


def test_restart_ends_the_running_job_and_keeps_those_that_wait(pool, tmp_path):
    worker = pool.run(jobs.pid)
    (hanging, _), waiting = start_hanging(pool, tmp_path / "log"), pool.submit(jobs.pid)
    pool.restart()
    with pytest.raises(WorkerCrashedError, match="restart"):
        hanging.result(PATIENCE)
    assert waiting.result(PATIENCE) != worker
    until(lambda: not is_running(worker))


def test_ctrl_c_ends_the_job_that_run_was_waiting_for(pool, tmp_path):
    def interrupt():
        until(lambda: begun(tmp_path / "log"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        pool.run(jobs.log_and_do, tmp_path / "log", 0, "hang")
    signal.signal(signal.SIGINT, previous)
    assert pool.submit(jobs.count_to, 2).result(PATIENCE) == 2


def test_close_ends_every_job_and_gives_the_gpus_back(pool, tmp_path):
    hanging, actor = start_hanging(pool, tmp_path / "log")
    cancelled, waiting = pool.submit(jobs.pid), pool.submit(jobs.pid)
    assert cancelled.cancel()
    pool.close()
    for call in (hanging.result, waiting.result, pool.restart, lambda: pool.run(jobs.pid)):
        with pytest.raises(ClosedError):
            call()
    until(lambda: not is_running(actor) and ray.available_resources()["GPU"] == 3)


def test_a_dropped_pool_ends_its_actors(cluster):
    actor = SandboxPool(1, num_gpus=1).run(jobs.evaluate, ACTORS_PID)
    gc.collect()
    until(lambda: not is_running(actor))


def test_a_job_runs_reloaded_code_or_says_that_the_node_lacks_it(pool, tmp_path, monkeypatch):
    source = tmp_path / "pooled_job.py"
    source.write_text("def job(tenant): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("pooled_job")
    assert pool.run(module.job) == 1
    source.write_text("def job(tenant): return 22")
    importlib.reload(module)
    assert pool.run(module.job) == 22
    source.write_text("def job(tenant): return 333")
    importlib.reload(module)
    future = pool.submit(jobs.wait_for, tmp_path / "go"), pool.submit(module.job)
    source.write_text("def job(tenant): return 'what the node has'")
    (tmp_path / "go").touch()
    for call in (future[1].result, lambda: pool.run(module.job), lambda: pool.run(module.job)):
        with pytest.raises(ImportError, match=r"'pooled_job' on node .* differs"):
            call()


def test_a_nodes_installed_copy_of_the_callers_own_module_is_checked(pool, tmp_path, monkeypatch):
    (tmp_path / "iniconfig.py").write_text("def parse(tenant): pass")  # pytest has installed one.
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "iniconfig")
    importlib.import_module("iniconfig")
    with pytest.raises(ImportError, match=r"'iniconfig' on node .*site-packages"):
        pool.run(jobs.evaluate, "__import__('iniconfig').__name__")


def test_run_comes_after_the_jobs_submitted_before_it(pool):
    earlier = [pool.submit(jobs.evaluate, "tenant.id") for _ in range(10)]
    assert pool.run(jobs.evaluate, "tenant.id") > max(future.result() for future in earlier)


def test_a_process_that_a_job_started_ends_with_the_actor(pool):
    child = pool.run(jobs.evaluate, "subprocess.Popen(['sleep', '100']).pid")
    assert pool.run(jobs.evaluate, "sys.stdin.read()") == ""
    pool.close()
    until(lambda: not is_running(child))


def test_an_actor_that_died_while_idle_is_replaced_even_if_the_load_is_light(cluster):
    with SandboxPool(2, num_gpus=0.25) as pool:
        seen = set()
        until(lambda: len(seen) == 2 or seen.add(pool.run(jobs.evaluate, ACTORS_PID)))
        os.kill(dead := seen.pop(), signal.SIGKILL)
        until(lambda: not is_running(dead))
        time.sleep(0.01)
        until(lambda: pool.run(jobs.evaluate, ACTORS_PID) not in seen)


@pytest.mark.parametrize("bundle", [{"CPU": 1}, {"CPU": 1, "GPU": 2}], ids=str)
def test_a_pool_joins_its_callers_placement_group_if_that_has_gpus(cluster, bundle):
    @ray.remote(num_cpus=1)
    def make_pools():
        with pytest.raises(
            UnsupportedError, match="group holds 2" if "GPU" in bundle else "hold 3"
        ):
            SandboxPool(4, num_gpus=1)
        with SandboxPool(2, num_gpus=1) as pool:
            return pool.run(jobs.count_to, 2)

    group = ray.util.placement_group([bundle])
    inside = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    try:
        assert ray.get(make_pools.options(scheduling_strategy=inside).remote()) == 2
    finally:
        ray.util.remove_placement_group(group)


@pytest.mark.parametrize(
    ("size", "options", "error", "cause"),
    [
        (4, {"num_gpus": 0.6}, UnsupportedError, r"never be placed.* 3 GPU\(s\), which hold 3"),
        (1, {"num_gpus": 2}, ValueError, "share of one GPU"),
        (1, {"num_gpus": 0}, ValueError, "share of one GPU"),
        (1, {"num_gpus": "1"}, TypeError, "must be a number"),
        (0, {"num_gpus": 1}, ValueError, "size"),
        (1, {"num_gpus": 0.25, "memory_limit": "2GiB"}, QuotaExceededError, "num_gpus=0.33"),
        (1, {"num_gpus": 1, "memory_limt": 1}, TypeError, "memory_limt"),
        (1, {"num_gpus": 1, "weight": threading.Lock()}, TypeError, "cannot pickle"),
    ],
)
def test_a_pool_that_cannot_work_says_so_at_once(cluster, size, options, error, cause):
    with pytest.raises(error, match=cause):
        SandboxPool(size, **options)
    until(lambda: ray.available_resources().get("GPU") == 3)


def test_a_pool_does_not_wait_for_ever_for_gpus_that_others_hold(pool, monkeypatch):
    monkeypatch.setattr(_capacity, "_SECONDS_FOR_GPUS_TO_COME_FREE", 0.5)
    with pytest.raises(UnsupportedError, match="other actors or tasks hold"):
        SandboxPool(3, num_gpus=1)


def test_the_judge_gives_the_same_verdicts_on_a_pool(cluster):
    alone, pooled = run_python("examples/judge.py"), run_python("examples/judge.py", "--ray")
    assert (alone.returncode, pooled.returncode) == (0, 0), pooled.stderr
    assert pooled.stdout.splitlines()[:8] == alone.stdout.splitlines()[:8]


def test_the_manuals_page_runs(cluster, tmp_path):
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/ray.md").read_text())
    (tmp_path / "page.py").write_text("\n".join(blocks))
    done = run_python(tmp_path / "page.py")
    assert blocks and done.returncode == 0, done.stderr


def test_python_exits_cleanly_and_a_pool_never_starts_ray(cluster):
    script = """if True:
        import pytest, ray, gpuiso
        from support import jobs
        with pytest.raises(gpuiso.UnsupportedError, match="ray.init"):
            gpuiso.ray.SandboxPool(1, num_gpus=1)
        ray.init()
        pool = gpuiso.ray.SandboxPool(1, num_gpus=1)
        ray.shutdown()
        with pytest.raises(gpuiso.ClosedError, match="Ray was shut down"):
            pool.run(jobs.pid)
        pool.close()
        ray.init()
        pool = gpuiso.ray.SandboxPool(1, num_gpus=1)
        future = pool.submit(jobs.launch_and_leave, "spin", 100_000)
        with pytest.raises(Exception):
            future.result(0.3)
        print("end")"""
    done = run_python("-c", script)
    assert (done.returncode, done.stdout) == (0, "end\n"), done.stderr


def test_jobs_fail_while_the_cluster_has_no_gpu_and_then_run_again(pool, monkeypatch):
    with monkeypatch.context() as patch:  # The head node has one, and cannot be removed.
        patch.setattr(_actors, "gpu_count", lambda: 0)
        pool.restart()
        with pytest.raises(UnsupportedError, match="no GPU left"):
            pool.run(jobs.pid)
    assert pool.run(jobs.count_to, 2) == 2


def behaviour_of(number):
    if number in HALF_WAY:
        return "wait"
    rare = {7: "fault", 57: "hang", 107: "crash"}
    return rare.get(number % 125) or {3: "raise", 4: "hoard"}.get(number % 10, "count")


def test_a_thousand_jobs_get_one_right_verdict_each_though_a_node_is_lost(cluster, tmp_path):
    log, [node] = tmp_path / "log", cluster.worker_nodes
    errors = {
        "raise": jobs.Picky,
        "fault": DeviceFaultError,
        "hang": TimeoutError,
        "crash": WorkerCrashedError,
        "hoard": QuotaExceededError,
    }
    raylet = str(node.all_processes["raylet"][0].process.pid)
    with SandboxPool(6, num_gpus=0.4) as pool:
        futures = []
        for number in range(1000):
            timeout = 0.3 if (behaviour := behaviour_of(number)) == "hang" else None
            futures.append(pool.submit(jobs.log_and_do, log, number, behaviour, timeout=timeout))
        wait(futures[:500], 3 * PATIENCE)
        until(lambda: len(begun(log)) == 506)
        lost = [int(number) for number, where, _ in begun(log) if where == raylet]
        lost = [number for number in lost if number in HALF_WAY]
        cluster.remove_node(node, allow_graceful=False)
        assert len(wait([futures[number] for number in lost], PATIENCE).done) == 4
        (tmp_path / "go").touch()
        for number, future in enumerate(futures):
            error, expected = future.exception(PATIENCE), errors.get(behaviour_of(number))
            if number in lost:
                assert isinstance(error, WorkerCrashedError) and "was lost" in str(error)
            elif expected:
                assert type(error) is expected and "was lost" not in str(error)
            else:
                assert future.result() == number
        assert "2 of 6 actors" in repr(pool)
        local_ray.add_node(cluster, 2)
        until(lambda: "6 of 6 actors" in repr(pool))
    assert sorted(int(number) for number, *_ in begun(log)) == list(range(1000))
