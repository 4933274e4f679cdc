"""A Triton kernel's compiled variants, as one tenant has loaded them."""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuiso._base.dtypes import name_of
from gpuiso._images.fenced import fenced_image
from gpuiso._native.buffers.buffer import Buffer
from gpuiso._native.buffers.protocols import offers_dlpack
from gpuiso._native.host.locks import Lock
from gpuiso._native.launch.kernel import KernelHandle, load_kernel
from gpuiso._native.launch.values import Variable
from gpuiso._native.launch.variant import Registration, Variant, prepare
from gpuiso._triton import internals
from gpuiso._triton.internals import Arguments, Binary, Pointer, leaves
from gpuiso.errors import CompileError, UnsupportedError

if TYPE_CHECKING:
    from gpuiso._images.contents import Image
    from gpuiso._native.launch.launcher import Launcher
    from gpuiso._native.tenant.state import TenantState

_BUFFER_ALIGNMENT = 256
_NEWEST_WITH_MMA = 89  # Later targets get wgmma, tcgen05 and TMA.
_POINTER = "const void*"  # A variant has its dtypes already, and does not say what it writes.
_SCALARS = {
    "u1": "bool",
    "fp16": "half",
    "bf16": "nv_bfloat16",
    "fp32": "float",
    "fp64": "double",
    **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
}


class _Loaded(NamedTuple):
    registration: Registration
    launcher: Launcher  # For one program.
    scratch_bytes: int


class Variants:
    """Its kernels count against the tenant's limits until it is dropped."""

    def __init__(self, tenant: TenantState, function: internals.Function) -> None:
        self._loaded: dict[str, _Loaded] = {}
        self._interned: dict[object, Any] = {}  # Launches know these by their addresses.
        self.tenant, self.function = tenant, function
        self.tuning_lock = Lock("tuning")
        self.watched: list[list[Any]] = []

    def plain(self, value: Any, by_value: bool) -> Any:
        """Gives a Python number for any other, and one object for all constants that are equal."""
        internals.refuse_unsupported(value)
        if isinstance(value, Variable):
            raise TypeError("a Variable must be a whole argument, and come in the call itself")
        if isinstance(value, np.generic) and isinstance(item := value.item(), int | float):
            value = item
        if not by_value and isinstance(value, int | float) and not isinstance(value, bool):
            value = float(value) if isinstance(value, float) else operator.index(value)
        if value is None or type(value) in (bool, float):
            return value
        if type(value) is int and -(2**63) <= value < 2**64:
            return value
        if offers_dlpack(value):
            raise TypeError(
                f"a host {type(value).__name__} must first be copied with tenant.to_device()"
            )
        if not by_value and type(value) is int:
            raise OverflowError("Triton's integers have at most 64 bits")
        if not by_value and not internals.is_constant(value):
            raise TypeError(
                "a parameter that is not constexpr takes a Buffer, a device array, a number, None "
                f"or a tuple of those, not {type(value).__name__}"
            )
        key = type(value), repr(value), value if isinstance(value, Hashable) else None
        if key not in self._interned:
            # One that compares by what may change cannot count by its address, so a copy does.
            stays = internals.is_tritons(value) or _compares_by_identity(type(value))
            self._interned.setdefault(key, value if stays else copy.deepcopy(value))
        return self._interned[key]

    def resolve(
        self, given: dict[str | None, Any], settled: Arguments, options: Arguments
    ) -> Variant:
        """`given` has the call's own plain values, in its order, and `settled` all the others."""
        first_leaves, count = {}, 0
        for name, value in given.items():
            first_leaves[name] = count
            count += 0 if name is None else sum(1 for _ in leaves(value))
        described: list[Any] = []
        slots: list[tuple[str, int, Any]] = []  # A name, a leaf or -1, and a value.
        for param in self.function.parameters:
            leaf = first_leaves.get(param.name, -1)
            value = settled[param.name] if leaf < 0 else given[param.name]
            described.append(self._describe(param, value))
            for place, item in enumerate(leaves(value)):
                slots.append((param.name, -1 if leaf < 0 else leaf + place, item))
        specialization = self.function.specialize(described, options)
        passed = [
            (kind, *slot)
            for kind, slot in zip(specialization.types, slots, strict=True)
            if kind != "constexpr"
        ]
        with self.tenant.outside_capture():
            loaded = self._loaded.get(specialization.key) or self._load(
                specialization, [self._declare(kind, name) for kind, name, _, _ in passed]
            )
        self.check_globals()
        meta = {param.name: settled.get(param.name) for param in self.function.parameters}
        sources = [
            (leaf, value if leaf < 0 else not _is_passed_as(value, kind))
            for kind, _, leaf, value in passed
        ]
        names = tuple(name if name in meta else None for name in given)
        return Variant(meta, names, loaded.launcher, sources, loaded.scratch_bytes)

    def keep_classes(self, value: Any) -> None:
        """Keeps the classes of named tuples, which launches know by their addresses."""
        if isinstance(value, tuple):
            self._interned[type(value)] = type(value)
            for item in value:
                self.keep_classes(item)

    def _describe(self, param: internals.Parameter, value: Any) -> Any:
        subject = f"argument {param.name!r} of kernel {self.function.name!r}"
        if isinstance(value, tuple):
            return internals.like(value, [self._describe(param, item) for item in value])
        if param.is_constexpr and not isinstance(value, Hashable):
            raise TypeError(f"{subject} is constexpr, so it cannot be a {type(value).__name__}")
        if not isinstance(value, Buffer):
            try:
                return self.plain(value, param.is_constexpr)
            except (TypeError, OverflowError) as error:
                raise type(error)(f"{error}, as {subject}") from None
        if param.is_constexpr:
            raise TypeError(f"{subject} is constexpr, so it cannot be an array")
        if not internals.has_type(dtype := name_of(value.dtype)):
            raise TypeError(f"{subject} holds {dtype}, which Triton has no type for; pass a view")
        return Pointer(dtype, value.ptr)

    def _declare(self, kind: str, name: str) -> tuple[str, str]:
        if not kind.startswith("*") and kind not in _SCALARS:
            raise UnsupportedError(
                f"kernel {self.function.name!r} takes {name!r} as a {kind}, which is not supported"
            )
        return _SCALARS.get(kind, _POINTER), name

    def _load(
        self, specialization: internals.Specialization, declared: list[tuple[str, str]]
    ) -> _Loaded:
        self.tenant.kernels.check_room()
        binary = self._compile(specialization)
        if binary.scratch_bytes and binary.scratch_alignment > _BUFFER_ALIGNMENT:
            raise UnsupportedError(
                f"kernel {self.function.name!r} needs scratch memory aligned to "
                f"{binary.scratch_alignment} bytes, and buffers have {_BUFFER_ALIGNMENT}"
            )
        declared += [(_POINTER, "global_scratch"), (_POINTER, "profile_scratch")]
        signature = [kind for kind, _ in declared]
        kernel = load_kernel(self.tenant, binary.images, binary.entry, signature)
        launcher = _launcher(kernel, binary)
        names = [name for _, name in declared]
        positions = {param.name: i for i, param in enumerate(self.function.parameters)}
        prepare(launcher, names, list(map(positions.get, names)))
        loaded = _Loaded(Registration(self.tenant.kernels, kernel), launcher, binary.scratch_bytes)
        return self._loaded.setdefault(specialization.key, loaded)

    def _compile(self, specialization: internals.Specialization) -> Binary:
        """What the fence refuses for a new GPU, it may take as an older one's code."""
        binary = self.function.compile(specialization)
        if not self.tenant.options.fenced:
            return binary
        image = self._fenced(binary)
        is_refused = image.fence and image.fence.kernels[binary.entry].refusal
        if is_refused and self.function.architecture > _NEWEST_WITH_MMA:
            with contextlib.suppress(CompileError):  # The refusal says more.
                binary = self.function.compile(specialization, _NEWEST_WITH_MMA)
                image = self._fenced(binary)
        return binary._replace(images=[image])

    def _fenced(self, binary: Binary) -> Image:
        who, capability = self.tenant.context.who, self.tenant.context.device.compute_capability
        return fenced_image(binary.images, who, capability, binary.shared_bytes)

    def check_globals(self) -> None:
        """Raises, as Triton does, if a global is no longer what was compiled in."""
        watched = []
        for scope, name, value in self.function.used_globals():
            now = scope.get(name)
            if now != value:
                raise RuntimeError(
                    f"global variable {name} has changed since kernel {self.function.name!r} was "
                    f"compiled, from {value} to {now}"
                )
            watched.append([scope, name, now])
        self.watched[:] = watched


def _compares_by_identity(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__


def _launcher(kernel: KernelHandle, binary: Binary) -> Launcher:
    return kernel.configure(
        binary.cluster_blocks,
        binary.threads,
        shared_bytes=binary.shared_bytes,
        cluster=binary.cluster_blocks if binary.cluster_blocks > 1 else None,
        cooperative=binary.cooperative,
        dependent=binary.dependent,
    )


def _is_passed_as(value: object, kind: str) -> bool:
    """Whether every argument with this one's key is a `kind` as the launch reads it."""
    if type(value) is int:
        natural = "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
        return kind == natural or (kind, natural) == ("i64", "i32")
    if isinstance(value, Buffer):
        return kind.startswith("*")
    return (type(value), kind) in ((float, "fp32"), (bool, "u1"))
