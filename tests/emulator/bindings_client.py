"""A thin layer over unmodified cuda-bindings, which turns status codes into exceptions."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cuda.bindings import driver

from gpuiso.testing import Emulator

HAZARDS = (Path(__file__).parent / "hazards.ptx").read_bytes()
ORDINARY = (Path(__file__).parents[1] / "kernels" / "ordinary.ptx").read_bytes()
NON_BLOCKING = 1
LAUNCH_ATTRIBUTES = {"cooperative": 2, "sync_policy": 3, "cluster": 4, "policy": 5, "dependent": 6}


class DriverFailure(Exception):
    pass


@contextlib.contextmanager
def fails(code):
    try:
        yield
    except DriverFailure as failure:
        assert failure.args[1] == code, f"expected {code}, got {failure.args}"
    else:
        raise AssertionError(f"expected {code}, but the call succeeded")


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def launch_config(grid=1, block=1, shared=0, stream=0, **attributes):
    """Other keywords are named in LAUNCH_ATTRIBUTES."""
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = three(grid)
    config.blockDimX, config.blockDimY, config.blockDimZ = three(block)
    config.sharedMemBytes, config.hStream = shared, stream
    config.attrs = [launch_attribute(*each) for each in attributes.items()]
    config.numAttrs = len(attributes)
    return config


def launch_attribute(name, value):
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID(LAUNCH_ATTRIBUTES[name])
    words = three(value) if name == "cluster" else (value,)
    ctypes.memmove(attribute.value.getPtr(), np.uint32(words).tobytes(), 4 * len(words))
    return attribute


def three(extent):
    return (extent, 1, 1) if isinstance(extent, int) else extent


def packed(args):
    """Give the address of a kernel's parameters, and what must live while it is in use."""
    cells = np.uint64([int(arg) for arg in args])
    pointers = np.uint64([cells.ctypes.data + 8 * i for i in range(len(args))])
    return pointers.ctypes.data if args else 0, (cells, pointers)


def call_test(test, parameters, start, ptx):
    client = Client()
    if start:
        client.start()
    if ptx:
        client.load(ptx)
    test(cuda=client, **parameters)


class Client:
    def __getattr__(self, name):
        function = getattr(driver, name)

        def checked(*args):
            # Before numpy 2.4, cuda-bindings takes an array of one item for an address.
            plain = [arg.ctypes.data if isinstance(arg, np.ndarray) else arg for arg in args]
            status, *values = function(*plain)
            if status != 0:
                raise DriverFailure(name, int(status))
            return values[0] if len(values) == 1 else tuple(values)

        return checked

    @property
    def emulator(self):
        return Emulator.shared()

    def start(self):
        self.cuInit(0)
        self.primary = self.cuDevicePrimaryCtxRetain(0)
        self.cuCtxSetCurrent(self.primary)
        self.module = self.cuModuleLoadData(HAZARDS)

    def logged(self, text):
        """Consume the log of undefined behaviour, which must be one entry that holds `text`."""
        entries = self.emulator.undefined_behaviour(clear=True)
        assert len(entries) == 1 and text in entries[0], entries

    def attribute(self, name):
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return self.cuDeviceGetAttribute(attribute, 0)

    def stream(self):
        return self.cuStreamCreate(NON_BLOCKING)

    def held_stream(self, flags=NON_BLOCKING):
        stream = self.cuStreamCreate(flags)
        self.emulator.hold(stream)
        return stream

    def finish(self, stream):
        self.emulator.release(stream)
        self.cuStreamSynchronize(stream)

    def busy(self, stream):
        (status,) = driver.cuStreamQuery(stream)
        assert status in (0, 600), status
        return status == 600

    def record(self, stream, flags=0):
        event = self.cuEventCreate(flags)
        self.cuEventRecord(event, stream)
        return event

    def word(self, value=0):
        """Allocate one word of device memory, and set it."""
        address = int(self.cuMemAlloc(4))
        with self.own_stream() as stream:
            self.cuMemsetD32Async(address, value, 1, stream)
        return address

    def words(self, count):
        address = int(self.cuMemAlloc(4 * count))
        with self.own_stream() as stream:
            self.cuMemsetD32Async(address, 0, count, stream)
        return address

    def read(self, address, count=1):
        """Read words as they are now, waiting for no other stream."""
        words = np.empty(count, np.uint32)
        with self.own_stream() as stream:
            self.cuMemcpyDtoHAsync(words, address, words.nbytes, stream)
        return int(words[0]) if count == 1 else words

    @contextlib.contextmanager
    def own_stream(self):
        stream = self.stream()
        yield stream
        self.cuStreamSynchronize(stream)
        self.cuStreamDestroy(stream)

    def pinned_words(self, count):
        address = self.cuMemAllocHost(4 * count)
        return np.ctypeslib.as_array((ctypes.c_uint32 * count).from_address(address))

    def function(self, name):
        return self.cuModuleGetFunction(self.module, name.encode())

    def launch(self, function, *args, stream=0, grid=(1, 1, 1), block=(1, 1, 1), shared=0):
        if isinstance(function, str):
            function = self.function(function)
        parameters, _kept = packed(args)
        self.cuLaunchKernel(function, *grid, *block, shared, stream, parameters, 0)

    def launch_ex(self, function, *args, **config):
        if isinstance(function, str):
            function = self.function(function)
        parameters, _kept = packed(args)
        self.cuLaunchKernelEx(launch_config(**config), function, parameters, 0)

    def load(self, ptx):
        """Make this the module in which kernels are found by name."""
        self.module = self.cuModuleLoadData(ptx if isinstance(ptx, bytes) else ptx.encode())

    def empty_kernel(self, directives="", body="", target="sm_90"):
        header = f".version 9.0\n.target {target}\n.address_size 64\n"
        self.load(f"{header}.entry k() {directives} {{ {body} ret; }}")
        return self.function("k")

    def get(self, function, attribute):
        return self.cuFuncGetAttribute(driver.CUfunction_attribute(attribute), function)

    def set(self, function, attribute, value):
        self.cuFuncSetAttribute(function, driver.CUfunction_attribute(attribute), value)

    def green_stream(self, sm_count):
        whole = self.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
        parts, _, _ = self.cuDevSmResourceSplitByCount(1, whole, 0, sm_count)
        green = self.cuGreenCtxCreate(self.cuDevResourceGenerateDesc(parts, 1), 0, 1)
        return self.cuGreenCtxStreamCreate(green, NON_BLOCKING, 0)

    def capture(self, stream, enqueue):
        """Give the executable graph of what `enqueue` does, and the nodes, newest first."""
        self.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        enqueue()
        graph = self.cuStreamEndCapture(stream)
        nodes, count = self.cuGraphGetNodes(graph, 8)
        return self.cuGraphInstantiate(graph, 0), nodes[:count]

    def replay(self, executable, stream):
        self.cuGraphLaunch(executable, stream)
        self.cuStreamSynchronize(stream)

    def update(self, executable, node, name, *args, grid=1, block=1):
        params = driver.CUDA_KERNEL_NODE_PARAMS()
        params.func = self.function(name)
        params.kernelParams, _kept = packed(args)
        params.gridDimX, params.gridDimY, params.gridDimZ = three(grid)
        params.blockDimX, params.blockDimY, params.blockDimZ = three(block)
        self.cuGraphExecKernelNodeSetParams(executable, node, params)
