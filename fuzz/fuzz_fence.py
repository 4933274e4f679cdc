"""Any text is fenced or refused with a clear error, and the parser loses none of it."""

import functools
import random
import re

import atheris
from harness import KERNELS, fuzz

with atheris.instrument_imports(include=["gpuiso"]):
    from gpuiso._base.fencing import Terms
    from gpuiso._images.image import read_image
    from gpuiso._ptx.fence.rewrite import fence
    from gpuiso._ptx.parser import Edits, Module
    from gpuiso.errors import CompileError, UnsupportedError

HEADER = b".version 8.0\n.target sm_80\n.address_size 64\n"
BY_HAND = [
    b""".shared .align 16 .b8 s[512]; .extern .shared .b8 d[];
    .entry k(.param .u64 p, .param .u32 n) { .reg .b32 %r<9>; .reg .b64 %a<3>; .reg .pred %p;
    ld.param.u64 %a0, [p]; ld.param.u32 %r0, [n]; mad.wide.s32 %a1, %r0, 4, %a0; mov.u32 %r1, s;
    cp.async.ca.shared.global [%r1+16], [%a1], 16, %r0; cp.async.wait_all;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];
    wmma.load.a.sync.aligned.row.m16n16k16.s8 {%r2, %r3}, [%a0], %r0;
    T: .branchtargets A, B; brx.idx %r0, T; A: shfl.sync.idx.b32 %r2|%p, %r2, 0, 31, %r3;
    B: bar.red.popc.u32 %r4, %r0, !%p; @!%p bra A; atom.shared.add.u32 %r2, [d+4], 1; trap; }""",
    b""".file 1 "a.cu"
    .func (.param .b64 r) f(.param .b64 x) { .reg .b64 %a; .local .b8 l[8]; .loc 1 2 3
    ld.param.u64 %a, [x]; st.u8 [%a], 0; st.param.b64 [r], %a; ret; } .global .u64 t[] = {f};
    .entry k(.param .u64 p) { .reg .b64 %a<3>; .reg .pred %p; ld.param.u64 %a0, [p];
    .loc 1 5 1, function_name n, inlined_at 1 2 3
    ld.global.u64 %a1, [t]; selp.b64 %a2, %a0, %a1, %p;
    { .param .b64 i; .param .b64 o; st.param.b64 [i], %a2; call (o), f, (i); ld.param.b64 %a2, [o];
    P: .callprototype (.param .b64 _) _ (.param .b64 _); call (o), %a1, (i), P; }
    st.v2.u64 [%a2+-8], {%a0, %a1}; }""",
]
_TOKEN = re.compile(rb"[\w$%]+|\.[\w:]+|\s+|.")


def check_lossless(text):
    module = Module(text)
    assert len(module.code) == len(text)
    assert Edits().apply(text) == text
    spans = [(each.start, each.end) for each in module.statements()]
    assert spans == sorted(spans)
    for function in module.functions:
        inside = [(each.start, each.end) for each in function.statements()]
        assert inside == sorted(inside)
        spans += [(function.start, function.header.end()), *inside]
        if module.code[function.end : function.end + 1] in ("}", ";"):
            spans.append((function.end, function.end + 1))
    done = 0
    for start, end in [*sorted(spans), (len(text), len(text))]:
        assert done <= start <= end, (done, start, end)
        assert not module.code[done:start].replace(";", "").strip(), module.code[done:start]
        done = end


def fenced(data):
    try:
        image = read_image(data)
    except CompileError as error:
        assert error.log
        return
    except ValueError as error:
        assert str(error).startswith("the image is"), error
        return
    if image.kind != "ptx":
        return
    text = image.data[:-1].decode()
    check_lossless(text)
    try:
        rewritten, plan = fence(text, image.entries, Terms(len(text) % 2 == 0))
    except UnsupportedError as error:
        assert "line" in str(error), error
    else:
        assert rewritten.isascii()
        assert rewritten.count("\n") >= text.count("\n")
        defined = {
            each.name for each in Module(text).functions if each.is_kernel and each.is_defined
        }
        assert plan.kernels.keys() == defined


def mutate(data, max_size, seed):
    """Changes whole tokens too, since most changes of a byte are refused at once."""
    rng, tokens = random.Random(seed), _TOKEN.findall(data)
    if not tokens or rng.random() < 0.3:
        return atheris.Mutate(data, max_size)
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        alike = [each for each in tokens if each[:1] == tokens[at][:1]]
        copied = b"".join(tokens[source : source + rng.randint(1, 12)])
        if rng.random() < 0.2:
            count = rng.randint(1, 8)
            tokens[at : at + count] = [b""] * count
        else:
            tokens[at] = rng.choice([rng.choice(alike), tokens[source], copied + tokens[at]])
    return b"".join(tokens)[:max_size]


def seeds():
    yield from (HEADER + each for each in BY_HAND)
    for path in KERNELS:
        start, *kernels = re.split(rb"(?=\.visible \.entry)", path.read_bytes())
        for kernel in kernels:
            seed = re.sub(
                rb"//.*|(?<=\s)\s+", b"", (start if len(start) < 3000 else HEADER) + kernel
            )
            if len(seed) < 3000:
                yield seed


if __name__ == "__main__":
    atheris.Setup = functools.partial(atheris.Setup, custom_mutator=mutate)
    fuzz(fenced, seeds())
