"""Any text, as PTX or as `signature=`, gives a sound parameter list or a clear error."""

import re

import atheris
from harness import KERNELS, fuzz

with atheris.instrument_imports(include=["gpuiso"]):
    from gpuiso._base.params import MAX_PARAM_BYTES
    from gpuiso._base.signature import parse_signature
    from gpuiso._images import names
    from gpuiso._images.image import read_image
    from gpuiso.errors import CompileError

SIZES = {"float": (4, 8), "int": (1, 2, 4, 8), "pointer": (8,), "int_or_pointer": (8,)}
SIGNATURES = [
    b"(const float *__restrict__ x, unsigned long long n, double, bool on)",
    b"Tile<float, 3>* t, float4 v, __half h, int x[], *fp32, std::size_t",
]
HEADER = b".version 8.0\n.target sm_75\n.address_size 64\n"
BY_HAND = b""".entry k(.param .b32 a, .param .b64 b, .param .u64 .ptr .global .align 1 c,
    .param .align 0x10 .b8 d[010]) .reqntid 8, 4 .maxntid 32 { ld.param.b32 %f, [a+0];
    mul.f32 %f, %f, %f; ld.param.b64 %x, [b]; L: @!%p mov.b64 %y, %x; /* c */ .pragma "s";
    { cvta.to.global.u64 %x, %x; } }"""


def check_params(params):
    """The launcher packs arguments by these figures, without checking them again."""
    end = 0
    for param in params:
        assert param.size in SIZES[param.kind] if param.kind in SIZES else param.size > 0, param
        assert param.offset >= end, param
        end = param.offset + param.size
    assert end <= MAX_PARAM_BYTES
    parse_signature(params).check(params, "k")


def signatures(data):
    try:
        params = parse_signature(data[:256].decode("utf-8", "replace")).params
    except ValueError as error:
        assert "signature" in str(error), error
    else:
        check_params(params)
    try:
        image = read_image(data)
    except CompileError as error:
        assert error.log
    except ValueError as error:
        assert str(error).startswith("the image is"), error
    else:
        for name, entry in image.entries.items():
            assert names.describe(name, entry).params == entry.params
            check_params(entry.params or ())
        if image.kind == "ptx":
            assert image.data.isascii()
            assert image.data.index(0) == len(image.data) - 1
            assert read_image(image.data).entries == image.entries


def seeds():
    yield from SIGNATURES
    yield HEADER + BY_HAND
    yield (HEADER + BY_HAND).decode().replace("\n", "\r\n").encode("utf-16")
    for path in KERNELS:
        for kernel in re.split(rb"(?=\.visible \.entry)", path.read_bytes())[1:]:
            yield HEADER + kernel[:2000]


if __name__ == "__main__":
    fuzz(signatures, seeds())
