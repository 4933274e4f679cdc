"""The report's steps, the most valuable first."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bench.report import Report as Figures
from hardware import process
from hardware.fence import FENCE_PROBES
from hardware.probes import PROBES
from hardware.process import ROOT
from hardware.report import FAILED, OUT_OF_TIME, PASSED, Report, Section, code_block, table
from hardware.suite import Suite

EMULATOR = ROOT / "gpuiso" / "libgpuiso_emulator.so"
PROBE_SECONDS = 30
PYTEST = ["-m", "pytest", "-qq", "--tb=short", "--continue-on-collection-errors"]
CAVEAT = "The figures include the driver's own time, which the targets leave out."
PACKAGES = {"numpy", "cython", "pytest", "torch", "triton", "cuda-bindings", "cuda-core"}


@dataclass
class Run:
    """What the steps share."""

    report: Report
    scratch: Path
    rehearsal: bool
    test_seconds: float
    pytest_args: list[str]
    answers: dict[str, dict[str, str]] = field(default_factory=dict)  # by question, then by whom

    def variables(self) -> dict[str, str]:
        variables = {**os.environ, "GPUISO_DRIVER": "cuda"}
        variables.pop("PYTHONUNBUFFERED", None)  # It unbuffers C's output too, which hides faults.
        folders = {"PYTHONPATH": ROOT}
        if self.rehearsal and EMULATOR.exists():
            # A copy, since the tests also open the emulator itself, and must find it another.
            if not (stand_in := self.scratch / "libcuda.so.1").exists():
                shutil.copy(EMULATOR, stand_in)
            variables["GPUISO_REHEARSAL"] = "1"
            folders["LD_LIBRARY_PATH"] = self.scratch
        for name, folder in folders.items():
            variables[name] = os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        return variables


def verdict_of(outcomes: list[process.Outcome]) -> str:
    statuses = [outcome.status for outcome in outcomes]
    return FAILED if any(statuses) else OUT_OF_TIME if None in statuses else PASSED


def run_commands(run: Run, section: Section, deadline: float, commands: list[list[str]]) -> str:
    """Each command's output goes into the report and onto the terminal as it comes."""
    outcomes, earlier, printed = [], section.text, 0

    def go_on(output: str) -> bool:
        nonlocal printed
        print(output[printed:], end="", flush=True)
        printed = len(output)
        section.show(f"{earlier}\n\n{code_block(output)}".lstrip() if output else earlier)
        return time.monotonic() < deadline

    for command in commands:
        outcomes.append(process.run(command, run.variables(), go_on))
        earlier, printed = section.text, 0
    return verdict_of(outcomes)


def describe_machine(run: Run, section: Section, deadline: float) -> str:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    wanted = sorted(name for name in installed if name in PACKAGES or name.startswith("cupy"))
    section.show(
        f"{time.strftime('%Y-%m-%d')}; {platform.platform()}; {os.cpu_count()} CPUs; "
        f"Python {platform.python_version()}; "
        + ", ".join(f"{name} {installed[name]}" for name in wanted)
    )
    print(section.text, flush=True)
    commands = [["nvidia-smi"]] if shutil.which("nvidia-smi") and not run.rehearsal else []
    return run_commands(run, section, min(deadline, time.monotonic() + PROBE_SECONDS), commands)


def ask_probes(
    run: Run, section: Section, deadline: float, library: str, whom: str, names: Iterable[str]
) -> str:
    section = run.report.sections.get("probes", section)  # All the answers share one table.
    # Under MPS a probe's fault would reach the GPU's other clients.
    variables = run.variables() | {"CUDA_MPS_PIPE_DIRECTORY": str(run.scratch / "no-daemon")}
    outcomes = []

    def note(question: str, answer: str) -> None:
        if whom not in run.answers.setdefault(question, {}):
            run.answers[question][whom] = answer
            print(f"{question}: {answer}", flush=True)
            section.show(answers_table(run))

    def go_on(end: float, output: str) -> bool:
        for line in output.split("\n")[:-1]:
            if "\t" in line:
                note(*line.split("\t", 1))
        return time.monotonic() < end

    for name in names:
        if time.monotonic() >= deadline:
            outcomes.append(process.Outcome(None, ""))
            break
        end = min(deadline, time.monotonic() + PROBE_SECONDS)
        command = [sys.executable, "-m", "hardware.probes", library, name]
        outcome = process.run(command, variables, functools.partial(go_on, end))
        outcomes.append(outcome)
        if outcome.status != 0:
            last_words = outcome.output.strip().rpartition("\n")[2]
            note(f"The probe `{name}`", f"{outcome.ending()}: {last_words}")
    return verdict_of(outcomes)


def answers_table(run: Run) -> str:
    rows = [(q, by.get("GPU", ""), by.get("emulator", "")) for q, by in run.answers.items()]
    return table(("Question", "Stand-in" if run.rehearsal else "GPU", "Emulator"), rows)


def probe_the_gpu(run: Run, section: Section, deadline: float) -> str:
    return ask_probes(run, section, deadline, "libcuda.so.1", "GPU", PROBES)


def probe_the_fence(run: Run, section: Section, deadline: float) -> str:
    return ask_probes(run, section, deadline, "libcuda.so.1", "GPU", FENCE_PROBES)


def probe_the_emulator(run: Run, section: Section, deadline: float) -> str:
    verdict = ask_probes(run, section, deadline, str(EMULATOR), "emulator", PROBES | FENCE_PROBES)
    print(answers_table(run), flush=True)
    return verdict


def build(run: Run, section: Section, deadline: float) -> str:
    command = [sys.executable, "-u", "setup.py", "-q", "build_ext", "--inplace"]
    return run_commands(run, section, deadline, [command])


def main_job(run: Run, section: Section, deadline: float) -> str:
    commands = [[sys.executable, "-u", "-m", "gpuiso", name] for name in ("info", "demo", "bench")]
    return run_commands(run, section, deadline, commands)


def tests(*selection: str) -> Callable[[Run, Section, float], str]:
    def perform(run: Run, section: Section, deadline: float) -> str:
        journal = run.scratch / f"{section.title}.journal"
        figures = journal.with_suffix(".figures")
        command = [sys.executable, *PYTEST, "-p", "no:cacheprovider", *selection, *run.pytest_args]
        if selection[0].startswith("bench"):
            command += ["--benchmark-quiet", f"--figures={figures}"]

        def show(results: str) -> None:
            lines = [CAVEAT, "", *Figures.load(figures).lines()] if figures.exists() else []
            section.show("\n".join([*lines, "", results]).lstrip())

        verdict = Suite(journal, run.test_seconds, show).run(command, run.variables(), deadline)
        print(section.text.partition("\n\n###")[0], flush=True)
        return verdict

    return perform


class Step(NamedTuple):
    title: str
    perform: Callable[[Run, Section, float], str]
    share: float = 0  # of the time that is left; with none, it may take all
    needs_build: bool = True


COMPARISON = "tests/ptx/test_whole_kernels.py::test_the_gpu_and_the_emulator_agree"
LAUNCHES = [f"bench/test_{name}.py" for name in ("launch", "steps", "triton", "array_arguments")]
NO_GPU_IN_THEM = [
    "--ignore=bench/test_emulator_speed.py",
    "--ignore=bench/test_load_scaling.py",
    "--ignore=bench/test_ray.py",
    "--deselect=bench/test_scale.py::test_host_memory",
    "--deselect=bench/test_shares.py::test_choosing",
    "--deselect=bench/test_threads.py::test_the_registrys_stripes",
]
STEPS = {
    "machine": Step("Machine", describe_machine, needs_build=False),
    "probes": Step("Probes", probe_the_gpu, needs_build=False),
    "build": Step("Build", build, needs_build=False),
    "main": Step("Info, demo and launch latency", main_job, 2),
    "fence": Step("The fence's probes", probe_the_fence, 2),
    "emulator": Step("The same probes on the emulator", probe_the_emulator, 2),
    "kernels": Step("Kernels on the GPU and on the emulator", tests(COMPARISON), 2),
    "launches": Step(
        "Launch benchmarks", tests(*LAUNCHES, "--deselect", f"{LAUNCHES[0]}::test_import"), 3
    ),
    "tests": Step("Tests", tests("tests", "--deselect", COMPARISON), 8),
    "benchmarks": Step(
        "Other benchmarks",
        tests("bench", *[f"--ignore={each}" for each in LAUNCHES], *NO_GPU_IN_THEM),
        2,
    ),
}
