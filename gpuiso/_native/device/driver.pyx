"""Opens a driver library, describes its devices, and turns its statuses into exceptions."""

cimport cython
from libc.stdint cimport uint64_t, uintptr_t
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

from ..host.core cimport gi_load, gi_replace, gi_store
from ..host.interpreter cimport gi_forbid_new
from . cimport cuda
from .cuda cimport CUDA_SUCCESS, gi_get_proc_address, gi_symbol, gi_symbols

import os

from gpuiso.errors import DeviceFaultError, DriverError, DriverNotFoundError, UnsupportedError

cdef int OLDEST_DRIVER = 12000
cdef uint64_t FORKED = 1 << 20

# After any of these the driver fails every later call in the process.
cdef frozenset STICKY = frozenset([
    cuda.CUDA_ERROR_ECC_UNCORRECTABLE,
    cuda.CUDA_ERROR_NVLINK_UNCORRECTABLE,
    cuda.CUDA_ERROR_CONTAINED,
    cuda.CUDA_ERROR_ILLEGAL_ADDRESS,
    cuda.CUDA_ERROR_LAUNCH_TIMEOUT,
    cuda.CUDA_ERROR_ASSERT,
    cuda.CUDA_ERROR_HARDWARE_STACK_ERROR,
    cuda.CUDA_ERROR_ILLEGAL_INSTRUCTION,
    cuda.CUDA_ERROR_MISALIGNED_ADDRESS,
    cuda.CUDA_ERROR_INVALID_ADDRESS_SPACE,
    cuda.CUDA_ERROR_INVALID_PC,
    cuda.CUDA_ERROR_LAUNCH_FAILED,
    cuda.CUDA_ERROR_TENSOR_MEMORY_LEAK,
    cuda.CUDA_ERROR_MPS_CLIENT_TERMINATED,
    cuda.CUDA_ERROR_EXTERNAL_DEVICE,
])

cdef dict ADVICE = {
    cuda.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: "Use a smaller block, or fewer registers.",
    cuda.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        "The driver library and the kernel module differ in version; reboot after an upgrade.",
}

cdef str WITHOUT_A_GPU = 'To run without a GPU, pass driver="emulator".'

# By dlopen's handle, so that two names for one library share its fault. Never unloaded.
cdef dict drivers = {}


def open_driver(str path not None):
    """Returns the initialised driver in the library at `path`, or None if no such file exists."""
    cdef bytes name = os.fsencode(path)
    cdef const char* c_name = name
    cdef void* library
    cdef Driver driver
    with nogil:
        library = dlopen(c_name, RTLD_NOW | RTLD_LOCAL)
    if library == NULL:
        reason = os.fsdecode(dlerror())
        # The loader names the file that it missed, which may be one that the driver depends on.
        if reason.startswith(f"{path}: cannot open shared object") and not os.path.exists(path):
            return None
        raise DriverNotFoundError(f"cannot load the driver library {path}: {reason}")
    driver = drivers.get(<uintptr_t>library)
    if driver is None:
        driver = Driver.__new__(Driver)
        driver.path = path
        driver.bind(library)
        driver = drivers.setdefault(<uintptr_t>library, driver)
    driver.check_usable()
    return driver


def _disown_after_fork():
    for driver in drivers.values():
        gi_store(&(<Driver>driver).failure, FORKED)


os.register_at_fork(after_in_child=_disown_after_fork)


@cython.final
cdef class Driver:
    """A loaded driver library."""

    def __cinit__(self):
        self.devices = {}

    cdef int bind(self, void* library) except -1:
        cdef gi_get_proc_address look_up = <gi_get_proc_address>dlsym(
            library, "cuGetProcAddress_v2")
        cdef const gi_symbol* symbol = gi_symbols()
        cdef void** field
        cdef CUresult status
        if look_up == NULL:
            raise DriverNotFoundError(
                f"{self.path} is not a CUDA driver of version 12.0 or later: it has no "
                f"cuGetProcAddress_v2. Install a newer NVIDIA driver. {WITHOUT_A_GPU}")
        while symbol.name != NULL:
            field = <void**>(<char*>&self.api + symbol.offset)
            status = look_up(
                symbol.name, field, symbol.version, cuda.CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL)
            if status != CUDA_SUCCESS:
                field[0] = NULL
            if field[0] == NULL and symbol.version <= OLDEST_DRIVER:
                refuse_if_no_gpu(self.path, status)
                raise DriverNotFoundError(
                    f"{self.path} lacks {symbol.name.decode()}, which every CUDA driver from "
                    f"12.0 has (status {status}). Reinstall the NVIDIA driver.")
            symbol += 1
        with nogil:
            status = self.api.cuInit(0)
        refuse_if_no_gpu(self.path, status)
        self.check(status, "cuInit")
        self.check(self.api.cuDriverGetVersion(&self.version), "cuDriverGetVersion")
        self.emulated = dlsym(library, "gpuisoEmulatorVersion") != NULL
        return 0

    cdef str name_of(self, CUresult status):
        cdef const char* name = NULL
        if self.api.cuGetErrorName(status, &name) != CUDA_SUCCESS or name == NULL:
            return f"CUDA_ERROR_{status}"
        return name.decode()

    cpdef str describe(self, CUresult status):
        """The status's name and number, and all that the driver says of it."""
        cdef const char* text = NULL
        described = f"{self.name_of(status)} ({status})"
        if self.api.cuGetErrorString(status, &text) != CUDA_SUCCESS or text == NULL:
            return described
        return f"{described}: {text.decode(errors='replace')}"

    cdef bint faulted(self) noexcept:
        return 0 < gi_load(&self.failure) < FORKED

    cdef bint latch(self, CUresult status) noexcept:
        """Remembers `status` if it is the first sticky one. True once the driver is unusable."""
        cdef uint64_t failure = gi_load(&self.failure)
        if failure == 0 and status in STICKY:
            gi_replace(&self.failure, &failure, status)
        return gi_load(&self.failure) != 0

    cdef object error(self, CUresult status, str what):
        if self.latch(status):
            status = <CUresult>gi_load(&self.failure)
            if <uint64_t>status == FORKED:
                return UnsupportedError(
                    "CUDA cannot be used in a process that was forked after the driver was "
                    "opened. Use multiprocessing's 'spawn' start method, or a Sandbox.")
            return DeviceFaultError(
                f"the device faulted with {self.describe(status)}. That ends CUDA for this whole "
                "process, and the driver does not say which tenant caused it. Close the runtime "
                "and restart the process; run kernels that may fault in a Sandbox.",
                status, self.name_of(status))
        message = f"{what} failed with {self.describe(status)}. {ADVICE.get(status, '')}"
        return DriverError(message.rstrip(), status, self.name_of(status))

    cdef int check(self, CUresult status, str what) except -1:
        if status != CUDA_SUCCESS:
            raise self.error(status, what)
        return 0

    cpdef int check_usable(self) except -1:
        """Raises after a device fault, and in a forked child."""
        if gi_load(&self.failure):
            raise self.error(CUDA_SUCCESS, "")
        return 0

    @property
    def forked(self):
        """Whether this process is a fork of the one that opened the driver."""
        return gi_load(&self.failure) == FORKED

    def device_count(self):
        cdef int count = 0
        cdef CUresult status
        with nogil:
            status = self.api.cuDeviceGetCount(&count)
        self.check(status, "cuDeviceGetCount")
        return count

    def device(self, ordinal):
        """Returns the process's one Device for `ordinal`."""
        if ordinal not in self.devices:
            count = self.device_count()
            if ordinal >= count:
                raise DriverNotFoundError(
                    f"there is no device {ordinal}: the driver sees {count}. "
                    "Check CUDA_VISIBLE_DEVICES.")
            self.devices.setdefault(ordinal, Device(self, ordinal))
        return self.devices[ordinal]


cdef int refuse_if_no_gpu(str path, CUresult status) except -1:
    if status == cuda.CUDA_ERROR_STUB_LIBRARY:
        raise DriverNotFoundError(
            f"{path} is the CUDA toolkit's stub library, which serves only for linking. Take its "
            f"stubs directory off LD_LIBRARY_PATH, and install the NVIDIA driver. {WITHOUT_A_GPU}")
    if status == cuda.CUDA_ERROR_NO_DEVICE:
        raise DriverNotFoundError(
            f"the driver {path} found no device. Check nvidia-smi, CUDA_VISIBLE_DEVICES and, in "
            f"a container, that the GPU is passed in. {WITHOUT_A_GPU}")
    return 0


@cython.final
cdef class Device:
    """A device's limits, and its primary context."""

    def __cinit__(self, Driver driver not None, int ordinal):
        cdef char name[256]
        cdef int mps = 0
        cdef CUresult status
        self.driver = driver
        self.ordinal = ordinal
        with nogil:
            status = driver.api.cuDeviceGet(&self.handle, ordinal)
        driver.check(status, "cuDeviceGet")
        with nogil:
            status = driver.api.cuDeviceGetName(name, sizeof(name), self.handle)
        driver.check(status, "cuDeviceGetName")
        self.name = name.decode(errors="replace")
        with nogil:
            status = driver.api.cuDeviceTotalMem(&self.total_memory, self.handle)
        driver.check(status, "cuDeviceTotalMem")
        self.sm_count = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.l2_cache_bytes = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
        self.compute_capability = (
            self.attribute(cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self.attribute(cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))
        self.max_threads = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self.max_block[0] = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)
        self.max_block[1] = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)
        self.max_block[2] = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)
        self.max_grid[0] = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)
        self.max_grid[1] = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)
        self.max_grid[2] = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)
        self.max_shared_bytes = max(
            self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
            self.attribute(cuda.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))
        self.cooperative_launch = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)
        self.cluster_launch = self.attribute(cuda.CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)
        large_params = driver.version >= 12010 and self.compute_capability >= (7, 0)
        self.max_param_bytes = 32764 if large_params else 4096

        with nogil:
            status = driver.api.cuDeviceGetAttribute(
                &mps, cuda.CU_DEVICE_ATTRIBUTE_MPS_ENABLED, self.handle)
        # Early 12.x drivers do not know this attribute.
        if status != cuda.CUDA_ERROR_INVALID_VALUE or driver.version >= 12030:
            driver.check(status, "cuDeviceGetAttribute")
            self.mps = mps != 0

    cdef int attribute(self, int attribute) except? -1:
        cdef int value = 0
        cdef CUresult status
        with nogil:
            status = self.driver.api.cuDeviceGetAttribute(&value, attribute, self.handle)
        self.driver.check(status, "cuDeviceGetAttribute")
        return value

    cdef CUcontext primary_context(self) except NULL:
        # Never released: the last release would reset it under other libraries.
        cdef CUcontext context = NULL
        cdef CUresult status
        if self.primary == NULL:
            with nogil:
                status = self.driver.api.cuDevicePrimaryCtxRetain(&context, self.handle)
            self.driver.check(status, "cuDevicePrimaryCtxRetain")
            self.primary = context
        return self.primary

    def green_contexts_missing(self):
        """Says why the driver cannot give SM shares through green contexts, or returns None."""
        if self.driver.api.cuGreenCtxStreamCreate == NULL:
            major, minor = divmod(self.driver.version // 10, 100)
            return f"green contexts need a driver for CUDA 12.5 or later; this is {major}.{minor}"
        return None

    def affinity_missing(self):
        """Says why the driver cannot give SM shares through MPS, or returns None."""
        cdef int supported = 0
        cdef CUresult status
        if not self.mps:
            return "execution affinity needs MPS, and this process is not an MPS client"
        with nogil:
            status = self.driver.api.cuDeviceGetExecAffinitySupport(
                &supported, cuda.CU_EXEC_AFFINITY_TYPE_SM_COUNT, self.handle)
        self.driver.check(status, "cuDeviceGetExecAffinitySupport")
        return None if supported else "execution affinity needs a Volta or later GPU under MPS"


gi_forbid_new(Driver, "drivers come from open_driver()")
