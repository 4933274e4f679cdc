"""The cache of compiled code: it saves the compiler's work, and never gives a stale result."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.util import source_hash
from pathlib import Path

import pytest
from support.scripts import run_quietly

from gpuiso._images import building, nvcc, nvrtc
from gpuiso._images.compiling import compile_cuda

pytestmark = pytest.mark.no_gpu

SOURCE = '#include "value.h"\n__device__ int answer = VALUE;'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUISO_CACHE_DIR", str(tmp_path / "cache"))
    Path("value.h").write_text("#define VALUE 1\n")
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    requests, build = [], building.build
    monkeypatch.setattr(building, "build", lambda *args: requests.append(args[0]) or build(*args))
    return requests


def answer(source=SOURCE, *options, compiler="nvrtc", capability=(8, 0), driver=13000):
    image, *_ = compile_cuda(
        source, [], options, compiler, compute_capability=capability, driver_version=driver
    )
    return int(image.data.partition(b"answer = ")[2].partition(b";")[0])


def test_the_next_process_loads_no_compiler(tmp_path):
    script = """
        import sys, gpuiso
        tenant = gpuiso.Runtime(driver="emulator").create_tenant("a")
        source = 'extern "C" __global__ void k(short *x) {} __device__ float v[3];'
        module = tenant.compile_module(source)
        print(module.symbol("v").shape, "gpuiso._images.building" in sys.modules)"""
    assert [run_quietly(script) for _ in range(2)] == ["(3,) True\n", "(3,) False\n"]


def test_whatever_changes_the_result_is_noticed(builds, compiler):
    def again():
        return answer(SOURCE, "-Inear", "-Ifar", compiler=compiler)

    Path("value.h").write_text("#include <inner.h>\n")
    for name in ("near", "far"):
        Path(name).mkdir()
    inner = Path("far/inner.h")
    inner.write_text("#define VALUE 2\n")
    assert (again(), again(), len(builds)) == (2, 2, 1)
    before = inner.stat()
    inner.write_text("#define VALUE 3\n")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert again() == 3
    Path("near/inner.h").write_text("#define VALUE 4\n")
    assert (again(), again(), len(builds)) == (4, 4, 3)


def test_options_devices_and_working_directories_have_their_own_entries(builds, monkeypatch):
    source = "__device__ int answer = A + __CUDA_ARCH__;"
    for _ in range(2):
        assert [answer(source, "-DA=1"), answer(source, "-DA=2")] == [801, 802]
        assert answer(source, "-DA=1", capability=(8, 6)) == 861
    assert len(builds) == 3
    for value, name in enumerate("ab", 1):
        Path(name).mkdir()
        Path(name, "value.h").write_text('#include "inner.h"\n')
        Path(name, "inner.h").write_text(f"#define VALUE {value}\n")
        with monkeypatch.context() as patch:
            patch.chdir(name)
            assert answer() == value


@pytest.mark.parametrize(
    "source",
    [
        '#define NAME "value.h"\n#include NAME\n',
        '#if __has_include("value.h")\n#include "value.h"\n#else\n#define VALUE 9\n#endif\n',
        '/* a */ # /* b\n */ include \\\n"value.h"\n',
        '#define ERR ""\n__device__ char s[] = ERR"bad(";\n#include "value.h"\n',
    ],
)
def test_a_header_is_noticed_however_it_is_included(source):
    source += "__device__ int answer = VALUE;"
    assert answer(source) == 1
    Path("value.h").write_text("#define VALUE 2\n")
    assert answer(source) == 2


def test_the_header_that_is_noticed_is_the_one_that_was_used():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "link.h").symlink_to("../common.h")
    Path("common.h").write_text('#include "value.h"\n')
    linked = '#if 0\n#include "a/link.h"\n#endif\n' + SOURCE.replace("value.h", "b/link.h")
    for value in (2, 3):
        Path("b/value.h").write_text(f"#define VALUE {value}\n")
        assert answer(linked) == answer(SOURCE, "--no-source-include -Ib") == value


def test_what_depends_on_the_clock_is_not_kept(folder):
    assert answer("__device__ int answer = sizeof(NOW);", "-DNOW=__TIME__") == 9
    assert not folder.exists()


def test_a_header_that_changes_meanwhile_is_not_trusted(monkeypatch):
    compile = nvrtc.Nvrtc._compile

    def edit_and_compile(*args):
        Path("value.h").write_text("#define VALUE 2\n")
        return compile(*args)

    with monkeypatch.context() as patch:
        patch.setattr(nvrtc.Nvrtc, "_compile", edit_and_compile)
        assert answer() == 2
    Path("value.h").write_text("#define VALUE 1\n")
    assert answer() == 1


def test_another_compiler_is_noticed(builds, monkeypatch, tmp_path):
    library = tmp_path / "libnvrtc.so"
    library.write_text("old")
    stamps = nvrtc.load_nvrtc()._stamps
    assert any("libnvrtc.so" in path for path in stamps)
    monkeypatch.setitem(stamps, str(library), nvrtc.stamp(str(library)))
    answer(), answer()
    library.write_text("newer")
    answer()
    assert len(builds) == 2

    real, script = nvcc.find_nvcc(), tmp_path / "nvcc"
    monkeypatch.setattr(nvcc, "_places", lambda: [str(tmp_path)])
    for value in (5, 66):
        script.write_text(f'#!/bin/sh\nexec "{real}" -DA={value} "$@"\n')
        script.chmod(0o755)
        assert answer("__device__ int answer = A;", compiler="nvcc") == value


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_an_entry_that_cannot_be_read_is_replaced(folder, builds):
    answer()
    (entry,) = folder.iterdir()
    whole, foreign = entry.read_bytes(), pickle.dumps(Payload())
    damaged = [b"", whole[:-1], whole.replace(b"answer = 1", b"answer = 2")]
    for count, content in enumerate([*damaged, source_hash(foreign) + foreign], 2):
        entry.write_bytes(content)
        assert (answer(), answer(), len(builds)) == (1, 1, count)
    assert not Path("ran").exists()
    shutil.rmtree(folder)
    assert answer() == 1


def test_an_interrupted_writer_leaves_nothing_for_long(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupt)
        answer()
    assert list(folder.iterdir()) == []
    for name in ("killed.gpuiso-part", "busy.gpuiso-part", "notes.txt"):
        (folder / name).write_text("x")
        if name != "busy.gpuiso-part":
            os.utime(folder / name, (0, 0))
    answer()
    left = {path.name for path in folder.iterdir() if path.suffix != ".gpuiso-image"}
    assert left == {"busy.gpuiso-part", "notes.txt"}


def test_the_least_recently_used_give_way(folder, builds, monkeypatch):
    answer(SOURCE, "-DN=0")
    size = next(folder.iterdir()).stat().st_size
    monkeypatch.setenv("GPUISO_CACHE_SIZE", str(3 * size + size // 2))
    for count in range(1, 6):
        for path in folder.iterdir():  # A file's clock is too coarse for this pace.
            os.utime(path, (0, path.stat().st_mtime - 1))
        answer(SOURCE, "-DN=0"), answer(SOURCE, f"-DN={count}")
    assert (len(builds), len(list(folder.iterdir()))) == (6, 3)


def test_concurrent_writers_and_evictions_give_right_answers(folder, monkeypatch):
    monkeypatch.setenv("GPUISO_CACHE_SIZE", "4KiB")
    values = [1 + index % 5 for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: answer(f"__device__ int answer = {n};"), values)) == values
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= 4096


def test_it_can_be_off_or_unwritable_or_in_the_usual_place(folder, builds, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUISO_CACHE_SIZE", "0")
    assert (answer(), answer(), len(builds), folder.exists()) == (1, 1, 2, False)
    monkeypatch.setenv("GPUISO_CACHE_SIZE", "lots")
    with pytest.raises(ValueError, match="GPUISO_CACHE_SIZE"):
        answer()
    monkeypatch.delenv("GPUISO_CACHE_SIZE")
    monkeypatch.setenv("GPUISO_CACHE_DIR", "value.h/cache")
    assert answer() == 1
    monkeypatch.delenv("GPUISO_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    answer()
    assert len(list((tmp_path / "gpuiso").iterdir())) == 1
