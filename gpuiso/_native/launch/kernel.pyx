"""Modules and kernel handles, and the table that holds a tenant's registered kernels."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint64_t

from ..host cimport core
from ..device cimport cuda
from . cimport launcher
from ..device.context cimport TenantContext
from ..device.cuda cimport CUDA_SUCCESS, CUdeviceptr, CUfunction, CUjit_option, CUmodule, CUresult
from .function cimport Function, load_function
from ..memory.heap cimport Heap
from ..host.interpreter cimport PyMethodDef, gi_add_fastcall_method
from ..buffers.buffer cimport borrow
from ..streams.timeline cimport MODULE, Lease

from threading import RLock

from gpuiso._base.params import Entry, param_bytes, parse_signature
from gpuiso.errors import CompileError, InvalidHandleError, QuotaExceededError

cdef enum:
    LOG_BYTES = 16384
    MOST_ENTRIES_SHOWN = 40

cdef dict LOAD_FAILURES = {
    cuda.CUDA_ERROR_INVALID_PTX: "the PTX does not compile",
    cuda.CUDA_ERROR_INVALID_IMAGE: "the image is not valid",
    cuda.CUDA_ERROR_INVALID_SOURCE: "the image is not valid",
    cuda.CUDA_ERROR_NO_BINARY_FOR_GPU:
        "the image has no code for this device; compile it for this GPU, or to PTX",
    cuda.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        "the PTX is newer than the driver; update the driver, or use an older compiler",
    cuda.CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
        "the driver's PTX compiler, libnvidia-ptxjitcompiler, is not installed",
}
cdef tuple WORTH_ANOTHER_IMAGE = (
    cuda.CUDA_ERROR_NO_BINARY_FOR_GPU, cuda.CUDA_ERROR_UNSUPPORTED_PTX_VERSION)


cdef bytes c_name(name, str what):
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}")
    if "\0" in name:
        raise ValueError(f"{what} {name!r} holds a NUL")
    return name.encode()


cdef object unknown_entry(name, entries):
    shown = ", ".join(list(entries)[:MOST_ENTRIES_SHOWN]) or "none"
    if len(entries) > MOST_ENTRIES_SHOWN:
        shown += f" and {len(entries) - MOST_ENTRIES_SHOWN} more"
    advice = '. Declare a C++ kernel extern "C" to keep its name' if "_Z" in shown else ""
    return ValueError(f"the image has no kernel {name!r}; its kernels are: {shown}{advice}")


cdef object load_failure(TenantContext scope, CUresult status, str log):
    return CompileError(
        f"{scope.who}: {LOAD_FAILURES[status]} ({scope.driver.name_of(status)})\n{log}".strip(),
        log)


@cython.final
@cython.no_gc_clear
cdef class ModuleTable:
    """Loads a tenant's modules, and holds its kernels while they are in the registry."""

    cdef Heap heap
    cdef Py_ssize_t max_kernels
    cdef dict kernels  # id -> KernelHandle
    cdef object lock  # makes counting and inserting one step

    def __init__(self, Heap heap not None, Py_ssize_t max_kernels):
        self.heap, self.max_kernels = heap, max_kernels
        self.kernels = {}
        self.lock = RLock()

    def __len__(self):
        return len(self.kernels)

    def load_module(self, images):
        """Loads the first of `images` that suits the driver."""
        cdef Module module = Module.__new__(Module)
        cdef CUresult status = CUDA_SUCCESS
        scope, timeline = self.heap.scope, self.heap.timeline
        for name, entry in images[0].entries.items():
            if entry.params and param_bytes(entry.params) > scope.device.max_param_bytes:
                reason = (
                    f"kernel {name!r} has {param_bytes(entry.params)} bytes of parameters; this "
                    f"device and driver allow {scope.device.max_param_bytes}")
                raise CompileError(reason, reason)
        with timeline.guard("load a module"):
            timeline.release_dropped()
            for image in images:
                log = load_image(scope, image.data, &module.handle, &status)
                if status not in WORTH_ANOTHER_IMAGE:
                    break
            if status in LOAD_FAILURES:
                raise load_failure(scope, status, log)
            scope.check(status, "cuModuleLoadDataEx")
            module.lease = timeline.lease(MODULE, module.handle, None)
            module.table, module.image_size, module.registered = self, image.size, {}
            module.described = dict(image.entries)
            if not image.complete:
                for name in entries_from_driver(scope, module.handle):
                    module.described.setdefault(name, Entry())
        return module

    def load_kernel(self, images, entry, signature):
        """Refuses what it can before the driver spends time on the image."""
        c_name(entry, "entry")
        if signature is not None:
            signature = parse_signature(signature)
        if images[0].complete and entry not in images[0].entries:
            # An image too broken to show any kernel gets the compiler's verdict first.
            if not images[0].entries:
                self.load_module(images)
            raise unknown_entry(entry, images[0].entries)
        self.check_room()
        return (<Module>self.load_module(images)).load(entry, signature)

    cdef int check_room(self) except -1:
        if len(self.kernels) >= self.max_kernels:
            raise self.heap.scope.rejected(QuotaExceededError(
                f"{self.heap.scope.who} has its limit of {self.max_kernels} kernels. unload() one, "
                "or raise max_kernels."))
        return 0

    cdef int insert(self, KernelHandle kernel) except -1:
        with self.lock:
            self.check_room()
            kernel.slot = self.heap.registry.insert(
                self.heap.scope.owner_id, core.GI_KERNEL, <PyObject*>kernel, &kernel.key)
            self.kernels[kernel.key] = kernel
        return 0

    cdef bint remove(self, KernelHandle kernel) except -1:
        if core.gi_slot_kill(kernel.slot, kernel.key) == core.GI_ALREADY_DEAD:
            return False
        self.heap.registry.recycle(kernel.slot)
        self.kernels.pop(kernel.key, None)
        return True

    def close(self):
        for kernel in list(self.kernels.values()):
            self.remove(kernel)


cdef str load_image(TenantContext scope, const char* image, CUmodule* handle, CUresult* status):
    """Returns the compiler's log."""
    cdef char log[LOG_BYTES]
    cdef CUjit_option[2] options = [
        cuda.CU_JIT_ERROR_LOG_BUFFER, cuda.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    cdef void* values[2]
    values[0], values[1] = log, <void*><size_t>(LOG_BYTES - 1)
    log[0] = log[LOG_BYTES - 1] = 0
    with nogil:
        status[0] = scope.context.api.cuModuleLoadDataEx(handle, image, 2, options, values)
    return log.decode(errors="replace")


cdef list entries_from_driver(TenantContext scope, CUmodule module):
    """The kernels of an image that we cannot read, such as a compressed fatbin."""
    cdef cuda.gi_api* api = scope.context.api
    cdef unsigned int count = 0, i
    cdef const char* name = NULL
    cdef list names = []
    cdef CUresult status
    if api.cuModuleEnumerateFunctions == NULL:
        return names
    with nogil:
        status = api.cuModuleGetFunctionCount(&count, module)
    scope.check(status, "cuModuleGetFunctionCount")
    if count == 0:
        return names
    cdef CUfunction* functions = <CUfunction*>PyMem_Calloc(count, sizeof(CUfunction))
    if functions == NULL:
        raise MemoryError
    try:
        with nogil:
            status = api.cuModuleEnumerateFunctions(functions, count, module)
        scope.check(status, "cuModuleEnumerateFunctions")
        for i in range(count):
            with nogil:
                status = api.cuFuncGetName(&name, functions[i])
            scope.check(status, "cuFuncGetName")
            names.append(name.decode(errors="replace"))
    finally:
        PyMem_Free(functions)
    return names


@cython.final
@cython.no_gc_clear
cdef class Module:
    """A loaded image. It is unloaded after the last of its kernels, launchers and symbols goes."""

    cdef ModuleTable table
    cdef Lease lease
    cdef CUmodule handle
    cdef size_t image_size
    cdef dict described  # entry -> Entry
    cdef dict registered  # (entry, signature) -> the id that it last had
    cdef object __weakref__

    def __init__(self):
        raise TypeError("modules come from tenant.load_module()")

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.table.heap.scope.owner

    @property
    def entries(self):
        """The names of its kernels."""
        return tuple(self.described)

    def kernel(self, entry, signature=None):
        """Loads and registers a kernel, or returns its handle if it is registered already."""
        return self.load(entry, None if signature is None else parse_signature(signature))

    cdef KernelHandle load(self, entry, tuple signature):
        cdef Heap heap = self.table.heap
        cdef bytes name = c_name(entry, "entry")
        cdef const char* c_entry = name
        cdef CUfunction handle = NULL
        cdef CUresult status
        cdef KernelHandle kernel
        with heap.timeline.guard("load a kernel"):
            kernel = self.table.kernels.get(self.registered.get((entry, signature)))
            if kernel is not None:
                return kernel
            self.table.check_room()
            with nogil:
                status = heap.scope.context.api.cuModuleGetFunction(&handle, self.handle, c_entry)
            if status == cuda.CUDA_ERROR_NOT_FOUND:
                raise unknown_entry(entry, self.described)
            if status in LOAD_FAILURES:  # a driver that loads lazily may compile only now
                raise load_failure(heap.scope, status, "")
            heap.scope.check(status, f"loading kernel {entry!r}")
            kernel = KernelHandle.__new__(KernelHandle)
            kernel.parent = self
            kernel.function = load_function(
                heap, self.lease, handle, str(entry), self.described.get(entry, Entry()), signature)
            self.table.insert(kernel)
            self.registered[entry, signature] = kernel.key
        return kernel

    def symbol(self, name):
        """Returns a buffer of raw bytes over a __constant__ or __device__ variable."""
        cdef Heap heap = self.table.heap
        cdef bytes encoded = c_name(name, "name")
        cdef const char* c_symbol = encoded
        cdef CUdeviceptr address = 0
        cdef size_t size = 0
        cdef CUresult status
        with heap.timeline.guard("look up a symbol"):
            with nogil:
                status = heap.scope.context.api.cuModuleGetGlobal(
                    &address, &size, self.handle, c_symbol)
            if status == cuda.CUDA_ERROR_NOT_FOUND:
                raise ValueError(f"the module has no __constant__ or __device__ variable {name!r}")
            heap.scope.check(status, "cuModuleGetGlobal")
            return borrow(heap, heap.timeline.home, address, size, self.lease)

    def __repr__(self):
        return f"<Module of {self.table.heap.scope.who}: {len(self.described)} kernel(s)>"


@cython.final
@cython.no_gc_clear
cdef class KernelHandle:
    """A tenant's loaded kernel. It is immutable, and launches for as long as the tenant is open."""

    cdef Function function
    cdef Module parent
    cdef core.gi_slot* slot
    cdef uint64_t key
    cdef object __weakref__

    def __init__(self):
        raise TypeError("kernels come from tenant.load_kernel(), compile() and module.kernel()")

    @property
    def id(self):
        """The integer that names it in runtime.kernels. It is below 2**53."""
        return self.key

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.function.heap.scope.owner

    @property
    def entry(self):
        """Its name in the image."""
        return self.function.signature.entry

    @property
    def ptx_bytes_len(self):
        """The length of the image that it came from."""
        return self.parent.image_size

    @property
    def params(self):
        """Its parameters, as a tuple of Param."""
        return self.function.signature.params

    @property
    def attributes(self):
        """Its use of the device's resources, as KernelAttributes."""
        return self.function.attributes

    @property
    def module(self):
        """The Module that it is in."""
        return self.parent

    def configure(self, grid, block, *, shared_bytes=0, stream=None, bint hold_gil=False):
        """Checks a launch shape once, and returns a Launcher for it.

        `hold_gil=True` saves releasing the GIL, and stalls every thread if the driver blocks.
        """
        return launcher.configure(self.function, grid, block, shared_bytes, stream, hold_gil)

    def unload(self):
        """Removes it from the registry. Its module goes with the last handle and launcher."""
        cdef TenantContext scope = self.function.heap.scope
        if scope.closed:
            scope.check_open()
        if not self.parent.table.remove(self):
            raise scope.rejected(InvalidHandleError(
                f"{scope.who} has already unloaded kernel {self.key} ({self.entry!r})"))

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        kinds = ", ".join([param.kind for param in self.params])
        return f"<KernelHandle {self.key} of {self.function.heap.scope.who}: {self.entry}({kinds})>"


cdef object launch_method(KernelHandle self, PyObject** args, Py_ssize_t count, PyObject* keywords):
    launcher.launch_with_keywords(self.function, args, count, keywords)


# Written as a def, it would have its arguments put in a tuple and its keywords parsed at length.
cdef PyMethodDef launch_definition
gi_add_fastcall_method(
    <PyTypeObject*>KernelHandle, &launch_definition, "launch", <void*>launch_method,
    b"launch($self, /, *args, grid, block, shared_bytes=0, stream=None)\n--\n\n"
    b"Launches once. Where the shape stays the same, configure() checks it only once.")
