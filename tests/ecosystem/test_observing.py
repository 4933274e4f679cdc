"""Stats, metrics, reprs and docstrings."""

import dataclasses
import inspect

import pytest

import gpuiso
import gpuiso.testing
from gpuiso import InvalidHandleError


def test_the_runtimes_counters_include_closed_tenants(runtime, tenant, other, increment, counter):
    increment(counter)
    with pytest.raises(InvalidHandleError):
        tenant.buffer(0)
    assert dataclasses.astuple(tenant.stats())[:7] == (256, 2 << 20, 256, 1, 1, 1, 1)
    _theirs = other.alloc(512)
    tenant.close()
    assert dataclasses.astuple(runtime.stats()) == (512, 2 << 20, 768, 1, 0, 1, 1, 0, 0, 0, None, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        runtime.stats().launches = 0


def test_metrics_survive_any_name(runtime, tenant, increment, counter):
    import prometheus_client as client
    from prometheus_client.parser import text_string_to_metric_families

    from gpuiso.prometheus import RuntimeCollector

    names = ['quote"', "back\\slash", "new\nline", "{大小}", "\0", "\\ud800"]
    for name in names:
        runtime.create_tenant(name, isolation="shared")
    surrogate = runtime.create_tenant("\ud800")
    registry = client.CollectorRegistry()
    registry.register(RuntimeCollector(runtime))
    increment(counter)
    labels = {"tenant": "alice", "isolation": "stream_isolated"}
    assert registry.get_sample_value("gpuiso_launches_total", labels) == 1
    assert registry.get_sample_value("gpuiso_bytes_in_use", labels) == 256
    assert (
        registry.get_sample_value("gpuiso_module_bytes", labels) == tenant.stats().module_bytes > 0
    )
    assert registry.get_sample_value("gpuiso_pinned_bytes", labels) == 0
    tenant.close()
    families = list(text_string_to_metric_families(client.generate_latest(registry).decode()))
    assert len(families) == 11
    scraped = [sample.labels["tenant"] for sample in families[0].samples]
    assert scraped == [*names, f"\\ud800 (id {surrogate.id})"]


def test_only_weighted_tenants_have_a_counter_of_gpu_seconds(runtime, tenant):
    import prometheus_client as client

    from gpuiso.prometheus import RuntimeCollector

    weighted = runtime.create_tenant("bob", weight=1)
    weighted.zeros(1 << 20, "u1"), weighted.synchronize()
    registry = client.CollectorRegistry()
    registry.register(RuntimeCollector(runtime))
    (family,) = [each for each in registry.collect() if each.name == "gpuiso_gpu_seconds"]
    (sample,) = family.samples
    assert (sample.name, sample.labels["tenant"]) == ("gpuiso_gpu_seconds_total", "bob")
    assert sample.value == weighted.stats().gpu_seconds > 0


@pytest.mark.emulator(devices=2)
def test_one_collector_serves_a_runtime_on_each_device(driver, runtime, tenant):
    import prometheus_client as client

    from gpuiso.prometheus import RuntimeCollector

    with gpuiso.Runtime(1, driver=driver) as second:
        _buffer = second.create_tenant("alice").alloc(256)
        registry = client.CollectorRegistry(auto_describe=True)
        registry.register(RuntimeCollector(runtime, second))
        labels = {"tenant": "alice", "isolation": "stream_isolated"}
        for device, count in (("0", 0), ("1", 1)):
            assert registry.get_sample_value("gpuiso_buffers", labels | {"device": device}) == count
        with pytest.raises(ValueError, match="by device"):
            RuntimeCollector(second, second)


def test_a_tenants_objects_say_whose_they_are_even_after_closing(tenant, increment, vec_add):
    x = tenant.zeros((2, 3), "f4")
    objects = [
        *(tenant, x, x[1:], tenant.stream, tenant.create_event(), tenant.capture()),
        *(vec_add, vec_add.module, increment, increment.bind(x)),
        gpuiso.SingleStreamAllocator(tenant.stream),
        gpuiso.PooledAllocator(tenant, 1),
        gpuiso.PerActorAllocator(tenant),
        gpuiso.CudaStreamManager(tenant),
        gpuiso.CudaOperation.fill_bytes(x, 0),
    ]
    assert "float32[2, 3], 24 bytes" in repr(x)
    assert all("'alice'" in repr(each) for each in objects)
    tenant.close()
    assert all("'alice'" in repr(each) for each in objects)


@pytest.mark.parametrize(
    "public",
    [getattr(module, name) for module in (gpuiso, gpuiso.testing) for name in module.__all__],
    ids=lambda public: public.__name__,
)
@pytest.mark.no_gpu
def test_every_public_name_has_a_docstring_and_every_class_a_repr(public):
    assert public.__doc__
    if inspect.isclass(public):
        assert public.__repr__ is not object.__repr__ or inspect.isabstract(public)
        ours = [base for base in public.__mro__ if base.__module__.startswith("gpuiso")]
        members = {
            name: getattr(base, name) for base in ours for name in vars(base) if name[0] != "_"
        }
        described = inspect.isroutine, inspect.isgetsetdescriptor, lambda x: type(x) is property
        for name, member in members.items():
            assert not any(test(member) for test in described) or member.__doc__, name
