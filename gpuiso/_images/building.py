"""Has a compiler make images of a source, and learns the names and types in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpuiso._base.cpp_types import outline, parse_type
from gpuiso._base.files import refusal
from gpuiso._base.params import Entry
from gpuiso._images import names
from gpuiso._images.cache import Inputs
from gpuiso._images.compiler import FIRST_NAME_LINE, NAME_FILE, Compiler, FailedError, Job, Output
from gpuiso._images.contents import Image
from gpuiso._images.image import read_image
from gpuiso._images.nvcc import load_nvcc
from gpuiso._images.nvrtc import load_nvrtc
from gpuiso._images.options import Option, architecture, read_options
from gpuiso._images.sources import Program, qualified, read_code
from gpuiso.errors import CompileError, UnsupportedError

if TYPE_CHECKING:
    from gpuiso._images.compiling import Request

_HOST_CODE = r"JIT mode|cannot open source file|calling a __host__|a __global__ function call"
# An instance of this has a type in its mangled name.
_PROBE = "\n\ntemplate <class> __global__ void __gpuiso_probe() {}\n"


def build(request: Request, inputs: Inputs) -> list[Image]:
    """Compile. The files that the result depends on go in `inputs`."""
    code = read_code(request.source)
    compiler: Compiler = load_nvcc() if request.compiler == "nvcc" else load_nvrtc()
    paths = [
        each for each in read_options(request.options, None) if not _is_settled(each, compiler)
    ]
    installed = [*compiler.own_folders, *compiler.toolkit_folders]
    program = Program(request.path, code, paths, installed, inputs)
    macros = " ".join(re.findall(r"-D\s*(\w+)", " ".join(request.options)))
    options = read_options(request.options, f"{program.text} {macros}")
    driver = (request.driver_version // 1000, request.driver_version % 1000 // 10)
    major, minor = request.compute_capability
    for_ptxas = any(each.name in ("ptxas-options", "maxrregcount") for each in options)
    target = architecture(options, major * 10 + minor) or _device_architecture(
        compiler, major, minor, want_cubin=for_ptxas or compiler.version > driver
    )
    options = [each for each in options if not _is_settled(each, compiler)]
    run = _Runs(compiler, Job(program, options, target), inputs)

    wanted = {name: _address_of(name) for name in request.names if not name.startswith("_Z")}
    try:
        output, refused = run.with_names(wanted.values())
    except FailedError as failure:
        raise _compile_error(compiler, request, failure) from None
    images = _candidates(output, compiler, driver)
    aliases = {name: output.lowered[each] for name, each in wanted.items() if each not in refused}
    for name in request.names:
        aliases[name] = _settle(name, aliases, images[0], refused.get(wanted.get(name, "")))
    image = _with_types(
        images[0]._replace(aliases=aliases), run, program.text, request.typed_variables
    )
    return [
        each._replace(entries=image.entries, variables=image.variables, aliases=image.aliases)
        for each in images
    ]


def _is_settled(option: Option, compiler: Compiler) -> bool:
    if option.name == "include-path":  # The toolkit's must come after gpuiso's, which wrap some.
        return os.path.realpath(option.value) in map(os.path.realpath, compiler.toolkit_folders)
    return option.name in ("gpu-architecture", "generate-code")


class _Runs:
    """Runs a compiler on one source, until it succeeds or nothing more can be tried."""

    def __init__(self, compiler: Compiler, job: Job, inputs: Inputs) -> None:
        self._compiler, self._job, self._inputs = compiler, job, inputs
        self._may_add_prelude = bool(compiler.own_folders)

    def with_names(self, expressions: Iterable[str]) -> tuple[Output, dict[str, FailedError]]:
        """Give the output without the expressions that were refused, and why each was."""
        left = sorted(set(expressions))
        refused: dict[str, FailedError] = {}
        while True:
            try:
                return self._run(self._job._replace(expressions=left)), refused
            except FailedError as failure:
                places = [re.match(rf"{NAME_FILE}\((\d+)\)", line) for line in failure.errors]
                if not all(places):
                    raise
                at_fault = dict(enumerate(left, FIRST_NAME_LINE))
                for place in filter(None, places):
                    if expression := at_fault.pop(int(place[1]), None):
                        refused[expression] = FailedError(
                            failure.log[failure.log.index(place[0]) :]
                        )
                if len(at_fault) == len(left):
                    raise
                left = list(at_fault.values())

    def types_of(self, subjects: Iterable[str]) -> dict[str, str]:
        """Give the type of each kernel or variable that the end of the source can name."""
        probes = {f"&__gpuiso_probe<decltype(&{subject})>": subject for subject in subjects}
        self._job, self._may_add_prelude = self._job._replace(epilogue=_PROBE), False
        try:
            lowered = self.with_names(probes)[0].lowered if probes else {}
        except FailedError:  # The source compiled, so it can be used without them.
            return {}
        return {
            probes[probe]: _pointed_to(found[1])
            for probe, name in lowered.items()
            if (found := re.fullmatch(r"void __gpuiso_probe<(.*?) ?>\(\)", names.demangle(name)))
        }

    def _run(self, job: Job) -> Output:
        try:
            return self._compiler.run(job, self._inputs)
        except FailedError as failure:
            # Not from the start, since sources written for NVRTC declare the same names themselves.
            if not self._may_add_prelude:
                raise
            self._may_add_prelude = False
            try:
                output = self._compiler.run(job._replace(prelude=True), self._inputs)
            except FailedError as second:
                if _severity(second) > _severity(failure):
                    raise failure from None
                self._job = self._job._replace(prelude=True)
                raise
            self._job = self._job._replace(prelude=True)
            return output


def _pointed_to(pointer: str) -> str:
    """The probe takes an address, since `decltype` refuses a __managed__ variable."""
    start = pointer.find("(*)")
    in_parentheses = start >= 0 and outline(pointer)[start] == "("
    return pointer[:start] + pointer[start + 3 :] if in_parentheses else pointer.removesuffix("*")


def _severity(failure: FailedError) -> tuple[int, int]:
    return sum(not line.startswith(NAME_FILE) for line in failure.errors), len(failure.errors)


def _address_of(name: str) -> str:
    """A cast picks one of several overloads."""
    name = name.strip().removeprefix("&")
    outer = outline(name)
    if name.startswith(("(", "static_cast")):
        return name
    if outer.endswith(")"):
        start = outer.rfind("(")
        return f"static_cast<void (*){name[start:]}>(&{name[:start].removeprefix('void ')})"
    return f"&{name}"


def _settle(name: str, aliases: dict[str, str], image: Image, refusal: FailedError | None) -> str:
    """Give the image's name for one that was asked for, or say why there is none."""
    known = [*image.entries, *image.variables]
    if (lowered := aliases.get(name, name)) in known:
        return lowered
    found = names.matches(name, known, {})
    if len(found) == 1:
        return found[0]
    if found:
        reason = f"kernel {name!r} is overloaded; name one of: {names.listing(found)}"
        raise CompileError(reason, refusal.log if refusal else reason)
    cause = refusal.errors[0].partition("error: ")[2] if refusal else ""
    message = f"the source has no kernel {name!r}{f' ({cause})' if cause else ''}"
    message += f"; its kernels are: {names.listing(image.entries)}"
    if refusal and "is undefined" not in cause:
        raise CompileError(message, refusal.log)
    raise ValueError(message)


def _lacks_types(name: str, entry: Entry) -> bool:
    if not name.startswith("_Z"):
        return bool(entry.params)
    # A template's mangled name leaves `typename T::value` and `decltype(...)` unresolved.
    return "<" in (entry.cpp_name or "") and any(
        not each.element and re.search(r"::|decltype", outline(each.text))
        for each in entry.cpp_types or ()
    )


def _with_types(image: Image, run: _Runs, code: str, typed_variables: bool) -> Image:
    """Add the types that mangled names give, and ask the compiler for the rest."""
    entries = {name: names.describe(name, entry) for name, entry in image.entries.items()}
    variables, aliases = dict(image.variables), dict(image.aliases)
    asked = [name for name, entry in entries.items() if _lacks_types(name, entry)]
    asked += names.of_the_user(variables) if typed_variables else []
    # An extern "C" name does not show its namespace.
    unmangled = [name for name in asked if not name.startswith("_Z")]
    subjects = qualified(unmangled, code) if unmangled else {}
    for name in set(asked) - subjects.keys():
        subjects[name] = {names.split_declaration(names.demangle(name))[0]}
    types = run.types_of(subject for each in subjects.values() for subject in each)
    for name, candidates in subjects.items():
        found = {types[subject]: subject for subject in candidates if subject in types}
        if len(found) != 1:
            continue
        cpp_type, subject = found.popitem()
        aliases.setdefault(subject, name)
        if name in variables:
            variables[name] = parse_type(cpp_type)
        elif (params := names.split_declaration(cpp_type)[1]) is not None:
            entries[name] = entries[name]._replace(cpp_types=tuple(map(parse_type, params)))
    return image._replace(entries=entries, variables=variables, aliases=aliases)


def _compile_error(compiler: Compiler, request: Request, failure: FailedError) -> CompileError:
    subject = repr(request.names[0]) if len(request.names) == 1 else "the source"
    message = f"{compiler.name} could not compile {subject}: {failure.errors[0]}"
    if compiler.own_folders and re.search(_HOST_CODE, failure.errors[0]):
        message += (
            "\nNVRTC compiles only device code. For a whole program, or one with host headers, "
            'pass compiler="nvcc"; for a header of your own, add -I and its folder to options.'
        )
    elif "host compiler" in failure.log and not compiler.own_folders:
        message += "\nnvcc needs a C++ compiler: install g++, or name one with the option -ccbin."
    return CompileError(message, failure.log)


def _device_architecture(compiler: Compiler, major: int, minor: int, *, want_cubin: bool) -> str:
    device = major * 10 + minor
    best = max((each for each in compiler.architectures if each <= device), default=None)
    if best is None:
        raise UnsupportedError(
            f"{compiler.name} {compiler.version[0]} no longer compiles for compute capability "
            f"{major}.{minor}; {compiler.for_old_devices}"
        )
    return f"{'sm' if want_cubin and best == device else 'compute'}_{best}"


def _candidates(output: Output, compiler: Compiler, driver: tuple[int, int]) -> list[Image]:
    """Order what the compiler made by how likely the driver is to take it.

    A driver refuses PTX of a later version than its own, but runs cubins from any compiler of its
    major version. Failing that, PTX that uses nothing new is valid under the older version too.
    """
    if not output.ptx:
        raise refusal(
            f"{compiler.name} made no PTX with these options; link-time code cannot be loaded"
        )
    ptx = read_image(output.ptx if compiler.version <= driver else _restamp(output.ptx, driver))
    if not output.cubin:
        return [ptx]
    cubin = read_image(output.cubin)._replace(
        entries=ptx.entries, variables=ptx.variables, size=ptx.size
    )
    return [cubin, ptx] if compiler.version[0] <= driver[0] else [ptx, cubin]


def _restamp(ptx: bytes, driver: tuple[int, int]) -> bytes:
    major, minor = driver
    if major == 12 and minor >= 6:  # CUDA 12.6 brought no new version of PTX.
        minor -= 1
    return re.sub(rb"(?m)^\.version [0-9.]+", b".version %d.%d" % (major - 4, minor), ptx, count=1)
