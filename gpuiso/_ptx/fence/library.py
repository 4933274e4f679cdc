"""The PTX that the fence adds to a module, and the layout of what it keeps for a thread."""

from __future__ import annotations

from gpuiso._base.fencing import RESERVATION, SUBJECT_BITS, UNTRACED

PREFIX = "gpuiso_fence"
PARAM, CONTEXT, CONTEXT_PARAM = (f"__{PREFIX}_{name}" for name in ("param", "context", "caller"))
RESOLVE, VARIABLES, CHECKED_PRINTF = (
    f"__{PREFIX}_{name}" for name in ("resolve", "table", "printf")
)

# A kernel that calls fenced functions gives them a context, in local memory. It starts as the
# kernel's last parameter does. Slots for the bounds of arguments and results follow, and then a
# table of all that a loaded pointer may point into.
CALL_SITE, TABLE_START, TABLE_END, RESOLVED, SLOTS = 20, 40, 48, 56, 80
BOUNDS_BYTES = 24  # A generic address, a size and a tag.


class Tag:
    """What must not be done with some memory. Below these bits, a tag has its fault's subject."""

    NOT_GLOBAL, NOT_SHARED, NOT_LOCAL, NOT_CONST, NOT_PARAM = (
        1 << SUBJECT_BITS + i for i in range(5)
    )
    PRIVATE = 32 << SUBJECT_BITS  # No atomics and no matrices.
    READ_ONLY = 64 << SUBJECT_BITS


_OUTSIDE = {
    "global": Tag.NOT_GLOBAL,
    "shared": Tag.NOT_SHARED,
    "local": Tag.NOT_LOCAL,
    "const": Tag.NOT_CONST,
    "param": Tag.NOT_PARAM,
}


def outside(space: str) -> int:
    """The bit that rules out an access in this space."""
    return _OUTSIDE[space]


def tag_of(space: str) -> int:
    """For memory in this space."""
    tag = sum(_OUTSIDE.values()) - _OUTSIDE[space]
    tag |= Tag.PRIVATE * (space not in ("global", "shared"))
    return tag | Tag.READ_ONLY * (space in ("const", "param"))


RESERVATION_TAG = tag_of("global") | UNTRACED
RESOLVE_HEADER = f".func {RESOLVE}(.param .b64 {PREFIX}_pointer, .param .b64 {CONTEXT_PARAM})"


def resolver(variables: list[str]) -> str:
    """Finds bounds for a pointer that was not traced. Each variable is an entry of a table.

    A pointer to where one object ends and the next begins may mean either, so it gets both.
    """
    count = max(len(variables), 1) * BOUNDS_BYTES
    return f"""
.global .align 8 .u64 {VARIABLES}[{count // 8}] = {{{", ".join(variables) or "0, 0, 0"}}};
{RESOLVE_HEADER}
{{
    .reg .b64 %pointer, %context, %at, %end, %start, %size, %distance, %low, %high;
    .reg .b32 %tag, %found, %differences;
    .reg .pred %test, %second, %inside, %settled, %alike;
    ld.param.u64 %pointer, [{PREFIX}_pointer];
    ld.param.u64 %context, [{CONTEXT_PARAM}];
    ld.local.u64 %at, [%context+{TABLE_START}];
    ld.local.u64 %end, [%context+{TABLE_END}];
    cvta.local.u64 %at, %at;
    cvta.local.u64 %end, %end;
    mov.u64 %low, 0;
    mov.u64 %high, 0;
    mov.u32 %found, {UNTRACED};
    mov.pred %second, 0;
    mov.pred %settled, 0;
$next:
    setp.lt.u64 %test, %at, %end;
    @%test bra $entry;
    @%second bra $searched;
    mov.pred %second, 1;
    mov.u64 %at, {VARIABLES};
    cvta.global.u64 %at, %at;
    add.u64 %end, %at, {count};
$entry:
    ld.u64 %start, [%at];
    ld.u64 %size, [%at+8];
    ld.u32 %tag, [%at+16];
    add.u64 %at, %at, {BOUNDS_BYTES};
    sub.u64 %distance, %pointer, %start;
    setp.eq.u64 %test, %size, 0;
    setp.gt.or.u64 %test, %distance, %size, %test;
    @%test bra $next;
    setp.lt.u64 %inside, %distance, %size;
    add.u64 %size, %start, %size;
    xor.b32 %differences, %tag, %found;
    setp.le.u32 %alike, %differences, {UNTRACED};
    @%alike min.u64 %low, %low, %start;
    @%alike max.u64 %high, %high, %size;
    setp.eq.or.u64 %test, %high, 0, %inside;
    @!%test bra $next;
    @!%alike mov.u64 %low, %start;
    @!%alike mov.u64 %high, %size;
    mov.u32 %found, %tag;
    or.pred %settled, %settled, %inside;
    bra $next;
$searched:
    sub.u64 %high, %high, %low;
    ld.local.u64 %start, [%context+{RESERVATION}];
    ld.local.u64 %size, [%context+{RESERVATION + 8}];
    sub.u64 %distance, %pointer, %start;
    setp.le.and.u64 %test, %distance, %size, !%settled;
    setp.ne.and.u64 %test, %size, 0, %test;
    @%test mov.u64 %low, %start;
    @%test mov.u64 %high, %size;
    @%test mov.u32 %found, {RESERVATION_TAG};
    st.local.u64 [%context+{RESOLVED}], %low;
    st.local.u64 [%context+{RESOLVED + 8}], %high;
    st.local.u32 [%context+{RESOLVED + 16}], %found;
    ret;
}}
"""


# Reads all that vprintf will. It goes through the fence itself, which puts in the checks.
PRINTF = f""".func (.param .b32 printed) {CHECKED_PRINTF}(.param .b64 format, .param .b64 values)
{{
    .reg .b64 %format, %values, %at, %next, %string;
    .reg .b32 %letter, %number, %digit, %precision, %bit, %count;
    .reg .pred %test, %wide, %dotted;
    ld.param.u64 %format, [format];
    ld.param.u64 %values, [values];
    mov.u64 %at, %format;
    mov.u64 %next, %values;
    setp.eq.u64 %test, %format, 0;
    @%test bra $print;
$text:
    ld.u8 %letter, [%at];
    add.u64 %at, %at, 1;
    setp.eq.u32 %test, %letter, 0;
    @%test bra $print;
    setp.ne.u32 %test, %letter, {ord("%")};
    @%test bra $text;
    mov.pred %wide, 0;
    mov.pred %dotted, 0;
    mov.u32 %number, 0;
$field:
    ld.u8 %letter, [%at];
    setp.eq.u32 %test, %letter, 0;
    @%test bra $print;
    add.u64 %at, %at, 1;
    setp.ge.u32 %test, %letter, {ord("A")};
    @%test bra $letter;
    setp.eq.u32 %test, %letter, {ord("%")};
    @%test bra $text;
    setp.eq.u32 %test, %letter, {ord(".")};
    or.pred %dotted, %dotted, %test;
    @%test mov.u32 %number, 0;
    sub.u32 %digit, %letter, {ord("0")};
    setp.lt.u32 %test, %digit, 10;
    @%test min.u32 %number, %number, 100000000;
    @%test mad.lo.u32 %number, %number, 10, %digit;
    setp.ne.u32 %test, %letter, {ord("*")};
    @%test bra $field;
    ld.u32 %number, [%next];
    add.u64 %next, %next, 4;
    bra $field;
$letter:
    or.b32 %digit, %letter, 32;
    sub.u32 %digit, %digit, {ord("a")};
    shl.b32 %bit, 1, %digit;
    and.b32 %digit, %bit, {sum(1 << ord(each) - ord("a") for each in "hjltz")};
    setp.ne.u32 %test, %digit, 0;
    setp.ne.and.u32 %test, %letter, {ord("h")}, %test;
    or.pred %wide, %wide, %test;
    setp.ne.u32 %test, %digit, 0;
    @%test bra $field;
    and.b32 %digit, %bit, {sum(1 << ord(each) - ord("a") for each in "aefgpsn")};
    setp.ne.or.u32 %wide, %digit, 0, %wide;
    and.b32 %digit, %bit, {sum(1 << ord(each) - ord("a") for each in "aefgpsncdioux")};
    setp.eq.u32 %test, %digit, 0;
    @%test bra $text;
    @%wide bra $eight;
    ld.u32 %digit, [%next];
    add.u64 %next, %next, 4;
    bra $text;
$eight:
    add.u64 %next, %next, 7;
    and.b64 %next, %next, -8;
    ld.u64 %string, [%next];
    add.u64 %next, %next, 8;
    setp.eq.u32 %test, %letter, {ord("n")};
    @%test trap;
    setp.ne.u32 %test, %letter, {ord("s")};
    setp.eq.or.u64 %test, %string, 0, %test;
    @%test bra $text;
    selp.b32 %precision, %number, -1, %dotted;
$string:
    setp.eq.u32 %test, %precision, 0;
    @%test bra $text;
    sub.u32 %precision, %precision, 1;
    ld.u8 %letter, [%string];
    add.u64 %string, %string, 1;
    setp.ne.u32 %test, %letter, 0;
    @%test bra $string;
    bra $text;
$print:
    {{
    .param .b64 given_format;
    .param .b64 given_values;
    .param .b32 given_back;
    st.param.b64 [given_format], %format;
    st.param.b64 [given_values], %values;
    call (given_back), vprintf, (given_format, given_values);
    ld.param.b32 %count, [given_back];
    }}
    st.param.b32 [printed], %count;
    ret;
}}
"""
