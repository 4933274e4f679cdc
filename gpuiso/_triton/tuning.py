"""Picks the fastest of an autotuned kernel's configurations, by timing each on the tenant's GPU."""

from __future__ import annotations

import contextlib
import functools
import statistics
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuiso._base.dtypes import name_of
from gpuiso._native.buffers.buffer import Allocator, Buffer
from gpuiso._native.buffers.loans import extent_of, is_array, loan_for
from gpuiso._native.tenant.stream import captured_elsewhere, home_stream
from gpuiso._triton import internals
from gpuiso._triton.internals import Arguments, Autotune, Config, leaves
from gpuiso._triton.variants import Variants
from gpuiso.errors import ClosedError, GpuIsoError, UnsupportedError

if TYPE_CHECKING:
    from gpuiso._native.launch.dispatch import TritonKernel
    from gpuiso._native.tenant.state import TenantState
    from gpuiso._native.tenant.stream import Event, Stream

_SECONDS_FOR_A_CONFIG = 0.1
_MOST_RUNS = 100


def follow_own_stream(tenant: TenantState, stream: Stream) -> None:
    """After a hook, which cannot know the launch's stream, and so fills on the tenant's own."""
    if stream is not (own := home_stream(tenant)) and not tenant.capturing:
        stream.wait(own.record())


class Call(NamedTuple):
    """A launch that has yet to be given a configuration. `kernel` is what the tuner wraps."""

    kernel: TritonKernel
    grid: Any
    positional: Arguments
    keywords: Arguments
    stream: Stream
    in_graph: bool  # It is for a replay, whose earlier launches have yet to run.

    def launcher(self, config: Config, grid: Any) -> Callable[[], None]:
        """Gives a call that launches it on that grid, with no Python of ours before."""
        keywords = self.keywords | config.settings | {"stream": self.stream}
        return functools.partial(self.kernel[grid], *self.positional.values(), **keywords)

    def prepare(self, config: Config) -> bool:
        """Compiles and checks, but runs nothing. False if its grid would be empty anyway."""
        grids = []

        def empty_grid(meta: Arguments) -> int:
            grids.append(self.grid(meta) if callable(self.grid) else self.grid)
            return 0

        self.launcher(config, empty_grid)()
        return bool(np.all(grids[-1]))

    def named(self) -> Arguments:
        """Gives all its arguments."""
        return self.positional | self.keywords


class Tuner:
    """One triton.autotune wrapper, and what it has chosen for one tenant."""

    def __init__(self, wrapper: Autotune, variants: Variants) -> None:
        self._wrapper, self._tenant, self._function = wrapper, variants.tenant, variants.function
        self._chosen: dict[tuple[Any, ...], Config] = {}
        self._lock, self.configs = variants.tuning_lock, wrapper.configs
        self.key = wrapper.key if len(self.configs) > 1 else []

    def choose(self, call: Call) -> tuple[Config, bool]:
        """Tunes if the key's values or the dtypes are new. Also says whether the choice stands."""
        if len(self.configs) == 1:
            return self.configs[0], True
        key = self._key_of(call)
        if key not in self._chosen:
            # Threads that tuned together would restore each other's results.
            with contextlib.nullcontext() if self._lock.held_here() else self._lock.held():
                if key not in self._chosen:
                    return self._tune(key, call)
        return self._chosen[key], True

    def _tune(self, key: tuple[Any, ...], call: Call) -> tuple[Config, bool]:
        keywords = call.keywords | {"grid": call.grid, "warmup": False}
        configs = self._wrapper.prune(dict(call.positional), keywords)
        texts = {config.text.encode(): config for config in configs}
        record = None
        if self._wrapper.cache_results and len(texts) == len(configs):
            context = self._tenant.context
            conditions = context.device.name, context.sm_count, key, list(texts)
            record = self._function.tuning_record(*conditions)
            if (text := record.read()) in texts:
                configs = [texts[text]]
        if len(configs) == 1:
            return self._chosen.setdefault(key, configs[0]), True
        start = time.perf_counter()
        usable, has_work = _usable(configs, call)
        if not has_work:  # There is nothing to time, so a later launch must tune.
            return usable[0], False
        best = self._fastest(usable, call)
        if record is not None:
            record.write(best.text.encode())
        if internals.prints_tuning():
            seconds = time.perf_counter() - start
            print(f"gpuiso tuned {self._function.name} for {key} in {seconds:.2f} s: {best.text}")
        return self._chosen.setdefault(key, best), True

    def _key_of(self, call: Call) -> tuple[Any, ...]:
        named = call.named()
        values = leaves(tuple(named.get(name) for name in self.key))
        args = leaves(tuple(named.get(param.name) for param in self._function.parameters))
        dtypes = [loan_for(self._tenant, call.stream, arg).dtype for arg in args if is_array(arg)]
        return (*[value for value in values if not is_array(value)], *map(name_of, dtypes))

    def _fastest(self, configs: list[Config], call: Call) -> Config:
        if call.in_graph or self._tenant.capturing or captured_elsewhere(call.stream):
            action = "replaying the graph with them" if call.in_graph else "capturing"
            raise UnsupportedError(
                f"kernel {self._function.name!r} has yet to be tuned for these arguments, which "
                f"takes real launches. Launch it once before {action}."
            )
        runs = _Runs(self._tenant, self._wrapper, call)
        try:
            runs.save()
            best = min(configs, key=runs.milliseconds)
            runs.finish(best)
        except BaseException:
            with contextlib.suppress(GpuIsoError):  # The first error says more.
                runs.restore()
            raise
        finally:
            runs.free()
        return best


def _usable(configs: list[Config], call: Call) -> tuple[list[Config], bool]:
    """Gives those that compile and fit the device, and whether any has a grid to run."""
    usable: list[Config] = []
    has_work = False
    for index, config in enumerate(configs, 1):
        try:
            has_work |= call.prepare(config)
            usable.append(config)
        except GpuIsoError as error:
            if not internals.rules_out_a_config(error) or (index == len(configs) and not usable):
                raise
    return usable, has_work


class _Runs:
    """The timed launches of one tuning, each with what must be done before and after it."""

    def __init__(self, tenant: TenantState, wrapper: Autotune, call: Call) -> None:
        self._tenant, self._wrapper, self._call = tenant, wrapper, call
        self._named, self._stream = call.named(), call.stream
        self._zeroed = [(each, *self._extent(each)) for each in self._arrays(wrapper.reset_to_zero)]
        for array, _, is_dense in self._zeroed:
            if not is_dense and not hasattr(array, "__setitem__"):
                raise UnsupportedError(
                    f"reset_to_zero cannot zero a {type(array).__name__} that has gaps"
                )
        self._copies: list[Buffer] = []
        self._saved: list[tuple[Buffer, Buffer]] = []  # Those that have been filled.

    def save(self) -> None:
        """Copies each array that must be restored."""
        for array in self._arrays(self._wrapper.restore_value):
            extent, _ = self._extent(array)
            self._copies.append(copy := Allocator(self._tenant).alloc(extent.nbytes))
            copy.copy_from(extent, False, stream=self._stream)
            self._saved.append((extent, copy))

    def restore(self) -> None:
        """Puts back what save() copied."""
        for extent, copy in self._saved:
            extent.copy_from(copy, False, stream=self._stream)

    def _arrays(self, names: list[str]) -> list[Any]:
        sources = self._named, *[config.settings for config in self._wrapper.configs]
        found = leaves(tuple(source.get(name) for source in sources for name in names))
        return list({id(each): each for each in found if is_array(each)}.values())

    def _extent(self, array: Any) -> tuple[Buffer, bool]:
        return extent_of(loan_for(self._tenant, self._stream, array))

    def _zero(self) -> None:
        for array, extent, is_dense in self._zeroed:
            if is_dense:
                extent.fill_bytes(0, stream=self._stream)
            else:
                array[...] = 0

    def _call_hook(self, hook: Callable[..., object] | None, config: Config, **extra: Any) -> None:
        if hook is not None:
            hook(self._named | config.settings, **extra)
            follow_own_stream(self._tenant, self._stream)

    def _run(self, config: Config) -> tuple[Event, Event]:
        self._call_hook(config.pre_hook, config)
        self._call_hook(self._wrapper.pre_hook, config)
        self._zero()
        launch = self._call.launcher(config, self._call.grid)
        try:
            start = self._stream.record()
            launch()
            end = self._stream.record()
        except Exception as error:
            self._call_hook(self._wrapper.post_hook, config, exception=error)
            raise
        self._call_hook(self._wrapper.post_hook, config, exception=None)
        self.restore()
        return start, end

    def milliseconds(self, config: Config) -> Any:
        """The median, after a run that warms up, and tunes any tuner within."""
        if self._wrapper.do_bench:
            return self._wrapper.do_bench(lambda: self._run(config), quantiles=(0.5, 0.2, 0.8))
        self._run(config)
        self._stream.synchronize()
        began = time.perf_counter()
        first = self._run(config)
        self._stream.synchronize()
        count = min(int(_SECONDS_FOR_A_CONFIG / (time.perf_counter() - began)), _MOST_RUNS)
        # All are queued before any is waited for, so that the GPU is seldom left idle.
        runs = [self._run(config) for _ in range(count)] or [first]
        return statistics.median([start.elapsed_ms(end) for start, end in runs])

    def finish(self, best: Config) -> None:
        """Readies the arguments for the launch that was asked for."""
        self._call_hook(self._wrapper.pre_hook, best, reset_only=True)
        self._zero()

    def free(self) -> None:
        """Refunds the copies now, even if a traceback keeps this."""
        with contextlib.suppress(ClosedError):
            for copy in self._copies:
                copy.free()
