"""The driver as the probes call it: through ctypes, so that they need no build and no package."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path

Answers = Iterator[tuple[str, str]]
PTX = Path(__file__).with_name("probes.ptx").read_bytes()
NON_BLOCKING, NOT_READY, DISABLE_TIMING, RELAXED_CAPTURE = 1, 600, 2, 2
SM_RESOURCE, GREEN_DEFAULT_STREAM = 1, 1


class DriverFailure(Exception):
    pass


class SmResource(ctypes.Structure):
    """CUdevResource."""

    _fields_ = (("private", c_uint * 24), ("sm_count", c_uint), ("spare", c_uint * 11))


class KernelNodeParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", c_void_p),
        ("grid_and_block", c_uint * 6),
        ("shared_bytes", c_uint),
        ("params", POINTER(c_void_p)),
        ("extra_kernel_and_context", c_void_p * 3),
    )


def pack(*arguments: int) -> ctypes.Array[c_void_p]:
    """Give cuLaunchKernel's `kernelParams` for 64-bit arguments. Their values follow it."""
    count = len(arguments)
    packed = (c_void_p * (2 * count))(*[0] * count, *arguments)
    for index in range(count):
        packed[index] = ctypes.addressof(packed) + 8 * (count + index)
    return packed


class Driver:
    """Starts with the primary context current, and the probes' kernels loaded in it."""

    def __init__(self, library: str) -> None:
        self.path, self.library = library, ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        self.call("cuInit", 0)
        self.version = self.create("cuDriverGetVersion").value or 0
        self.primary = self.create("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxSetCurrent", self.primary)
        self.kernels = self.load()

    def status(self, function: str, *arguments: object) -> int:
        return int(getattr(self.library, function)(*arguments))

    def check(self, function: str, status: int) -> None:
        if status:
            name = c_char_p(b"an unknown error")
            self.status("cuGetErrorName", status, byref(name))
            raise DriverFailure(f"{function} gives {(name.value or b'').decode()} ({status})")

    def call(self, function: str, *arguments: object) -> None:
        self.check(function, self.status(function, *arguments))

    def create(self, function: str, *arguments: object) -> c_void_p:
        """Call a function whose first parameter receives a handle, an address or a number."""
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle

    def load(self) -> dict[str, c_void_p]:
        module = self.create("cuModuleLoadData", PTX)
        return {
            name: self.create("cuModuleGetFunction", module, name.encode())
            for name in ("nothing", "store", "say", "spin")
        }

    def enter_new_context(self) -> c_void_p:
        context = self.create("cuCtxCreate_v2", 0, 0)
        self.kernels = self.load()
        return context

    def stream(self) -> c_void_p:
        return self.create("cuStreamCreate", NON_BLOCKING)

    def event(self) -> c_void_p:
        return self.create("cuEventCreate", DISABLE_TIMING)

    def is_busy(self, stream: c_void_p) -> bool:
        status = self.status("cuStreamQuery", stream)
        self.check("cuStreamQuery", 0 if status == NOT_READY else status)
        return status == NOT_READY

    def words(self, count: int) -> int:
        """Allocate zeroed 64-bit words, and give their address."""
        address = self.create("cuMemAlloc_v2", c_size_t(8 * count))
        self.call("cuMemsetD8_v2", address, 0, c_size_t(8 * count))
        self.call("cuCtxSynchronize")
        return address.value or 0

    def read(self, address: int, count: int = 1) -> list[int]:
        words = (c_int64 * count)()
        self.call("cuMemcpyDtoH_v2", words, c_void_p(address), c_size_t(8 * count))
        return list(words)

    def launch(
        self, kernel: str, *arguments: int, stream: c_void_p | None = None, blocks: int = 1
    ) -> None:
        params = pack(*arguments) if arguments else None
        shape = blocks, 1, 1, 1, 1, 1
        self.call("cuLaunchKernel", self.kernels[kernel], *shape, 0, stream, params, None)

    def node_params(self, kernel: str, *arguments: int) -> KernelNodeParams:
        return KernelNodeParams(self.kernels[kernel], (1,) * 6, 0, pack(*arguments))

    def chain(self, params: KernelNodeParams, length: int) -> tuple[c_void_p, c_void_p]:
        """Give an executable graph of that many launches in a row, and its last node."""
        graph, node = self.create("cuGraphCreate", 0), c_void_p()
        for index in range(length):
            after = byref(node), c_size_t(min(index, 1))
            node = self.create("cuGraphAddKernelNode_v2", graph, *after, byref(params))
        return self.create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0)), node

    def run(self, kernel: str, *arguments: int) -> None:
        self.launch(kernel, *arguments)
        self.call("cuCtxSynchronize")
