"""All that gpuiso takes from Triton, which promises little of it. Tested from 3.6 to the newest.

Nothing here asks Triton's driver for anything or writes to a kernel's own caches, so the same
function can also be launched by Triton.
"""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuiso._images.contents import Image
from gpuiso._images.image import read_image
from gpuiso._images.targets import newest_ptx, with_cubin
from gpuiso.errors import CompileError, LaunchConfigError, UnsupportedError

try:
    import triton

    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        raise ImportError(f"Triton {triton.__version__} is too old")
    from triton._utils import type_canonicalisation_dict
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDAOptions, get_ptxas
    from triton.compiler import ASTSource, make_backend
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.language import target_info
    from triton.runtime import autotuner, cache, jit
    from triton.runtime.errors import OutOfResources, PTXASError
except ImportError as error:
    raise ImportError(
        f"load_triton needs Triton 3.6 or later ({error}). Run: pip install 'gpuiso[triton]'"
    ) from error

Arguments = dict[str, Any]
NO_DEFAULT = inspect.Parameter.empty
OPTIONS = frozenset(field.name for field in dataclasses.fields(CUDAOptions))
_TENSOR_MEMORY_COLUMNS = 512


class Parameter(NamedTuple):
    """One of a kernel's parameters, as written."""

    name: str
    is_constexpr: bool
    keyword_only: bool
    default: Any


class Pointer(NamedTuple):
    """Stands for an array, with all that Triton's specialiser asks of one."""

    dtype: str
    address: int


class Specialization(NamedTuple):
    """What Triton makes of one set of arguments."""

    key: str
    types: list[str]  # Of each argument that is no tuple, in order; "constexpr" if compiled in.
    details: tuple[Any, ...]


class Binary(NamedTuple):
    """A compiled variant, and how it must be launched."""

    images: list[Image]
    entry: str
    threads: int
    cluster_blocks: int
    shared_bytes: int
    cooperative: bool
    dependent: bool
    scratch_bytes: int  # For each block.
    scratch_alignment: int


class Heuristics(NamedTuple):
    """A triton.heuristics wrapper."""

    rules: dict[str, Callable[[Arguments], Any]]


class Hooks(NamedTuple):
    """A function's own pre-run hooks."""

    calls: tuple[Callable[..., object], ...]


class Config(NamedTuple):
    """A triton.Config."""

    settings: Arguments
    pre_hook: Callable[[Arguments], object] | None
    text: str


def _config(config: Any) -> Config:
    return Config(config.all_kwargs(), config.pre_hook, str(config))


class Autotune:
    """What a triton.autotune wrapper asks for."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper
        self.configs = [_config(each) for each in wrapper.configs]
        self.key: list[str] = list(wrapper.keys)
        self.pre_hook = wrapper.pre_hook if wrapper.user_defined_pre_hook else None
        self.post_hook = wrapper.post_hook if wrapper.user_defined_post_hook else None
        self.reset_to_zero: list[str] = wrapper.reset_to_zero
        self.restore_value: list[str] = wrapper.restore_value
        # These arguments choose one of Triton's own timers, which need PyTorch.
        timed_by_triton = wrapper.use_cuda_graph or {wrapper.num_warmups, wrapper.num_reps} != {
            None
        }
        self.do_bench = None if timed_by_triton else wrapper._do_bench
        self.cache_results: bool = wrapper.cache_results

    def prune(self, positional: Arguments, keywords: Arguments) -> list[Config]:
        """Gives the configurations that are worth timing."""
        wrapper = copy.copy(self._wrapper)
        wrapper.nargs = positional
        return [_config(each) for each in wrapper.prune_configs(keywords)]


def prints_tuning() -> bool:
    """Whether TRITON_PRINT_AUTOTUNING is set."""
    return bool(triton.knobs.autotuning.print)


def rules_out_a_config(error: Exception) -> bool:
    """Whether tuning should go on with the other configurations."""
    unfit = CompileTimeAssertionFailure, OutOfResources, PTXASError
    return any(isinstance(cause, (LaunchConfigError, *unfit)) for cause in _causes(error))


def is_constant(value: object) -> bool:
    """Whether Triton compiles it in, even for a parameter that is not constexpr."""
    return isinstance(value, triton.language.constexpr | jit.JITCallable)


def is_tritons(value: object) -> bool:
    """Whether it is one of Triton's own objects, such as a dtype or a function."""
    return type(value).__module__.partition(".")[0] == "triton"


def has_type(dtype_name: str) -> bool:
    """Whether Triton has a type for items of this dtype."""
    return dtype_name in type_canonicalisation_dict


def refuse_unsupported(value: object) -> None:
    """Raises for the arguments that Triton takes and gpuiso does not."""
    if type(value).__name__.startswith("TensorDescriptor"):
        raise UnsupportedError(
            "host tensor descriptors are not supported. Pass the tensor, and call "
            "tl.make_tensor_descriptor in the kernel"
        )
    if isinstance(value, jit.TensorWrapper):
        raise UnsupportedError("triton.reinterpret is not supported; pass tensor.view(dtype)")


def like(original: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """Gives a tuple that has the original's field names, if any."""
    return getattr(type(original), "_make", tuple)(items)


def leaves(value: Any) -> Iterator[Any]:
    """Flattens tuples, as Triton does."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


class _Array:
    def __init__(self, pointer: Pointer) -> None:
        self.dtype, self.data_ptr = pointer.dtype, lambda: pointer.address


def _for_triton(value: Any) -> Any:
    if isinstance(value, Pointer):
        return _Array(value)
    if isinstance(value, tuple):
        return like(value, map(_for_triton, value))
    return value


def _flat_types(kind: Any, value: Any) -> Iterator[str]:
    if isinstance(value, tuple):
        if not isinstance(kind, tuple) and kind != "constexpr":
            raise TypeError(f"a parameter that is annotated as {kind} cannot take a tuple")
        kinds = kind if isinstance(kind, tuple) else [kind] * len(value)
        for each in zip(kinds, value, strict=True):
            yield from _flat_types(*each)
    else:
        yield kind


class Function:
    """A @triton.jit function and its wrappers, for one device and driver."""

    def __init__(self, fn: Any, capability: tuple[int, int], driver: tuple[int, int]) -> None:
        self.wrappers: list[Heuristics | Autotune | Hooks] = []  # The outermost comes first.
        while type(fn) in (autotuner.Heuristics, autotuner.Autotuner):
            is_tuner = isinstance(fn, autotuner.Autotuner)
            self.wrappers.append(Autotune(fn) if is_tuner else Heuristics(dict(fn.values)))
            fn = fn.fn
        _refuse_unless_jit(fn)
        self._fn, self._driver = fn, driver
        self.name: str = fn.__name__
        if fn.pre_run_hooks:
            self.wrappers.append(Hooks(tuple(fn.pre_run_hooks)))
        self.parameters: list[Parameter] = []
        for param, written in zip(fn.params, fn.signature.parameters.values(), strict=True):
            if written.kind == written.VAR_POSITIONAL:
                raise UnsupportedError(
                    f"kernel {self.name!r} has *{param.name}, which is not supported; make it an "
                    "ordinary parameter, and pass a tuple"
                )
            keyword_only = written.kind == written.KEYWORD_ONLY
            self.parameters.append(
                Parameter(param.name, param.is_constexpr, keyword_only, written.default)
            )
        self.architecture = 10 * capability[0] + capability[1]
        self._backend = make_backend(GPUTarget("cuda", self.architecture, 32))
        self._binder = jit.create_function_from_signature(fn.signature, fn.params, self._backend)

    def specialize(self, args: Sequence[Any], options: Arguments) -> Specialization:
        """`args` has a value for every parameter, with a Pointer for each array."""
        positional, keywords = [], {}
        for param, arg in zip(self.parameters, map(_for_triton, args), strict=True):
            if param.keyword_only:
                keywords[param.name] = arg
            else:
                positional.append(arg)
        bound, found, _ = self._binder(*positional, **keywords)
        types = list(_flat_types(tuple(kind for kind, _ in found), tuple(bound.values())))
        options = dict(sorted(options.items()))
        # Triton's key leaves out the fields of named tuples, and repr() a function's source.
        key = jit.compute_cache_key({}, found, options) + repr(found)
        return Specialization(key, types, (options, bound, found))

    def compile(self, specialization: Specialization, architecture: int | None = None) -> Binary:
        """Compiles a variant, or finds it in Triton's cache. The default target is the device."""
        target = GPUTarget("cuda", architecture or self.architecture, 32)
        given, bound, found = specialization.details
        if triton.knobs.compilation.instrumentation_mode or given.get("instrumentation_mode"):
            raise UnsupportedError("Triton's instrumentation modes are not supported")
        self._refuse_another_target(target, leaves(tuple(bound.values())))
        debug = given.get("debug", self._fn.debug) or triton.knobs.runtime.debug
        options = {**given, "debug": debug}
        major, minor = map(int, get_ptxas(target.arch).version.split("."))
        attempts = [options]
        if (major, minor) > self._driver and options.get("ptx_version") is None:
            older = options | {"ptx_version": int("{}{}".format(*newest_ptx(self._driver)))}
            # A driver runs the cubins of its major version, even those that need newer PTX.
            attempts = [older, options] if major == self._driver[0] else [older]
        try:
            compiled = self._compile_first(target, attempts, bound, found)
        except (triton.TritonError, AssertionError, RuntimeError, ValueError) as error:
            log = "\n".join(map(str, _causes(error)))
            raise CompileError(f"Triton cannot compile {self.name!r}: {log}", log) from error
        about = compiled.metadata
        if (getattr(about, "tmem_size", None) or 0) > _TENSOR_MEMORY_COLUMNS:
            raise LaunchConfigError(
                f"kernel {self.name!r} needs {about.tmem_size} columns of tensor memory, and the "
                f"device has {_TENSOR_MEMORY_COLUMNS}. Use smaller blocks"
            )
        # The cubin is what Triton itself would run.
        ptx, cubin = compiled.asm.get("ptx"), compiled.asm["cubin"]
        return Binary(
            with_cubin(read_image(ptx), cubin, (major, minor), self._driver)
            if ptx
            else [read_image(cubin)],
            about.name,
            32 * about.num_warps,
            about.num_ctas,
            about.shared,
            about.launch_cooperative_grid,
            about.launch_pdl,
            about.global_scratch_size,
            about.global_scratch_align,
        )

    def _compile_first(
        self, target: Any, attempts: list[Arguments], bound: Arguments, found: Any
    ) -> Any:
        options, *others = attempts
        parsed, *details = self._fn._pack_args(make_backend(target), options, bound, found, options)
        source = _source_class(self._fn)(self._fn, *details)
        try:
            return triton.compile(source, target=target, options=parsed.__dict__)
        except PTXASError:
            if not others:
                raise
        return self._compile_first(target, others, bound, found)

    def _refuse_another_target(self, target: Any, args: Iterable[Any]) -> None:
        """tl.target_info answers for Triton's own driver, whatever is being compiled for."""
        functions = [self._fn, *[getattr(arg, "value", arg) for arg in args]]
        if _ask_for_the_target(functions, set()) and target_info.current_target() != target:
            raise UnsupportedError(
                f"kernel {self.name!r} uses tl.target_info, which would answer for "
                f"{target_info.current_target() or 'no GPU'} and not for {target}. Pass "
                "what it asks as a constexpr"
            )

    def used_globals(self) -> Iterator[tuple[dict[str, Any], str, Any]]:
        """Gives the scope, the name and the value of each global that has been compiled in."""
        for (name, _), (value, scope) in self._fn.used_global_vals.items():
            yield scope, name, value

    def tuning_record(self, *conditions: object) -> TuningRecord:
        """Gives a place in Triton's cache for this kernel under these conditions."""
        key = cache.triton_key(), self._backend.hash(), self._fn.cache_key, conditions
        return TuningRecord(cache.get_cache_manager(hashlib.sha256(repr(key).encode()).hexdigest()))


class TuningRecord(NamedTuple):
    """The text of the configuration that won."""

    folder: Any
    name: str = "gpuiso.autotune"

    def read(self) -> bytes | None:
        """None if nothing was stored."""
        path = self.folder.get_file(self.name)
        return path and Path(path).read_bytes()

    def write(self, text: bytes) -> None:
        """Replaces it in one step."""
        self.folder.put(text, self.name)


def _refuse_unless_jit(fn: Any) -> None:
    if isinstance(fn, jit.JITFunction):
        return
    if type(fn).__name__ == "InterpretedFunction":
        raise UnsupportedError("TRITON_INTERPRET is set, so there is no kernel to load; unset it")
    if isinstance(fn, jit.KernelInterface):
        raise UnsupportedError(
            f"{type(fn).__name__} is not supported as a wrapper: only triton.autotune and "
            "triton.heuristics are"
        )
    raise TypeError(f"load_triton takes a @triton.jit function, not {type(fn).__name__}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _source_class(fn: Any) -> Any:
    if not fn.is_gluon():
        return ASTSource
    from triton.experimental.gluon._runtime import GluonASTSource

    return GluonASTSource


def _ask_for_the_target(candidates: Iterable[Any], seen: set[int]) -> bool:
    """Whether any is of tl.target_info, or a function that names something that is."""
    for each in candidates:
        module = getattr(each, "__module__", None) if callable(each) else None
        if each is target_info or module == target_info.__name__:
            return True
        if isinstance(each, jit.JITCallable) and id(each) not in seen:
            seen.add(id(each))
            scope, code = each.get_capture_scope(), each.fn.__code__
            names = (*code.co_names, *code.co_freevars)
            found = [scope.get(name) for name in names]
            modules = list(filter(inspect.ismodule, found))
            found += [vars(module).get(name) for module in modules for name in names]
            if _ask_for_the_target(found, seen):
                return True
    return False


def reduce_for_pickle(function: object) -> Any:
    """Triton's functions hold a lock, so one is sent as the call that made it."""
    if isinstance(function, jit.JITFunction):
        return type(function), (
            function.fn,
            function.version,
            function.do_not_specialize,
            function.do_not_specialize_on_alignment,
            function.debug,
            function.noinline,
            function._repr,
            function.launch_metadata,
        )
    if isinstance(function, jit.ConstexprFunction):
        return type(function), (function.fn,)
    return NotImplemented
