"""A runtime's counters as Prometheus metrics. It needs the `prometheus` extra."""

from __future__ import annotations

from collections.abc import Iterator

from gpuiso._base.options import check_type
from gpuiso.runtime import Runtime
from gpuiso.tenant import Tenant

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ImportError(
        "gpuiso.prometheus needs prometheus-client; install gpuiso with its extra, "
        "gpuiso[prometheus]"
    ) from error

__all__ = ["RuntimeCollector"]

_LABELS = ("tenant", "isolation")
_GAUGES = {
    "bytes_in_use": "Device memory charged to the tenant's buffers.",
    "bytes_reserved": "Device memory that the tenant holds from the driver, cache included.",
    "peak_bytes": "The most device memory that the tenant has had in use.",
    "module_bytes": "Device memory charged to the code and variables of the tenant's modules.",
    "pinned_bytes": "Host memory in the tenant's pinned arrays.",
    "buffers": "The tenant's live buffers.",
    "kernels": "The tenant's registered kernels.",
}
_COUNTERS = {
    "launches": "Kernels that the tenant has launched.",
    "rejections": "The tenant's calls that were refused for ownership, liveness or quota.",
    "kernel_faults": "Faults of the tenant's kernels that the fence has caught.",
    "gpu_seconds": "Time for which a weighted tenant's turns have had the device.",
}


class RuntimeCollector(Collector):
    """Reports each open tenant's stats() when scraped. Pass it to a registry's register().

    A registry takes one collector, so give that all your runtimes, one for each device.
    """

    def __init__(self, runtime: Runtime, *more: Runtime) -> None:
        self._runtimes = [check_type(each, Runtime, "runtime") for each in (runtime, *more)]
        if len({each.device for each in self._runtimes}) <= len(more):
            raise ValueError(
                "a collector tells its runtimes apart by device, so each needs its own"
            )
        self._label_names = (*_LABELS, "device") if more else _LABELS

    def collect(self) -> Iterator[Metric]:
        """Yields a gpuiso_* family for each counter, labelled by tenant and isolation.

        With several runtimes it is labelled by device too.
        """
        tenants = [
            ((*_labels(tenant), str(runtime.device))[: len(self._label_names)], tenant.stats())
            for runtime in self._runtimes
            for tenant in runtime.tenants()
        ]
        for kind, fields in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for field, meaning in fields.items():
                family = kind(f"gpuiso_{field}", meaning, labels=self._label_names)
                for labels, stats in tenants:
                    if (value := getattr(stats, field)) is not None:
                        family.add_metric(labels, value)
                yield family

    def __repr__(self) -> str:
        return f"<RuntimeCollector of {', '.join(map(repr, self._runtimes))}>"


def _labels(tenant: Tenant) -> tuple[str, str]:
    # A lone surrogate has no UTF-8 form. The id keeps its escape apart from other names.
    name = tenant.name.encode(errors="backslashreplace").decode()
    return name if name == tenant.name else f"{name} (id {tenant.id})", str(tenant.isolation)
