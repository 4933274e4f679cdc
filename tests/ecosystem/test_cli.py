import json
import re
import sys

import pytest
from support.scripts import run_python

from gpuiso.cli import _demo, main


def test_the_demo_verifies_refuses_and_names_the_driver(driver, runtime, capsys):
    assert main(["demo", "--driver", driver]) == 0
    output = capsys.readouterr().out
    assert (output.count("verified"), output.count("is refused")) == (5, 2)
    assert ("the emulator" in output) == runtime.info.emulated


def test_the_demo_fails_on_a_wrong_result(driver, capsys, monkeypatch):
    monkeypatch.setattr(_demo, "VEC_ADD", _demo.VEC_ADD.read_text().replace("add.f32", "sub.f32"))
    assert main(["demo", "--driver", driver]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_the_demo_shows_the_line_of_an_overrun_and_then_its_neighbours_result(driver, capsys):
    assert main(["demo", "--driver", driver]) == 0
    error, source, _, neighbour, culprit = capsys.readouterr().out.splitlines()[-5:]
    line, text = source.strip().split(" | ")
    assert text == "if (i <= n) x[i] = -1;"
    assert "'off_by_one' tried to write outside" in error
    assert error.endswith(f"line {line} of vec_add.cu")
    assert re.fullmatch(r" +alice .* verified", neighbour)
    assert re.fullmatch(r" +dave .* verified", culprit)


def test_the_demo_fails_if_no_overrun_is_caught(driver, capsys, monkeypatch):
    mended = _demo.VEC_ADD.read_text().replace("setp.gt.s32", "setp.ge.s32")
    monkeypatch.setattr(_demo, "VEC_ADD", mended)
    assert main(["demo", "--driver", driver]) == 1
    assert "WRONGLY let through" in capsys.readouterr().out


@pytest.mark.emulator(driver_version=12040, devices=2, mps=True)
def test_info_says_which_features_there_are_and_why_not(driver, capsys):
    assert main(["info", "--json", "--driver", driver]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["driver"] == {"path": driver, "version": 12040, "emulated": True}
    assert [device["mps"] for device in report["devices"]] == [True, True]
    features = report["devices"][1]["features"]
    assert features["execution_affinity"] == {"available": True, "reason": None}
    assert not features["green_contexts"]["available"]
    assert main(["info", "--driver", driver]) == 0
    assert "no: green contexts need a driver for CUDA 12.5" in capsys.readouterr().out


@pytest.mark.emulator(devices=0)
@pytest.mark.parametrize("command", ["info", "info --json", "demo", "bench"])
def test_a_broken_driver_gives_advice_and_a_failing_status(driver, capsys, command):
    assert main([*command.split(), "--driver", driver]) == 1
    output = capsys.readouterr()
    assert "nvidia-smi" in (json.loads(output.out)["error"] if "json" in command else output.err)


def test_bench_reports_each_launch_form(driver, capsys):
    assert main(["bench", "--runs", "5", "--driver", driver]) == 0
    output = capsys.readouterr().out
    assert all(row in output for row in ("hold_gil", "repeat", "round trip", "5 runs"))


@pytest.mark.emulator
def test_emulate_passes_on_arguments_and_status():
    script = "import sys, gpuiso; print(gpuiso.Runtime(driver='cuda').info.emulated); sys.exit(7)"
    done = run_python("-m", "gpuiso", "emulate", "--", sys.executable, "-c", script)
    assert (done.returncode, done.stdout) == (7, "True\n")


@pytest.mark.parametrize("arguments", [[], ["emulate"], ["emulate", "--"], ["bench", "--runs=x"]])
@pytest.mark.no_gpu
def test_misuse_prints_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: gpuiso" in capsys.readouterr().err
