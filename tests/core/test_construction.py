"""No way of making an object, or of misusing one's protocol, crashes the interpreter."""

import pickle
from pathlib import Path

import pytest
from support.injection import Injection, at_each_point, can_run_in_compiled_code
from support.scripts import run_quietly

import gpuiso


@pytest.mark.no_gpu
def test_an_object_made_by_new_alone_is_refused_or_harmless():
    script = """
        import contextlib, importlib, pkgutil
        import gpuiso, gpuiso._native

        modules = pkgutil.walk_packages(gpuiso._native.__path__, "gpuiso._native.")
        found = [getattr(gpuiso, name) for name in gpuiso.__all__]
        for module in modules:
            found += vars(importlib.import_module(module.name)).values()
        classes = {c for c in found if isinstance(c, type) and c.__module__.startswith("gpuiso")}
        for cls in classes:
            for make in (cls.__new__, object.__new__, cls.__base__.__new__):
                with contextlib.suppress(Exception):
                    empty = make(cls)
                    for name in dir(empty):
                        for args in [(), (1,), (None, None, None)]:
                            with contextlib.suppress(Exception):
                                getattr(empty, name)(*args)
        print(len(classes) > 60)
    """
    assert run_quietly(script) == "True\n"


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    "name",
    ["BoundLaunch", "Buffer", "Event", "Graph", "KernelHandle", "Launcher", "Module", "Stream"],
)
def test_the_refusal_says_where_such_objects_come_from(name):
    cls = getattr(gpuiso, name)
    for make in (cls, lambda: cls.__new__(cls)):
        with pytest.raises(TypeError, match="come from"):
            make()


def test_a_capture_cannot_be_left_without_being_entered_or_twice(tenant, increment, counter):
    graph = tenant.capture()
    with pytest.raises(ValueError, match="not being captured"):
        graph.__exit__(None, None, None)
    with graph:
        increment(counter)
    with pytest.raises(ValueError, match="not being captured"):
        graph.__exit__(None, None, None)
    graph.launch()
    assert counter.to_numpy() == 1


def test_a_finalizer_may_leave_a_capture_in_the_middle_of_a_call(emulator, tenant, counter):
    def case(due):
        graph = tenant.capture().__enter__()
        injection = Injection("finalizer", due, lambda: graph.__exit__(None, None, None))
        assert injection.run(lambda: counter.fill_bytes(1)) is None
        assert isinstance(injection.error, (gpuiso.UnsupportedError, type(None)))
        if not injection.fired:
            graph.__exit__(None, None, None)
        counter.fill_bytes(0)
        assert counter.to_numpy() == 0
        return injection

    assert at_each_point("finalizer", case) or not can_run_in_compiled_code("finalizer")


@pytest.mark.no_gpu
def test_records_that_version_0_1_0_pickled_still_load():
    timing = gpuiso.Timing(1, 2, 3)
    assert pickle.loads(Path(__file__).with_name("records_0.1.0.pickle").read_bytes()) == [
        gpuiso.Priority.HIGH,
        gpuiso.IsolationKind.SHARED,
        gpuiso.InstanceId(3),
        gpuiso.Param("x", "int", 4, 0),
        gpuiso.DeviceMemEntry(3, 8),
        gpuiso.TenantStats(1, 2, 3, 4, 5, 6, 7),
        gpuiso.Measurement(timing, timing, timing, 1, False, "d", True),
        gpuiso.ActorHints(),
        gpuiso.CudaStreamConfig(),
    ]
