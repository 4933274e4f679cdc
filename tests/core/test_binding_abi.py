"""The hand-written binding agrees with NVIDIA's cuda.h and cudaTypedefs.h."""

import re

import pytest
from support.scripts import ROOT
from support.toolchain import run_c

pytestmark = pytest.mark.no_gpu

BINDING = ROOT / "csrc" / "binding"
API = (BINDING / "cuda_api.h").read_text()


def test_constants_match():
    source = """#include <cuda.h>
#include "constants.h"
#define SAME(name, value) _Static_assert(name == value, #name);
GI_CUDA_CONSTANTS(SAME)
int main(void) {}"""
    assert run_c(source, BINDING) == ""


def test_signatures_match_the_typedefs_of_their_versions():
    """The names are pasted before cuda.h can rename them to their newest versions."""
    rows = run_c(
        """#include <stdio.h>
#include "symbols.h"
#define ROW(field, name, version, parameters) puts(#name "_v" #version ", " #parameters);
int main(void) { GI_CUDA_SYMBOLS(ROW) }""",
        BINDING,
    ).splitlines()
    lookup = re.search(r"\(\*gi_get_proc_address\)(\(.*?\));", API, re.S)[1]
    rows.append(f"cuGetProcAddress_v12000, {' '.join(lookup.split())}")
    assert len(rows) > 60
    source = """#include <cudaTypedefs.h>
#define SAME(symbol, parameters) \\
    _Static_assert(__builtin_types_compatible_p(PFN_##symbol, CUresult(*) parameters), #symbol);
"""
    assert run_c(source + "".join(f"SAME({row})\n" for row in rows) + "int main(void) {}") == ""


def test_types_and_layouts_match():
    types = re.findall(r"\b(CU[a-z]\w+);", API)
    expressions = [f"{operator}({name})" for name in types for operator in ("sizeof", "_Alignof")]
    for name, field in [
        ("CUexecAffinityParam", "type"),
        ("CUexecAffinityParam", "param.smCount.val"),
        ("CUdevResource", "type"),
        ("CUdevResource", "sm.smCount"),
        ("CUlaunchAttribute", "id"),
        ("CUlaunchAttribute", "value.cooperative"),
        ("CUlaunchAttribute", "value.programmaticStreamSerializationAllowed"),
        *[("CUlaunchAttribute", f"value.clusterDim.{axis}") for axis in "xyz"],
        *[("CUlaunchConfig", f"{part}Dim{axis}") for part in ("grid", "block") for axis in "XYZ"],
        *[("CUlaunchConfig", each) for each in ("sharedMemBytes", "hStream", "attrs", "numAttrs")],
    ]:
        expressions += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    assert len(types) > 20
    lines = "".join(f'printf("{each} %zu\\n", {each});' for each in expressions)
    program = f"#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {lines} }}"
    ours, theirs = (run_c(f"#include <{h}>\n{program}", BINDING) for h in ("cuda_api.h", "cuda.h"))
    assert ours == theirs


def test_every_bound_symbol_is_used():
    code = "".join(path.read_text() for path in (ROOT / "gpuiso/_native").rglob("*.p[xy][dx]"))
    fields = re.findall(r"(?:\(X, |X\()(cu\w+)", (BINDING / "symbols.h").read_text())
    assert [field for field in fields if f"api.{field}" not in code] == []
