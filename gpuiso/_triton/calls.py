"""Matches a call to a Triton kernel's parameters, and routes it through the kernel's wrappers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpuiso._images.targets import release_of
from gpuiso._native.buffers.buffer import Buffer
from gpuiso._native.buffers.loans import is_array
from gpuiso._native.launch.dispatch import Forward, TritonKernel, new_kernel
from gpuiso._native.tenant.stream import captured_elsewhere
from gpuiso._triton.internals import (
    NO_DEFAULT,
    OPTIONS,
    Arguments,
    Autotune,
    Function,
    Heuristics,
    Hooks,
    leaves,
)
from gpuiso._triton.tuning import Call, Tuner, follow_own_stream
from gpuiso._triton.variants import Variants
from gpuiso.errors import UnsupportedError

if TYPE_CHECKING:
    from gpuiso._native.launch.variant import Route
    from gpuiso._native.tenant.state import TenantState
    from gpuiso._native.tenant.stream import Stream

Stage = Heuristics | Tuner | Hooks
Step = tuple[str | None, Callable[..., object]]

_BY_CLASS, _BY_VALUE, _IGNORED = range(3)  # What a launch's key takes of an argument.


def load(tenant: TenantState, fn: object) -> TritonKernel:
    """Compiles nothing yet."""
    device = tenant.context.device
    driver = release_of(device.driver.version)
    variants = Variants(tenant, Function(fn, device.compute_capability, driver))
    function = variants.function
    stages = [
        Tuner(each, variants) if isinstance(each, Autotune) else each for each in function.wrappers
    ]
    positional = [param.name for param in function.parameters if not param.keyword_only]
    return new_kernel(tenant, Caller(variants, stages, positional, {}))


def _holds_arrays(values: Iterable[Any]) -> bool:
    return any(map(is_array, leaves(tuple(values))))


def _names_set_by(stage: Stage) -> set[str]:
    if isinstance(stage, Tuner):
        return {name for config in stage.configs for name in config.settings}
    return set(stage.rules) if isinstance(stage, Heuristics) else set()


class Caller:
    """What a TritonKernel asks about calls that enter at the first of `stages`.

    `positional` names the arguments that may come by position, and `fixed` is added to each call.
    """

    def __init__(
        self,
        variants: Variants,
        stages: Sequence[Stage],
        positional: Sequence[str],
        fixed: Arguments,
    ) -> None:
        self.variants, self.name = variants, variants.function.name
        self._stages, self._positional, self._fixed = stages, positional, fixed
        self._parameters = {param.name: param for param in variants.function.parameters}
        self._tuner = stages[0] if stages and isinstance(stages[0], Tuner) else None
        self._inner: dict[int, TritonKernel] = {}
        self._check_names((), list(fixed))

    def configured(self, meta: Arguments) -> Caller:
        """Gives a caller that adds `meta`, and takes the run-time arguments that are left."""
        settled = set(meta).union(*map(_names_set_by, self._stages))
        left = [name for name in self._positional if not self._parameters[name].is_constexpr]
        return Caller(
            self.variants, self._stages, [name for name in left if name not in settled], meta
        )

    def form(
        self, positional: int, keywords: tuple[str, ...]
    ) -> tuple[tuple[str | None, ...], bytes]:
        """Gives each argument's name, which is None for the stream, and its role in the key."""
        if positional > len(self._positional):
            raise TypeError(
                f"kernel {self.name!r} takes {len(self._positional)} positional argument(s) here "
                f"({', '.join(self._positional)}), not {positional}"
            )
        names = self._positional[:positional]
        if twice := {*names, *self._fixed}.intersection(set(keywords) - {"stream"}):
            raise TypeError(f"kernel {self.name!r} got two values for {min(twice)!r}")
        self._check_names(names, [name for name in keywords if name != "stream"])
        roles = [self._role(name) for name in names]
        roles += [_IGNORED if name == "stream" else self._role(name, OPTIONS) for name in keywords]
        return (*names, *[None if name == "stream" else name for name in keywords]), bytes(roles)

    def _check_names(self, positional: Sequence[str], keywords: Sequence[str]) -> None:
        self._check_settings(keywords)
        if self._tuner and (clashes := _names_set_by(self._tuner) & {*positional, *keywords}):
            raise ValueError(
                f"kernel {self.name!r} was given {', '.join(sorted(clashes))}, which its autotune "
                "configs set"
            )

    def _role(self, name: str, options: frozenset[str] = frozenset()) -> int:
        if self._stages and not self._tuner:  # Every call takes the same steps.
            return _IGNORED
        is_tuning_key = self._tuner is not None and name in self._tuner.key
        by_value = name in options or is_tuning_key or self._parameters[name].is_constexpr
        return _BY_VALUE if by_value else _BY_CLASS

    def route(
        self,
        names: tuple[str | None, ...],
        count: int,
        args: Sequence[Any],
        values: Sequence[Any],
        grid: Any,
        stream: Stream,
        in_graph: bool,
    ) -> tuple[Route, bool]:
        """Takes a call's arguments, of which `count` came by position, and their plain values.

        Also says whether the route will do for every call that has the same key.
        """
        given = [(name, arg) for name, arg in zip(names, args, strict=True) if name is not None]
        positional, keywords = dict(given[:count]), dict(given[count:])
        self.variants.keep_classes(tuple(values))
        added, is_final = dict(self._fixed), True
        steps: list[Step] = []
        if self._tuner:
            call = Call(self._from(1), grid, positional, added | keywords, stream, in_graph)
            config, is_final = self._tuner.choose(call)
            added.update(config.settings)
            if config.pre_hook:
                steps.append((None, _hook_step(self.variants, config.pre_hook)))
        for name, param in self._parameters.items():
            if name not in names and _holds_arrays([param.default]):
                added.setdefault(name, param.default)
        depth = int(self._tuner is not None)
        if not (steps or self._stages[depth:] or _holds_arrays(added.values())):
            return self._variant(dict(zip(names, values, strict=True)), keywords, added), is_final
        for stage in self._stages[depth:]:
            if isinstance(stage, Tuner):
                break
            depth += 1
            steps += self._steps_of(stage, list(positional))
        onward = dict.fromkeys([*keywords, *added, *[name for name, _ in steps if name]])
        by_keyword = tuple(name for name in onward if name not in positional)
        kernel = self._from(depth)
        return Forward(added, names, tuple(steps), kernel, tuple(positional), by_keyword), is_final

    def _variant(
        self, given: dict[str | None, Any], keywords: Iterable[str], added: Arguments
    ) -> Route:
        self._check_settings(added)
        settled = {name: param.default for name, param in self._parameters.items()} | added
        settled = {name: value for name, value in settled.items() if name not in given}
        if missing := [name for name, value in settled.items() if value is NO_DEFAULT]:
            raise TypeError(f"kernel {self.name!r} lacks arguments for {', '.join(missing)}")
        by_keyword = added | {name: given[name] for name in keywords}
        options = {name: value for name, value in by_keyword.items() if name in OPTIONS}
        return self.variants.resolve(given, settled, options)

    def _check_settings(self, settings: Iterable[str]) -> None:
        for name in settings:
            if name not in self._parameters and name not in OPTIONS:
                raise TypeError(
                    f"kernel {self.name!r} has no parameter {name!r}, and Triton no such option"
                )

    def _steps_of(self, stage: Heuristics | Hooks, positional: list[str]) -> list[Step]:
        if isinstance(stage, Heuristics):
            return list(stage.rules.items())

        def call_hooks(named: Arguments) -> None:
            args = [named.pop(name) for name in positional]
            for hook in stage.calls:
                hook(*args, **named)

        return [(None, _hook_step(self.variants, call_hooks))]

    def _from(self, depth: int) -> TritonKernel:
        """The same kernel without its first wrappers."""
        if depth not in self._inner:
            caller = Caller(self.variants, self._stages[depth:], self._positional, {})
            self._inner.setdefault(depth, new_kernel(self.variants.tenant, caller))
        return self._inner[depth]


def _hook_step(variants: Variants, hook: Callable[[Arguments], object]) -> Callable[..., None]:
    def step(named: Arguments, stream: Stream, binding: bool) -> None:
        tenant, theirs = variants.tenant, captured_elsewhere(stream)
        # A capture records a hook's work only on the arrays of the library that captures.
        arrays = filter(is_array, leaves(tuple(named.values())))
        if binding or (
            (tenant.capturing or theirs)
            and any(isinstance(array, Buffer) != tenant.capturing for array in arrays)
        ):
            raise UnsupportedError(
                f"kernel {variants.function.name!r} has a hook, which later launches would skip. "
                "So it cannot be bound, and a capture takes it only on its own library's arrays, "
                "and without Variables"
            )
        hook(dict(named))
        if not theirs:
            follow_own_stream(tenant, stream)

    return step
