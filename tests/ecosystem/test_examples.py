"""The examples, and every code block of the manual."""

import re
import shlex

import pytest
from support.peers import ON_HARDWARE
from support.scripts import ROOT, run_python
from support.toolchain import assemble

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMITTED_PTX = sorted(
    path
    for folder in ("examples", "gpuiso", "hardware", "tests")
    for path in (ROOT / folder).rglob("*.ptx")
)


@pytest.fixture(params=[None] if ON_HARDWARE else [12000, 12040, 12080, 13000])
def each_driver_version(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("GPUISO_EMULATOR_DRIVER_VERSION", str(request.param))


def output_of(*arguments, **variables):
    done = run_python(*arguments, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.no_gpu
@pytest.mark.parametrize("path", COMMITTED_PTX, ids=lambda path: path.name)
def test_committed_ptx_is_valid_for_the_oldest_driver(path):
    assert re.findall(r"(?m)^\.version (.*)", path.read_text()) == ["8.0"]
    arch = "sm_80" if path.stem.endswith("_sm80") else "sm_75"
    assert assemble(path.read_bytes(), arch)  # ptxas refuses what is newer than the stated version.


@pytest.mark.no_gpu
@pytest.mark.parametrize("path", COMMITTED_PTX, ids=lambda path: path.name)
def test_the_ptx_that_users_see_has_lines_and_none_names_a_folder(path):
    files = re.findall(r'(?m)^\s*\.file\s+\d+\s+"(.*?)"', path.read_text())
    assert [name for name in files if "/" in name] == []
    if path.relative_to(ROOT).parts[0] in ("examples", "gpuiso"):
        assert path.with_suffix(".cu").name in files


def test_the_demo_and_the_bench_command_run(each_driver_version):
    assert output_of("-m", "gpuiso", "demo").count("verified") == 5
    assert "round trip" in output_of("-m", "gpuiso", "bench", "--runs", "5")


def test_the_launch_loop_verifies_each_form(each_driver_version):
    assert output_of("examples/launch_loop.py").count("verified") == 5


def test_the_service_keeps_its_clients_apart_and_evicts_one(each_driver_version):
    lines = output_of("examples/asyncio_service.py").splitlines()
    assert sorted(line for line in lines if " gets " in line) == [
        "alice gets [2.0, 6.0, 12.0]",
        "bob gets [20.0, 60.0, 120.0]",
    ]
    for start, error in {
        "bob tries alice's handle": "InvalidHandleError",
        "mallory writes to the model": "KernelFaultError",
        "mallory loops for ever": "KernelCancelledError",
        "mallory tries again": "ClosedError",
    }.items():
        assert any(line.startswith(f"{start}: {error}") for line in lines)
    assert [line.split()[1] for line in lines if line.startswith("evicting")] == ["mallory,"]
    assert [line.split()[0] for line in lines if " is billed " in line] == ["alice", "bob"]


def test_the_judge_gives_right_verdicts_while_its_own_tenant_computes(each_driver_version):
    def line_of(text):
        source = (ROOT / "examples/candidates.cu").read_text()
        return source[: source.index(text)].count("\n") + 1

    *verdicts, resident = output_of("examples/judge.py").splitlines()
    assert [line.split(": ")[1] for line in verdicts] == [
        "correct",
        f"faulty, out_of_bounds in line {line_of('x[n] = 0')}",
        f"faulty, out_of_bounds in line {line_of('(out_of_bounds)')}",
        f"faulty, misaligned in line {line_of('(misaligned)')}",
        "too slow",
        "over quota",
        "crashed",
        "correct",
    ]
    assert int(re.search(r"(\d+) answers, all right", resident)[1]) > 0


def test_the_solvers_step_is_right(each_driver_version):
    assert "50 steps, verified" in output_of("examples/solver_step.py")


def test_the_triton_matmul_is_right(each_driver_version):
    assert "verified" in output_of("examples/triton_kernel.py")


@pytest.mark.parametrize(
    "page",
    # Ray is used only in a network namespace, so tests/cluster runs its page.
    [page for page in PAGES if blocks(page, "python") and page.name != "ray.md"],
    ids=lambda page: page.name,
)
def test_a_pages_python_runs_as_one_script(each_driver_version, page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    output_of(tmp_path / "page.py")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name
)
def test_a_pages_commands_work(page):
    """CI runs the make targets and the installation for real, so here they need only exist."""
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for line in "".join(blocks(page, "sh")).splitlines():
        match [word for word in shlex.split(line, comments=True) if "=" not in word]:
            case ["make", target]:
                assert target in targets
            case ["pip", "install", "."]:
                assert "git+file:" in (ROOT / "Makefile").read_text()
            case ["gpuiso", *arguments]:
                assert output_of("-m", "gpuiso", *arguments)
            case _:
                pytest.fail(f"nothing checks {line!r}")


@pytest.mark.no_gpu
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_every_block_is_checked(page):
    text = page.read_text()
    prose = re.sub(r"(?ms)^```.*?^```|`[^`]*`", "", text)  # kernel[grid](...) is no link.
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    assert set(re.findall(r"(?m)^```(\w*)$", text)[::2]) <= {"python", "sh", "text"}
