"""Sources and headers as editors save them, and whole programs."""

from unittest.mock import Mock

import numpy as np
import pytest
from support.toolchain import SAVED_FORMS

from gpuiso import CompileError, TypeMismatchWarning, UnsupportedError

STORE = "__global__ void k(int *out) { *out = VALUE; }\n"
PROGRAM = """
#include <iostream>
#include <vector>
#include <cub/cub.cuh>
namespace { __device__ unsigned bias[2]; }
template <class T, int N> __global__ void total(T *out, const T *in) {
    __shared__ typename cub::BlockReduce<T, N>::TempStorage scratch;
    T sum = cub::BlockReduce<T, N>(scratch).Sum(in[threadIdx.x]);
    if (threadIdx.x == 0) *out = sum + bias[1];
}
int main() {
    std::vector<int> host(64);
    total<int, 64><<<1, 64>>>(nullptr, nullptr);
    std::cout << cudaDeviceSynchronize();
}"""


@pytest.mark.parametrize("form", [*SAVED_FORMS, "cp1251"])
def test_a_saved_header_compiles_like_the_clean_one(tenant, run, tmp_path, form):
    save = SAVED_FORMS.get(form, lambda text: f"// ядро для\n{text}".encode("cp1251"))
    (tmp_path / "inc").mkdir()
    (tmp_path / "value.h").write_text("#define BASE 100\n")
    (tmp_path / "inc/value.h").write_bytes(save("// the nearer one\n#define BASE \\\n 3\n"))
    (tmp_path / "inc/once.h").write_bytes(
        save('#pragma once\n#include "value.h"\n#include <stdint.h>\nconst int8_t VALUE = BASE;\n')
    )
    (tmp_path / "k.cu").write_bytes(
        save(f'// two names\n#include "inc/once.h"\n#include <inc/../inc/once.h>\n{STORE}')
    )
    assert run(tenant.compile(tmp_path / "k.cu", "k", options=[f"-I{tmp_path}"])) == 3


def test_literals_keep_every_byte_and_the_spaces_between_them_need_not(tenant, compiler, tmp_path):
    (tmp_path / "marked.h").write_text("#define N 1'000\n", encoding="utf-8-sig")
    source = """#include "marked.h"
        __device__\xa0int n = N;\xa0char\xa0constexpr quote = '"'; // it's "
        \ufeff__device__ char plain[] = "a\xa0\ufeff\\"\xa0";
        __device__ char raw[] = R"x(")\xa0
#include "marked.h")x";"""
    (tmp_path / "k.cu").write_bytes("// я\n".encode("cp1251") + source.encode())
    module = tenant.compile_module(tmp_path / "k.cu", compiler=compiler)
    texts = [module.symbol(name).to_numpy().tobytes().decode() for name in ("plain", "raw")]
    assert texts == ['a\xa0\ufeff"\xa0\0', '")\xa0\n#include "marked.h"\0']


def test_a_legacy_literal_keeps_its_bytes(tenant):
    source = '__device__ char a[] = "дя1", b[] = R"(яд)";'.encode("cp1251")
    module = tenant.compile_module(source)
    assert [module.symbol(name).to_numpy().tobytes() for name in "ab"] == [
        b"\xe4\xff1\0",
        b"\xff\xe4\0",
    ]


def test_a_source_may_declare_what_nvcc_would(tenant, run):
    own = "typedef long long int64_t; constexpr int M_PI = 3, VALUE = M_PI;"
    assert run(tenant.compile(own + STORE, "k")) == 3
    assert run(tenant.compile("#define VALUE (int64_t)M_PI + (INFINITY > 1)\n" + STORE, "k")) == 4


def test_an_error_names_the_file_the_line_and_the_real_cause(tenant, compiler, tmp_path):
    path = tmp_path / "моё ядро.cu"
    path.write_text("__device__ float half_turn = M_PI;\n\n" + STORE)
    with pytest.raises(
        CompileError, match=r'моё ядро.cu\(3\): error: identifier "VALUE"'
    ) as caught:
        tenant.compile(path, "k", compiler=compiler)
    assert "M_PI" not in caught.value.log
    assert "compiler=" not in str(caught.value)


@pytest.mark.parametrize("host", ["#include <iostream>", "int main() {}", "int count;"])
def test_host_code_leads_to_nvcc(tenant, host):
    with pytest.raises(CompileError, match='compiler="nvcc"'):
        tenant.compile(f"{host}\n__global__ void k() {{}}", "k")


def test_nvcc_takes_a_whole_program(tenant):
    module = tenant.compile_module(PROGRAM, names=["total<float, 32>"], compiler="nvcc")
    assert "__gpuiso" not in module.ptx
    module.symbol("bias").copy_from(np.uint32([0, 1000]))
    for name, dtype, count in [("total<int, 64>", "i4", 64), ("total<float,32>", "f4", 32)]:
        out, values = tenant.zeros((), dtype), tenant.to_device(np.arange(count, dtype=dtype))
        module.kernel(name).launch(out, values, grid=1, block=count)
        assert out.item() == 1000 + sum(range(count))


@pytest.mark.parametrize("options", [["-G"], ["-arch=sm_75", "-lineinfo"]])
def test_nvcc_gives_types_and_instances_with_any_output(tenant, run, options):
    source = """template <int N> __global__ void k(int *out) { *out = N; }
        extern "C" __global__ void plain(float *) {}"""
    kernel = tenant.compile(source, "k<7>", options=options, compiler="nvcc")
    assert run(kernel) == 7
    with pytest.raises(TypeMismatchWarning):
        run(kernel.module.kernel("plain"))


def test_without_nvcc_the_error_names_the_extra(tenant, monkeypatch):
    monkeypatch.setattr("gpuiso._images.nvcc._places", lambda: ["/nowhere"])
    with pytest.raises(UnsupportedError, match=r"gpuiso\[nvcc\]"):
        tenant.compile_module("__device__ int unseen;", compiler="nvcc")
    with pytest.raises(ValueError, match="'nvrtc' or 'nvcc', not 'clang'"):
        tenant.compile_module("__device__ int unseen;", compiler="clang")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_each_header_is_the_one_that_the_rules_pick(
    tenant, run, compiler, encoding, tmp_path, monkeypatch
):
    files = {
        "c.h": "#define C 9",
        "lib/a.h": '#include "c.h"',
        "near/c.h": "#pragma once\n#include_next <c.h>",
        "far/c.h": "#define C 1",
        "system/c.h": "#define C 8",
        "common.h": '#include "d.h"',
        "one/d.h": "#define D 7",
        "two/d.h": "#define D 2",
        "by_macro.h": "#define E 3",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for folder in ("one", "two"):
        (tmp_path / folder / "link.h").symlink_to("../common.h")
    source = """#include "lib/a.h"
        #if 0
        #include "one/link.h"
        #endif
        #include "two/link.h"
        #define NAME "by_macro.h"
        #include NAME
        #define VALUE 100 * C + 10 * D + E
        """
    (tmp_path / "k.cu").write_text(source + STORE, encoding)
    (tmp_path / "temporary, files").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary, files"))
    options = [f"-isystem {tmp_path}/system -I{tmp_path}/near -I{tmp_path}/far"]
    assert run(tenant.compile(tmp_path / "k.cu", "k", options=options, compiler=compiler)) == 123


def test_a_working_directory_is_not_needed(tenant, run, tmp_path, monkeypatch):
    (tmp_path / "value.h").write_text("#define VALUE 4\n")
    (tmp_path / "k.cu").write_text('#include "value.h"\n' + STORE)
    # Not by deleting it: NVRTC itself then reads past a buffer, which AddressSanitizer reports.
    with monkeypatch.context() as patch:
        patch.setattr("os.getcwd", Mock(side_effect=FileNotFoundError))
        kernel = tenant.compile(tmp_path / "k.cu", "k")
    assert run(kernel) == 4
