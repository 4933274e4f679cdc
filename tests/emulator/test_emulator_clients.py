"""Unmodified cuda-bindings and cuda.core run on the emulator, as they do on a GPU."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bindings_client import ORDINARY, Client
from packaging.version import Version
from support.toolchain import cuda_headers

from gpuiso.cli import _emulate
from gpuiso.testing import Emulator

N = 1000
A, B = np.arange(N, dtype=np.float32), np.linspace(0, 1, N, dtype=np.float32)
RUN_COMMAND = "import sys; from gpuiso.cli._emulate import run; sys.exit(run(sys.argv[1:]))"


def add_with_bindings():
    cuda = Client()
    cuda.start()
    a, b, c = (cuda.cuMemAlloc(A.nbytes) for _ in range(3))
    cuda.cuMemcpyHtoD(a, A, A.nbytes)
    cuda.cuMemcpyHtoD(b, B, B.nbytes)
    cuda.module = cuda.cuModuleLoadData(ORDINARY)
    cuda.launch("vec_add", a, b, c, N, grid=(4, 1, 1), block=(256, 1, 1))
    result = np.empty_like(A)
    cuda.cuMemcpyDtoH(result, c, result.nbytes)
    return result


def add_with_core():
    from cuda import core

    device = core.Device()
    device.set_current()
    stream, side = device.create_stream(), device.create_stream()
    kernel = core.ObjectCode.from_ptx(ORDINARY).get_kernel("vec_add")
    assert kernel.num_arguments == 4
    limit = kernel.attributes.max_threads_per_block  # A method, in older releases.
    assert (limit() if callable(limit) else limit) == 1024

    staging = core.LegacyPinnedMemoryResource().allocate(A.nbytes)
    host = np.from_dlpack(staging).view(np.float32)
    a, b, c = (device.allocate(A.nbytes, stream=stream) for _ in range(3))
    for buffer, values in ((a, A), (b, B)):
        host[:] = values
        buffer.copy_from(staging, stream=stream)
        stream.sync()
    c.fill(0, stream=stream)
    core.launch(stream, core.LaunchConfig(grid=4, block=256), kernel, a, b, c, np.int32(N))

    view = core.utils.StridedMemoryView.from_dlpack(c, stream_ptr=int(side.handle))
    assert (view.ptr, view.device_id, view.is_device_accessible) == (int(c.handle), 0, True)
    borrowed = core.Stream.from_handle(int(side.handle))
    assert (borrowed.device, borrowed.is_nonblocking, borrowed.priority) == (device, True, 0)
    borrowed.wait(stream.record())
    c.copy_to(staging, stream=borrowed)
    # Older releases wait for a device through the CUDA runtime, which the emulator cannot serve.
    (device if Version(core.__version__) >= Version("1.3") else borrowed).sync()
    return host.copy()


@pytest.mark.parametrize("add", [add_with_bindings, add_with_core])
def test_a_client_loads_allocates_launches_and_reads_back(peer_process, add):
    assert np.array_equal(peer_process.run(add), A + B)


def emulate(code, **variables):
    paths = [Path(__file__).parent, *sys.path]
    return subprocess.Popen(
        [sys.executable, "-c", RUN_COMMAND, sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.emulator
def test_emulate_wins_over_an_installed_driver_and_exits_with_work_left(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("an installed driver")
    code = """
from bindings_client import Client
cuda = Client()
cuda.start()
cuda.launch("spin", cuda.word(), stream=cuda.stream())
cuda.launch("count", stream=cuda.held_stream())
print(cuda.cuDeviceGetName(16, 0).strip(b"\\0").decode(), cuda.emulator.launch_count())
raise SystemExit(7)
"""
    search_path = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    with emulate(code, LD_LIBRARY_PATH=search_path) as process:
        assert process.communicate(timeout=60)[0] == "gpuiso emulator 2\n"
    assert process.returncode == 7


@pytest.mark.emulator
def test_emulate_runs_a_c_program_linked_to_libcuda(tmp_path):
    source, program = Path(__file__).with_name("linked_client.c"), tmp_path / "client"
    (tmp_path / "libcuda.so").symlink_to(Emulator.shared().path)
    options = [f"-I{cuda_headers()}", f"-L{tmp_path}", "-lcuda", "-Wl,--allow-shlib-undefined"]
    subprocess.run(["cc", source, *options, "-o", program], check=True)
    assert _emulate.run([str(program), str(source.with_name("hazards.ptx"))]) == 42


@pytest.mark.emulator
def test_nvrtc_which_asks_the_driver_for_private_tables_works_under_emulate():
    code = """
import gpuiso
tenant = gpuiso.Runtime().create_tenant("a")
x = tenant.zeros((), "i4")
tenant.compile("__global__ void k(int *x) { *x = 7; }", "k").launch(x, grid=1, block=1)
print(x.to_numpy())
"""
    with emulate(code) as process:
        assert process.communicate(timeout=60)[0] == "7\n"


@pytest.mark.emulator
def test_emulate_passes_signals_on():
    with emulate("import time; print(flush=True); time.sleep(60)") as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(timeout=30) == 128 + signal.SIGTERM


@pytest.mark.emulator
def test_emulate_explains_a_bad_command(capsys, tmp_path):
    assert _emulate.run([str(tmp_path / "missing")]) == 127
    assert "missing: No such file" in capsys.readouterr().err


@pytest.mark.emulator
def test_a_bad_variable_is_named_and_fails_initialisation():
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    with emulate(code, GPUISO_EMULATOR_MEMORY="lots") as process:
        complaint, status = process.communicate(timeout=60)[0].splitlines()
    assert "GPUISO_EMULATOR_MEMORY must be a size" in complaint
    assert status == "1"
