"""Which code a job runs: lambdas, reloaded modules, a prompt's functions and a notebook's."""

import contextlib
import enum
import functools
import importlib
import importlib.util
import os
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass

import pytest
from support import jobs
from support.scripts import environment, is_running, run_python
from support.threads import PATIENCE, until

from gpuiso import ClosedError, Sandbox, WorkerCrashedError

pytestmark = pytest.mark.no_gpu


@pytest.fixture
def sandbox():
    with contextlib.closing(Sandbox(driver="emulator")) as opened:
        yield opened


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that this process and its workers can import."""

    def write_module(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    yield write_module
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_a_job_takes_keyword_arguments(sandbox):
    assert sandbox.run(jobs.count_to, times=3, timeout=PATIENCE) == 3
    assert sandbox.submit(fn=jobs.count_to, times=2).result() == 2
    assert sandbox.run(lambda tenant, **named: named, self=1) == {"self": 1}


def test_lambdas_closures_and_local_classes_go_by_value(sandbox):
    @dataclass
    class Answer:
        value: int
        made = 0

    class Wrong(Exception):
        pass

    def fail(tenant):
        raise Wrong("no")

    times, future = 4, sandbox.submit(lambda tenant: Answer(jobs.count_to(tenant, 3)))
    Answer.made = 1
    assert (future.result(), Answer.made) == (Answer(3), 1)
    assert sandbox.run(lambda tenant, step: step(times), lambda n: n + 1) == 5
    with pytest.raises(Wrong, match="no"):
        sandbox.run(fail)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="with the variables that it uses, cannot pass"):
        sandbox.run(lambda tenant: lock)


@pytest.mark.parametrize("how", ["reload", "import again", "replace"])
def test_a_job_runs_the_code_that_the_caller_has_loaded_last(sandbox, write, tmp_path, how):
    write("helper", "VALUE = 1")
    write("main_job", "import helper\ndef job(tenant): return helper.VALUE")
    job = importlib.import_module("main_job").job
    assert sandbox.run(job) == 1
    write("helper", "VALUE = 22")
    if how == "reload":
        importlib.reload(sys.modules["helper"])
    elif how == "import again":
        del sys.modules["helper"]
        importlib.import_module("helper")
    else:
        spec = importlib.util.spec_from_file_location("helper", tmp_path / "helper.py")
        sys.modules["helper"] = importlib.util.module_from_spec(spec)
    assert sandbox.run(job) == 22


def test_each_reload_counts_even_if_the_source_is_the_same(sandbox, write, tmp_path):
    data = tmp_path / "kernel.ptx"
    write(
        "reader", f"with open({str(data)!r}) as file: TEXT = file.read()\ndef job(_): return TEXT"
    )
    data.write_text("0")
    module = importlib.import_module("reader")
    for number in range(3):
        data.write_text(str(number))
        assert sandbox.run(importlib.reload(module).job) == str(number)


def test_a_module_that_only_the_worker_had_imported_is_brought_up_to_date(sandbox, write):
    write("late", "VALUE = 1")
    assert sandbox.run(jobs.evaluate, "__import__('late').VALUE") == 1
    write("late", "VALUE = 22")
    importlib.reload(importlib.import_module("late"))
    assert sandbox.run(jobs.evaluate, "__import__('late').VALUE") == 22


def test_the_worker_stays_while_nothing_that_it_has_is_reloaded(sandbox, write):
    worker = sandbox.run(jobs.pid)
    write("unused", "")
    for number in range(2):
        write(f"candidate_{number}", f"def job(tenant): return {number}")
        assert sandbox.run(importlib.import_module(f"candidate_{number}").job) == number
        importlib.reload(importlib.import_module("unused"))
    assert sandbox.run(jobs.pid) == worker


def test_a_function_from_before_a_reload_is_refused_in_any_form(sandbox, write):
    source = """
        import functools
        def job(tenant): return VALUE
        def decorate(function):
            return functools.wraps(function)(lambda tenant: function(tenant))
        @decorate
        def wrapped(tenant): return VALUE
        class Job:
            def __call__(self, tenant): return VALUE
            @classmethod
            def method(cls, tenant): return VALUE
    """
    write("changing", source.replace("VALUE", "1"))
    job = (module := importlib.import_module("changing")).job
    old = [
        job,
        functools.partial(job),
        lambda t: job(t),
        module.wrapped,
        module.Job(),
        module.Job.method,
    ]
    write("changing", source.replace("VALUE", "22"))
    importlib.reload(module)
    for form in old:
        with pytest.raises(TypeError, match="from before module 'changing' was reloaded"):
            sandbox.run(form)


def test_an_edit_that_python_would_take_for_the_cached_version_counts(write, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    with Sandbox(driver="emulator") as sandbox:
        for number in range(3):
            write("quick", f"def job(tenant): return {number}")
            os.utime(tmp_path / "quick.py", ns=(0, 10**18 + number))
            module = importlib.reload(importlib.import_module("quick"))
            assert sandbox.run(module.job) == number


def test_a_module_that_a_job_imports_again_after_its_removal_is_new(sandbox, write):
    write("removed", "VALUE = 1")
    importlib.import_module("removed")
    assert sandbox.run(jobs.evaluate, "__import__('removed').VALUE") == 1
    write("removed", "VALUE = 22")
    del sys.modules["removed"]
    assert sandbox.run(jobs.evaluate, "__import__('removed').VALUE") == 22


def test_a_module_that_was_saved_during_the_job_that_imported_it_is_not_trusted(sandbox, write):
    write("racing", "VALUE = 1")
    edit = "time.sleep(0.02), open(__import__('racing').__file__, 'w').write('VALUE = 22')"
    sandbox.run(jobs.evaluate, edit)
    importlib.import_module("racing")
    assert sandbox.run(jobs.evaluate, "__import__('racing').VALUE") == 22


def test_another_file_of_the_same_name_is_not_run_in_a_modules_place(sandbox, write, tmp_path):
    write("twin", "def job(tenant): return 1")
    write("elsewhere", "def job(tenant): return 22")
    spec = importlib.util.spec_from_file_location("twin", tmp_path / "elsewhere.py")
    spec.loader.exec_module(sys.modules.setdefault("twin", importlib.util.module_from_spec(spec)))
    with pytest.raises(ImportError, match=r"twin\.py, and the caller's is .*elsewhere\.py"):
        sandbox.run(sys.modules["twin"].job)


def test_a_class_that_goes_by_value_is_new_for_each_job(sandbox):
    class Colour(enum.Enum):
        RED = 1

    class Counter:
        @functools.cached_property
        def colour(self):
            return Colour.RED

    @functools.cache
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    def count(tenant):
        Counter.count = getattr(Counter, "count", 0) + 1
        return Counter.count, Counter().colour, factorial(4)

    assert [sandbox.run(count) for _ in range(2)] == [(1, Colour.RED, 24)] * 2


def test_a_path_that_a_job_added_stays_while_the_callers_does(sandbox, write):
    write("unrelated", "")
    sandbox.run(jobs.evaluate, "sys.path.append('/added')")
    importlib.import_module("unrelated")
    assert sandbox.run(jobs.evaluate, "sys.path[-1]") == "/added"


def test_a_function_under_the_main_guard_goes_by_value_and_the_others_by_name(tmp_path):
    script = """
        import gpuiso
        calls = []
        def job(tenant):
            calls.append(1)
            return len(calls)
        if __name__ == "__main__":
            with gpuiso.Sandbox() as sandbox:
                print(sandbox.run(job), sandbox.run(job))

                def job(tenant):
                    return "new"
                print(sandbox.run(job))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    assert run_python(tmp_path / "script.py").stdout == "1 2\nnew\n"


def test_restarts_spare_a_job_whose_worker_is_only_starting(sandbox):
    with pytest.raises(WorkerCrashedError):
        sandbox.run(jobs.evaluate, "os._exit(1)")
    future = sandbox.submit(jobs.count_to, 2)
    until(lambda: sandbox._supervisor._process)
    sandbox.restart()
    assert future.result(PATIENCE) == 2


def test_restart_gives_a_fresh_worker_and_ends_only_the_running_job(sandbox, tmp_path):
    first = sandbox.run(jobs.pid)
    sandbox.restart()
    assert not is_running(first)
    second, log = sandbox.run(jobs.pid), tmp_path / "log"
    endless, queued = sandbox.submit(jobs.log_and_do, log, 0, "hang"), sandbox.submit(jobs.pid)
    until(log.exists)
    sandbox.restart()
    with pytest.raises(WorkerCrashedError, match=r"restart\(\) killed"):
        endless.result(PATIENCE)
    assert queued.result(PATIENCE) not in (first, second)
    sandbox.close()
    with pytest.raises(ClosedError):
        sandbox.restart()


@pytest.mark.parametrize("with_the_extra", [True, False])
def test_a_prompts_function_never_runs_the_scripts_older_one(tmp_path, with_the_extra):
    script = f"""
        import sys, gpuiso
        def job(tenant):
            return "old"
        if __name__ == "__main__":
            if not {with_the_extra}:
                sys.modules["cloudpickle"] = None
            sandbox = gpuiso.Sandbox()
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    typed = "sandbox.run(job)\ndef job(tenant): return 'new'\n\nsandbox.run(job)\n"
    command = [sys.executable, "-i", tmp_path / "script.py"]
    done = subprocess.run(command, input=typed, env=environment(), capture_output=True, text=True)
    assert done.stdout.split() == ["'old'", "'new'"][: 1 + with_the_extra]
    assert ("gpuiso[cloudpickle]" in done.stderr) != with_the_extra


@pytest.fixture
def cell(tmp_path):
    """Runs a cell in a real Jupyter kernel on loopback, and gives what it printed."""
    from jupyter_client import KernelManager

    def run(source):
        printed = []
        reply = client.execute_interactive(
            textwrap.dedent(source),
            timeout=PATIENCE,
            output_hook=lambda message: printed.append(message["content"].get("text", "")),
        )["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return "".join(printed).strip()

    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=tmp_path, env=environment(IPYTHONDIR=str(tmp_path / "ipython")))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebooks_functions_and_edits_reach_the_worker(cell, tmp_path):
    cell("import gpuiso, importlib, numpy as np; sandbox = gpuiso.Sandbox(fenced=True)")
    for scale in (2, 3):
        cell(f"SCALE = {scale}\ndef job(tenant, n): return tenant.to_device(n * SCALE).item()")
        assert cell("print(sandbox.run(job, n=7))") == str(7 * scale)
    cell("class Wrong(Exception): pass\ndef fail(tenant):\n    raise Wrong('a marked line')")
    caught = "try: sandbox.run(fail)\nexcept Wrong as error: print(error.__cause__)"
    assert "raise Wrong('a marked line')" in cell(caught)

    module = tmp_path / "edited.py"
    module.write_text("def value(): return 1\ndef job(tenant): return value()\n")
    assert cell("import edited; print(sandbox.run(edited.job))") == "1"
    module.write_text("def value(): return 22\ndef job(tenant): return value()\n")
    assert cell("importlib.reload(edited); print(sandbox.run(edited.job))") == "22"
    cell("%load_ext autoreload\n%autoreload 2")
    for value in ("333", "4444"):
        module.write_text(f"def value(): return {value}\ndef job(tenant): return value()\n")
        assert cell("print(edited.value(), sandbox.run(edited.job))") == f"{value} {value}"

    cell("def lazily(tenant):\n    import lazy\n    return lazy.VALUE")
    for value in ("1", "22"):
        (tmp_path / "lazy.py").write_text(f"VALUE = {value}")
        assert cell("print(sandbox.run(lazily))") == value

    (tmp_path / "script.py").write_text(
        "calls = []\ndef job(tenant): return calls.append(1) or len(calls)\n"
        "if __name__ == '__main__':\n    import gpuiso\n    own = gpuiso.Sandbox()\n"
        "    print(own.run(job), own.run(job))"
    )
    assert cell("%run -i script.py") == "1 2"
    cell("import threading; lock = threading.Lock()\ndef job(tenant): return lock.locked()")
    assert "cannot pass" in cell("try: own.run(job)\nexcept TypeError as error: print(error)")

    cell("""
        import triton, triton.language as tl

        @triton.jit
        def doubled(x):
            return 2 * x

        @triton.autotune([triton.Config({"N": 4}, num_warps=n) for n in (1, 2)], key=[])
        @triton.jit
        def kernel(source, target, N: tl.constexpr):
            at = tl.arange(0, N)
            tl.store(target + at, doubled(tl.load(source + at)))

        def on_triton(tenant):
            source, target = tenant.to_device(np.int32([1, 2, 3, 4])), tenant.zeros(4, "i4")
            tenant.load_triton(kernel)[(1,)](source, target)
            return target.to_numpy()
    """)
    assert cell("sandbox.restart(); print(sandbox.run(on_triton))") == "[2 4 6 8]"
