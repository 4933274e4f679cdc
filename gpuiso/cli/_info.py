"""`gpuiso info`: the driver, its devices, and which features they allow."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import sys
from typing import Any

import gpuiso
from gpuiso._base.options import reason_of
from gpuiso._base.sizes import format_size
from gpuiso._images.nvcc import find_nvcc
from gpuiso._images.nvrtc import nvrtc_version
from gpuiso._images.targets import release_of
from gpuiso._internal import find_driver

# Each feature is tried, by making a tenant that asks for it.
_TRIALS: dict[str, dict[str, Any]] = {
    "context_isolation": {"isolation": "context_isolated"},
    "stream_priorities": {"priority": gpuiso.Priority.HIGH},
    "green_contexts": {"sm_count": 1},
    "execution_affinity": {"isolation": "context_isolated", "sm_count": 1},
}


def run(driver: str | None, *, as_json: bool) -> int:
    report: dict[str, Any] = {
        "version": gpuiso.__version__,
        "driver": None,
        "devices": [],
        "features": _extras(),
        "error": None,
    }
    try:
        opened = find_driver(driver)
        report["driver"] = {
            "path": opened.path,
            "version": opened.version,
            "emulated": opened.emulated,
        }
        for ordinal in range(opened.device_count()):
            report["devices"].append(_describe_device(ordinal, opened.path))
    except gpuiso.GpuIsoError as error:
        report["error"] = str(error)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_report(report)
    return 1 if report["error"] else 0


def _feature(reason: str | None) -> dict[str, Any]:
    return {"available": reason is None, "reason": reason}


def _extras() -> dict[str, Any]:
    metrics = importlib.util.find_spec("prometheus_client")
    return {
        "compile": _feature(None if nvrtc_version() else "no NVRTC; install gpuiso[nvrtc]"),
        "nvcc": _feature(None if find_nvcc() else "no nvcc; install gpuiso[nvcc]"),
        "prometheus": _feature(None if metrics else "no client; install gpuiso[prometheus]"),
    }


def _describe_device(ordinal: int, driver: str) -> dict[str, Any]:
    features = {}
    with gpuiso.Runtime(ordinal, driver=driver) as runtime:
        runtime.create_tenant("probe").close()  # If this fails, the device is broken.
        for feature, options in _TRIALS.items():
            try:
                runtime.create_tenant("probe", **options).close()
                features[feature] = _feature(None)
            except (gpuiso.UnsupportedError, gpuiso.DriverError) as error:
                features[feature] = _feature(reason_of(error))
        return {"ordinal": ordinal, **dataclasses.asdict(runtime.info), "features": features}


def _print_report(report: dict[str, Any]) -> None:
    print(f"gpuiso {report['version']}")
    _print_features(report["features"])
    if driver := report["driver"]:
        major, minor = release_of(driver["version"])
        kind = "the emulator, which runs kernels on the CPU" if driver["emulated"] else "NVIDIA's"
        print(f"Driver: {kind}; CUDA {major}.{minor}; {driver['path']}")
    for device in report["devices"]:
        major, minor = device["compute_capability"]
        print(
            f"Device {device['ordinal']}: {device['name']}; compute capability {major}.{minor}; "
            f"{device['sm_count']} SMs; {format_size(device['total_memory'])}"
        )
        print(f"  {'MPS client':<20}{'yes' if device['mps'] else 'no'}")
        _print_features(device["features"])
    if report["error"]:
        print(f"gpuiso info: {report['error']}", file=sys.stderr)


def _print_features(features: dict[str, Any]) -> None:
    for name, feature in features.items():
        verdict = "yes" if feature["available"] else f"no: {feature['reason']}"
        print(f"  {name.replace('_', ' '):<20}{verdict}")
