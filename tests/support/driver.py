"""Calls the driver directly, as another library in the process would."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

GLOBAL_MODE, RELAXED_MODE = 0, 2


class RawDriver:
    def __init__(self, driver):
        self._library = ctypes.CDLL("libcuda.so.1" if driver == "cuda" else driver)
        self.call("cuInit", 0)

    def call(self, name, *args):
        assert getattr(self._library, name)(*args) == 0, name

    def _get(self, kind, name, *args):
        result = kind()
        self.call(name, byref(result), *args)
        return result.value or 0

    def current_context(self):
        return self._get(c_void_p, "cuCtxGetCurrent")

    def primary_context(self):
        return self._get(c_void_p, "cuDevicePrimaryCtxRetain", 0)

    def create_context(self):
        return self._get(c_void_p, "cuCtxCreate_v2", 0, 0)

    def destroy_context(self, context):
        self.call("cuCtxDestroy_v2", c_void_p(context))

    def set_context(self, context):
        self.call("cuCtxSetCurrent", c_void_p(context))

    def create_stream(self, blocking=False, priority=0):
        return self._get(c_void_p, "cuStreamCreateWithPriority", int(not blocking), priority)

    def destroy_stream(self, stream):
        self.call("cuStreamDestroy_v2", c_void_p(stream))

    def _of_stream(self, kind, name, stream):
        result = kind()
        self.call(name, c_void_p(stream), byref(result))
        return result.value

    def context_of(self, stream):
        return self._of_stream(c_void_p, "cuStreamGetCtx", stream)

    def priority_of(self, stream):
        return self._of_stream(c_int, "cuStreamGetPriority", stream)

    def flags_of(self, stream):
        return self._of_stream(c_int, "cuStreamGetFlags", stream)

    def is_busy(self, stream):
        return self._library.cuStreamQuery(c_void_p(stream)) != 0

    def order(self, stream, after):
        event = c_void_p(self._get(c_void_p, "cuEventCreate", 0))
        self.call("cuEventRecord", event, c_void_p(after))
        self.call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        self.call("cuEventDestroy_v2", event)

    def exchange_capture_mode(self, mode):
        cell = c_int(mode)
        self.call("cuThreadExchangeStreamCaptureMode", byref(cell))
        return cell.value

    @contextlib.contextmanager
    def capturing(self, stream):
        """Another thread captures in global mode, as torch.cuda.graph does. It must succeed."""
        graph = c_void_p()
        with ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: self.set_context(self.primary_context())).result()
            begin = "cuStreamBeginCapture_v2", c_void_p(stream), GLOBAL_MODE
            thread.submit(self.call, *begin).result()
            try:
                yield
            finally:
                end = "cuStreamEndCapture", c_void_p(stream), byref(graph)
                thread.submit(self.call, *end).result()
                thread.submit(self.call, "cuGraphDestroy", graph).result()

    def alloc(self, nbytes):
        return self._get(c_uint64, "cuMemAlloc_v2", c_size_t(nbytes))

    def free(self, address):
        self.call("cuMemFree_v2", c_uint64(address))

    def fill(self, address, byte, nbytes, stream=0):
        self.call("cuMemsetD8Async", c_uint64(address), byte, c_size_t(nbytes), c_void_p(stream))

    def read(self, address, nbytes):
        data = ctypes.create_string_buffer(nbytes)
        self.call("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(nbytes))
        return data.raw
