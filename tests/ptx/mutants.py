"""Makes bugs: mutants of a kernel's PTX, and wrong launches of it among canary bytes."""

import contextlib
import math
import re
from typing import NamedTuple

import numpy as np

from gpuiso import KernelFaultError, Struct
from gpuiso._ptx.parser import Module

CANARY, GAP = 0xA7, 512
PATIENCE = 0.05  # In seconds. A launch that takes longer is cancelled.

_REGISTER = re.compile(r"%([a-z]+)\d+\b")
_NUMBER = re.compile(r"(?<=[ +])-?\d+(?=[,;\]])")
_INSTRUCTION = re.compile(r"\s*(@!?%\w+\s+)?[a-z][\w.:]*\s.*;")
_COOPERATES = re.compile(r"\b(bar|barrier|shfl|vote|match|redux|mma|wmma|ldmatrix|stmatrix)\.")
_NUMBERS = [0, 1, -1, 2, 3, 5, 31, 32, 255, 1023, 1024, 4096, 2**16, 2**30, 2**31 - 1, -(2**31)]
_ALTERNATIVES = [
    ("setp.lt", "setp.le", "setp.gt", "setp.ge", "setp.eq", "setp.ne"),
    ("add.s", "sub.s", "min.s", "max.s", "mul.lo.s", "div.s", "rem.s"),
    ("add.u", "min.u", "max.u", "div.u", "rem.u"),
    ("and.b", "or.b", "xor.b"),
    ("shl.b", "shr.u", "shr.s"),
    ("wide.s32", "wide.u32"),
    ("cvt.s64.s32", "cvt.u64.u32", "cvt.s64.s16", "cvt.u64.u8"),
    ("%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid"),
]


class Launch(NamedTuple):
    entry: str
    grid: int | tuple
    block: int | tuple
    args: tuple
    shared: int = 0


def first_launch(case):
    """What one of `kernel_cases` launches."""

    class RecordedError(Exception):
        pass

    def record(entry, grid, block, *args, shared=0):
        raise RecordedError(Launch(entry, grid, block, args, shared))

    try:
        case(record)
    except RecordedError as recorded:
        return recorded.args[0]


def alone(ptx, entry):
    """The module without its other kernels, and so quicker to rewrite."""
    for function in reversed(Module(ptx).functions):
        if function.is_kernel and function.name != entry:
            ptx = ptx[: ptx.rindex("\n", 0, function.start)] + ptx[function.end + 1 :]
    return ptx


def _replace_one(pattern, line, rng, replacement):
    if not (found := list(re.finditer(pattern, line))):
        return line
    match = rng.choice(found)
    return line[: match.start()] + replacement(match[0]) + line[match.end() :]


def change_constant(line, nearby, rng):
    def near(text):
        n = int(text)
        return str(rng.choice([n + 1, n - 1, n + 4, n + 16, 2 * n, -n, rng.choice(_NUMBERS)]))

    return _replace_one(_NUMBER, line, rng, near)


def change_offset(line, nearby, rng):
    offset = rng.choice([1, 2, 4, 8, 16, -4, -8, -16, 128, 1024, 4096, 2**20, -(2**20)])
    return _replace_one(r"(\+-?\d+)?\]", line, rng, lambda _: f"+{offset}]")


def change_operation(line, nearby, rng):
    for group in _ALTERNATIVES:
        line = _replace_one("|".join(group), line, rng, lambda _, group=group: rng.choice(group))
    return line


def swap_register(line, nearby, rng):
    def another(name):
        kind = name.rstrip("0123456789")
        return rng.choice(re.findall(rf"{kind}\d+\b", nearby))

    return _replace_one(_REGISTER, line, rng, another)


def change_guard(line, nearby, rng):
    if "@" in line:
        return re.sub(r"@!?(%\w+)", rng.choice(["", r"@!\1"]), line)
    predicates = re.findall(r"%p\d+\b", nearby)
    return f"@{rng.choice(predicates)} {line}" if predicates and ".param" not in line else line


def drop(line, nearby, rng):
    return line if re.search(r"\b(call|ret|st\.param)\b", line) else ""


def change_width(line, nearby, rng):
    found = re.match(r"\s*(ld|st)(\S*)\.([bsuf](?:32|64))\s+(.*);", line)
    if not found or "param" in line or "{" in line:
        return line
    name, qualifiers, kind, operands = found.groups()
    if rng.random() < 0.5:
        return f"{name}{qualifiers}.{rng.choice(['b8', 'b16'])} {operands};"
    first, second = map(str.strip, operands.split(",")[:2])
    if name == "st":
        return f"st{qualifiers}.v2.{kind} {first}, {{{second}, {second}}};"
    return f"{{ .reg .{kind} %spare; ld{qualifiers}.v2.{kind} {{{first}, %spare}}, {second}; }}"


def change_space(line, nearby, rng):
    spaces = [".global", ".shared", ".local", *[""] * ("cvta" not in line)]
    if "[" in line and "param" not in line and not re.search("|".join(spaces[:3]), line):
        return re.sub(r"\b(ld|st)(\.const)?\b", rf"\1{rng.choice(spaces)}", line)
    return _replace_one(r"\.(global|shared|local)(\.nc)?", line, rng, lambda _: rng.choice(spaces))


MUTATIONS = [
    *(change_constant, change_offset, change_operation, swap_register),
    *(change_guard, drop, change_width, change_space),
]


def _mutable(lines):
    """Spares what steers threads that wait for each other: a deadlock is not contained."""
    places = [i for i, line in enumerate(lines) if _INSTRUCTION.match(line)]
    waits = {match[1] for i in places if (match := _COOPERATES.search(lines[i]))}
    places = [i for i in places if not _COOPERATES.search(lines[i])]
    if waits <= {"bar", "barrier"} and not any("bar.warp" in line for line in lines):
        return places
    named = {i: [match[0] for match in _REGISTER.finditer(lines[i])] for i in places}
    steering = {name for names in named.values() for name in names if name.startswith("%p")}
    for line in filter(_COOPERATES.search, lines):
        steering.update(re.findall(r"(%\w+);", line))  # A member mask.
    while more := {n for each in named.values() if steering & {*each[:1]} for n in each} - steering:
        steering |= more
    return [i for i in places if named[i] and named[i][0] not in steering]


def mutant(ptx, rng, count):
    """Gives PTX with about `count` changes, and a description of them."""
    lines, changes = ptx.split("\n"), []
    places = _mutable(lines)
    for _ in range(count if places else 0):
        mutation = rng.choice(MUTATIONS)
        for i in rng.sample(places, min(len(places), 50)):
            changed = mutation(lines[i], "\n".join(lines[max(i - 12, 0) : i + 6]), rng)
            if changed != lines[i]:
                changes.append(" ".join(f"line {i + 1}: {lines[i]} -> {changed}".split()))
                lines[i] = changed
                break
    return "\n".join(lines), changes


def _wrong_shape(shape, rng, choices, most):
    while True:
        axes = [*np.atleast_1d(shape).tolist(), 1, 1][:3]
        axes[rng.choice([0, 0, 0, 1, 2])] = rng.choice(choices)
        if math.prod(axes) <= most and axes[2] <= 64:
            return tuple(axes)


def wrong_launch(launch, rng, odds):
    """Each shape, size and scalar is changed with these odds. Offsets are left to `Arena`."""

    def wrong(arg):
        if isinstance(arg, tuple):
            return arg[0], {name: wrong(value) for name, value in arg[1].items()}
        if rng.random() >= odds:
            return arg
        if isinstance(arg, np.ndarray):
            if rng.random() < 0.2:
                return np.frombuffer(rng.randbytes(arg.nbytes), arg.dtype)
            return arg.ravel()[: rng.choice([arg.size - 1, arg.size // 2, 1, 0])]
        if type(arg) is int and abs(arg) < 2**29:
            return rng.choice([arg + 1, arg - 1, 2 * arg, 3 * arg + 1, -arg, rng.choice(_NUMBERS)])
        return arg

    entry, grid, block, args, shared = launch
    if rng.random() < odds:
        grid = _wrong_shape(grid, rng, [1, 2, 3, 7], 64)
    if rng.random() < odds:
        block = _wrong_shape(block, rng, [1, 2, 31, 32, 33, 64, 96, 257, 512, 1024], 1024)
    if rng.random() < odds:
        shared = rng.choice([0, 1, 4, shared // 2, max(shared - 1, 0), shared + 4])
    return Launch(entry, grid, block, tuple(map(wrong, args)), shared)


class Arena:
    """One buffer of canary bytes, with a launch's arrays as views in it."""

    def __init__(self, tenant, args, rng, odds):
        self._tenant, self._places, end = tenant, [], GAP
        for arg in args:
            for array in arg[1].values() if isinstance(arg, tuple) else [arg]:
                if isinstance(array, np.ndarray):
                    start = end + (rng.choice([1, 2, 4, 8, 12]) if rng.random() < odds else 0)
                    self._places.append((array, slice(start, start + array.nbytes)))
                    end += (array.nbytes // GAP + 2) * GAP
        host, self._outside = np.full(end, CANARY, "u1"), np.ones(end, bool)
        for array, place in self._places:
            host[place], self._outside[place] = np.frombuffer(array.tobytes(), "u1"), False
        self.buffer = tenant.to_device(host)
        views = (self._view(*each) for each in self._places)

        def given(arg):
            if isinstance(arg, tuple):
                return Struct(arg[0], **{name: given(value) for name, value in arg[1].items()})
            return next(views) if isinstance(arg, np.ndarray) else arg

        self.args = [given(arg) for arg in args]

    def _view(self, array, place):
        view = self.buffer[place]
        return view if place.start % array.itemsize else view.view(array.dtype)

    def check(self):
        host = self.buffer.to_numpy()
        changed = np.flatnonzero(self._outside & (host != CANARY))
        assert not changed.size, f"bytes {changed} changed, around {[p for _, p in self._places]}"
        for _, place in self._places:
            assert bytes([CANARY] * 4) not in host[place].tobytes(), "a load leaked the canary"


def outcome_of(tenant, kernel, launch, args):
    """Gives "ran", "cancelled", or the kind of fault that was reported."""
    kernel.launch(*args, grid=launch.grid, block=launch.block, shared_bytes=launch.shared)
    try:
        tenant.synchronize(PATIENCE)
    except KernelFaultError as error:
        return error.kind
    except TimeoutError:
        tenant.cancel(30)
        with contextlib.suppress(KernelFaultError):
            tenant.synchronize()
        return "cancelled"
    return "ran"
