"""The hardware report, rehearsed on the emulator."""

import os
import re
import shlex
import sys
import time
from pathlib import Path

import pytest
from support.scripts import environment, is_running, run_python
from support.threads import until

from hardware import steps
from hardware.__main__ import run_steps
from hardware.report import Report

pytestmark = pytest.mark.no_gpu


@pytest.fixture
def rehearse(tmp_path):
    path = tmp_path / "not yet there" / "report.md"

    def run(*arguments, planted="", selection="", status=1):
        for_pytest = f"--pytest-args=-p planted_trouble -k {shlex.quote(selection)}"
        done = run_python(
            *("-m", "hardware", path, "--rehearse", for_pytest, *arguments),
            PYTHONPATH=os.pathsep.join([environment()["PYTHONPATH"], str(Path(__file__).parent)]),
            PLANTED=planted,
            PLANTED_REPORT=str(path),
        )
        assert done.returncode == status, done.stdout + done.stderr
        return path.read_text(), done.stdout

    return run


def test_tests_go_on_after_a_failure_a_crash_a_fault_and_a_hang(rehearse):
    report, printed = rehearse(
        *("--only", "tests", "--test-seconds", "5"),
        planted="none failure crash none fault none hang none",
        selection="test_printed_text_is_out_after and finished and shared",
    )
    assert "\n10 passed, 1 failed, 1 crashed, 1 faulted the device, 1 timed out\n" in report
    for text in (report, printed):
        for details in ("a planted failure", "Segmentation fault", "ILLEGAL_ADDRESS", "<lambda>"):
            assert details in text
    assert report.startswith("# A rehearsal on the emulator")


def test_figures_from_before_and_after_a_hang_are_kept(rehearse):
    report, _ = rehearse(
        *("--only", "launches", "--test-seconds", "5"),
        planted="none hang",
        selection="test_launch[0-launcher or test_launch[0-bound",
    )
    assert "3 passed, 1 timed out" in report
    for figure in ("launcher(...)", "bound()"):
        assert re.search(rf"\| {re.escape(figure)} \| [\d,.]+ ns", report)


def test_a_run_that_is_killed_leaves_all_that_it_had_and_no_process(rehearse, tmp_path):
    report, _ = rehearse(*("--only", "main,launches,tests"), planted="none failure kill", status=-9)
    assert "4096 sums verified" in report
    assert re.search(r"\| launcher\(\.\.\.\) \| [\d,.]+ ns", report)
    assert "| Launch benchmarks | CUT OFF |" in report
    assert "| Tests | not run |" in report
    assert "a planted failure" in report
    until(lambda: not is_running(int((tmp_path / "not yet there" / "pid").read_text())))


def test_the_run_ends_at_its_deadline_and_blames_no_test(rehearse):
    report, _ = rehearse("--only", "kernels", "--minutes", "0.1", planted="hang")
    assert "| OUT OF TIME |" in report
    assert "###" not in report


def test_a_selection_that_finds_nothing_is_no_success(rehearse):
    report, _ = rehearse("--only", "kernels", selection="no_such_test")
    assert "| none selected |" in report


def test_a_selection_need_not_find_tests_in_every_step(rehearse):
    report, _ = rehearse("--only", "kernels,launches", selection="vec_add", status=0)
    assert "| passed |" in report and "| none selected |" in report


def test_the_probes_answers_stand_side_by_side(rehearse):
    report, printed = rehearse("--only", "probes,fence,emulator", status=0)
    for text in (report, printed):
        assert "| Does a kernel's write to another context's memory land? | yes | yes |" in text
        assert "| Is the device well after one lane traps before mma? | yes | yes |" in text


@pytest.mark.parametrize(("status", "later"), [(0, "passed"), (1, "not run")])
def test_a_build_may_take_any_time_but_must_succeed(tmp_path, monkeypatch, status, later):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\n[ "$2" != setup.py ] || exit {status}')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    deadlines = []
    run_commands = steps.run_commands
    monkeypatch.setattr(
        steps, "run_commands", lambda *given: (deadlines.append(given[2]), run_commands(*given))[1]
    )
    report = Report(tmp_path / "report.md", "", {"build": "Build", "main": "Main"})
    end = time.monotonic() + 100
    run_steps(steps.Run(report, tmp_path, False, 60, []), ["build", "main"], end)
    assert deadlines[0] >= end
    assert report.sections["main"].verdict == later


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rehearse", "--only", "tets"], "no step 'tets'"),
        (["--rehearse", "--minutes", "0"], "--minutes"),
        (["--rehearse", "."], "plain file"),
        (["--rehearse", "README.md/report.md"], "cannot write the report"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    done = run_python("-m", "hardware", *arguments)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


def test_the_emulator_cannot_pass_for_a_gpu(tmp_path):
    command = sys.executable, "-m", "hardware", tmp_path / "report.md"
    done = run_python("-m", "gpuiso", "emulate", "--", *command)
    assert done.returncode == 2 and "libcuda.so.1 is the emulator" in done.stderr
    assert list(tmp_path.iterdir()) == []
