"""The runs of a compiler that one source takes: for its code, its names and its types."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gpuiso._base.cpp_types import outline
from gpuiso._images import names
from gpuiso._images.cache import Inputs
from gpuiso._images.compiler import FIRST_NAME_LINE, NAME_FILE, Compiler, FailedError, Job, Output

# An instance of this has a type in its mangled name.
_PROBE = "\n\ntemplate <class> __global__ void __gpuiso_probe() {}\n"


class Runs:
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
