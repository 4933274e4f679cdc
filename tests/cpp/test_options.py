"""Options as people write them: each flag is applied, or the whole is refused."""

import pytest

from gpuiso import CompileError
from gpuiso._images.compiling import compile_cuda
from gpuiso._images.options import architecture, read_options


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("items", "flags"),
    [
        (["-DA=1 -DB=2\t-UC"], "define-macro=A=1|define-macro=B=2|undefine-macro=C"),
        (
            ["-D", "A", "-D B=2", " --define-macro C"],
            "define-macro=A|define-macro=B=2|define-macro=C",
        ),
        (["-DA,B=1,C=2"], "define-macro=A|define-macro=B=1|define-macro=C=2"),
        (
            ["-DT=unsigned int -DU=pair<a,b>"],
            "define-macro=T=unsigned int|define-macro=U=pair<a,b>",
        ),
        (["-DF(a,b)=(a -b)"], "define-macro=F(a,b)=(a -b)"),
        (['-DS="x -DY=1" -w'], 'define-macro=S="x -DY=1"|-w'),
        (["-DN=rows -cols", "-DM=3 -1"], "define-macro=N=rows -cols|define-macro=M=3 -1"),
        (["-DN=1 -use_fast_mth"], "define-macro=N=1|-use_fast_mth"),
        (['-I"/a b" -I /c,/d'], "include-path=/a b|include-path=/c|include-path=/d"),
        (["-std c++20 -maxrregcount=32 -lineinfo"], "std=c++20|maxrregcount=32|-lineinfo"),
        (["-O3 -g -m64 -c -o k.o -lcublas -L/lib -x cu --threads 4", ""], ""),
        (["-Wall -Werror -DA", "-O -DB -Werror", "all-warnings"], "define-macro=A|define-macro=B"),
        (["-DN=4 -x cu -t 4 -pthread -Wno-unused -MD -MF k.d"], "define-macro=N=4"),
        (["-isystem s -Ii"], "include-path=i|include-path=s"),
        (["-Xcicc", "-O3", "--new-flag 3", "-other", "4"], "-Xcicc=-O3|new-flag=3|-other=4"),
        (
            ['-DA=1 \\\n "-DB=2 3" -DC=\\"c\\"'],
            'define-macro=A=1|define-macro=B=2 3|define-macro=C="c"',
        ),
        (["-Xptxas -v -O1 -DA"], "ptxas-options=-v -O1|define-macro=A"),
        (["-Xcompiler", "-fPIC,-DA=1"], "define-macro=A=1|compiler-options=-fPIC"),
    ],
)
def test_an_item_gives_each_of_its_flags(items, flags):
    found = read_options(items, "int rows, cols, x, t;")
    assert "|".join(option.text.removeprefix("--") for option in found) == flags


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (["-DN=h -w"], "could be a flag or a subtraction"),
        (["-lineinfo", "-I"], "needs a value"),
        (["-std -DA"], "needs a value"),
        (["--options-file=o.txt"], "not supported"),
        (["kernel.cu"], "not a flag"),
        (["-Xcompiler=-include,x.h"], "an option of its own"),
    ],
)
def test_what_cannot_be_told_apart_is_refused(items, cause):
    with pytest.raises(CompileError, match=cause):
        read_options(items, "int h, w;")


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("item", "target"),
    [
        ("-arch sm_80", "sm_80"),
        ("-arch=native", None),
        ("-gencode arch=compute_70,code=sm_70 -gencode=arch=compute_100a,code=sm_100a", None),
        ("-gencode arch=compute_90a,code=sm_90a -gencode arch=compute_80,code=sm_80", "sm_90a"),
    ],
)
def test_a_list_of_targets_yields_to_the_device(item, target):
    assert architecture(read_options([item], ""), 90) == target


def test_a_makefiles_line_applies_whole(tenant, compiler, tmp_path):
    folder = tmp_path / "a -b, $HOME"
    folder.mkdir()
    (folder / "first.h").write_text("#define FIRST 1\n")
    (folder / "second.h").write_text("#define SECOND 2\n")
    source = """#include <second.h>
        template <int A, int B> struct Sum { static constexpr int value = A + B; };
        __device__ char text[] = TEXT;
        __device__ int values[] = {FIRST, SECOND, SUM::value, __cplusplus / 100};"""
    options = [
        f"-I{folder}",
        "-O3 -std=c++20 -DSUM=Sum<1,2> --expt-relaxed-constexpr -Xcompiler -fPIC -arch=native",
        "-Xcicc -O3 -Xcudafe --display_error_number -ccbin g++",
        '-include first.h -DTEXT="a, $HOME `b` \\\\ \'"',
    ]
    module = tenant.compile_module(source, options=options, compiler=compiler)
    assert module.symbol("values").to_numpy().tolist() == [1, 2, 3, 2020]
    assert module.symbol("text").to_numpy().tobytes() == b"a, $HOME `b` \\ '\0"


def test_a_flag_that_the_compiler_lacks_is_named(tenant, compiler):
    with pytest.raises(CompileError, match="-frobnicate"):
        tenant.compile(
            "__global__ void k() {}", "k", options=["-DA=1 -frobnicate"], compiler=compiler
        )


@pytest.mark.no_gpu
def test_options_for_ptxas_get_a_cubin_to_act_on(compiler):
    def first_image(*options):
        source = "__global__ void k(float *x) { x[threadIdx.x] += x[0]; }"
        device = {"compute_capability": (8, 0), "driver_version": 99000}
        return compile_cuda(source, [], options, compiler, **device)[0]

    plain, fast, slow = first_image(), first_image("-Xptxas -O3"), first_image("-Xptxas -O0")
    assert (plain.kind, fast.kind, first_image("-maxrregcount 32").kind) == (
        "ptx",
        "cubin",
        "cubin",
    )
    assert slow.size == fast.size and len(slow.data) > len(fast.data)


def test_a_subtraction_may_name_what_a_header_or_another_macro_declares(tenant, run, tmp_path):
    (tmp_path / "k.h").write_text("constexpr int x = 9, lda = 2;")
    source = "#include <k.h>\n__global__ void k(int *out) { *out = V; }"
    options = [f"-DV=x -lda -one -I{tmp_path} -lcublas", "-Done=1"]
    assert run(tenant.compile(source, "k", options=options)) == 6


def test_an_option_with_which_nvcc_makes_nothing_is_refused(tenant):
    with pytest.raises(CompileError, match="no PTX"):
        tenant.compile_module("__device__ int x;", options=["--dryrun"], compiler="nvcc")
