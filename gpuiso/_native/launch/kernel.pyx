"""Modules and kernel handles."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject, PyTypeObject

from ..buffers.buffer cimport Buffer, variable
from ..device cimport cuda
from ..device.context cimport TenantContext
from ..device.cuda cimport CUDA_SUCCESS, CUdeviceptr, CUfunction, CUjit_option, CUmodule, CUresult
from ..device.registry cimport RegisteredKernel
from ..host.interpreter cimport PyMethodDef, gi_add_fastcall_method, gi_forbid_new
from ..memory.addresses cimport VariableRanges
from ..memory.room cimport with_room
from ..streams.resources cimport MODULE, Lease
from ..tenant.state cimport TenantState
from . cimport launcher
from .function cimport Function, load_function
from .kinds cimport max_active_blocks

from weakref import ref

from gpuiso._base import sizes
from gpuiso._base.params import Entry, param_bytes
from gpuiso.errors import CompileError, InvalidHandleError, UnsupportedError

cdef enum:
    LOG_BYTES = 16384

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


# These two import on first use, which keeps `import gpuiso` cheap.

cdef object cpp_names():
    from gpuiso._images import names
    return names


cdef object declared_by(signature):
    if signature is None:
        return None
    from gpuiso._base.signature import parse_signature
    return parse_signature(signature, Buffer)


cdef object load_failure(TenantContext context, CUresult status, str log):
    return CompileError(
        f"{context.who}: {LOAD_FAILURES[status]} ({context.driver.name_of(status)})\n{log}".strip(),
        log)


cdef object admitted(TenantState tenant, images):
    """The images that the driver may be given for this tenant."""
    if tenant.fence is None:
        return images
    from gpuiso._images.fenced import fenced_image
    return [fenced_image(images, tenant.context.who, tenant.context.device.compute_capability)]


cdef int refuse_unless_fenced(TenantState tenant, plan, entry) except -1:
    """Says nothing of a kernel that the module lacks."""
    kernel = plan and plan.kernels.get(entry)
    if not kernel or not (kernel.refusal or kernel.untraced and not tenant.options.reserve):
        return 0
    subject = f"{tenant.context.who} is fenced, and kernel {cpp_names().shown(entry)!r}"
    if kernel.refusal:
        raise UnsupportedError(f"{subject} cannot be: it has {kernel.refusal}")
    raise UnsupportedError(
        f"{subject} uses a pointer that comes from none of its arguments ({kernel.untraced}). Only "
        "a reservation can bound that: create the tenant with reserve=True and a memory_limit.")


def load_module(TenantState tenant not None, images):
    """Loads the first of `images` that suits the driver."""
    cdef TenantContext context = tenant.context
    images = admitted(tenant, images)
    for name, entry in images[0].entries.items():
        if entry.params and param_bytes(entry.params) > context.device.max_param_bytes:
            reason = (
                f"kernel {cpp_names().shown(name)!r} has {param_bytes(entry.params)} bytes of "
                f"parameters; this device and driver allow {context.device.max_param_bytes}")
            raise CompileError(reason, reason)
    if tenant.options.module_limit is not None and not all([image.complete for image in images]):
        raise UnsupportedError(
            f"{context.who} has a module_limit, and a compressed fatbin does not show how much "
            "memory it takes. Build it with nvcc --no-compress, or load a cubin or PTX.")
    footprint = min(max([image.footprint for image in images]), sizes.MAX_SIZE)
    return with_room(
        context.device, tenant.heap, footprint, lambda: load_first(tenant, images, footprint))


cdef Module load_first(TenantState tenant, images, footprint):
    cdef Module module = Module.__new__(Module)
    cdef TenantContext context = tenant.context
    cdef CUresult status = CUDA_SUCCESS
    with tenant.guard("load a module"):
        module.ranges = VariableRanges(tenant.heap.device_memory.addresses)
        tenant.resources.sweep()
        module.lease = tenant.resources.charge(
            tenant.resources.modules, footprint, "asked to load code and variables of")
        tenant.resources.release_dropped()
        for image in images:
            log = load_image(context, image.data, &module.handle, &status)
            if status not in WORTH_ANOTHER_IMAGE:
                break
        if status in LOAD_FAILURES:
            raise load_failure(context, status, log)
        context.check(status, "cuModuleLoadDataEx")
        tenant.resources.fill(module.lease, MODULE, module.handle, module.ranges)
        module.tenant, module.image_size, module.latest = tenant, image.size, {}
        module.described, module.variables = dict(image.entries), image.variables
        module.aliases, module.text = image.aliases, image.data if image.kind == "ptx" else None
        module.plan = image.fence
        if not image.complete:
            for name in entries_from_driver(context, module.handle):
                module.described.setdefault(name, Entry())
    return module


def load_kernel(TenantState tenant not None, images, entry, signature):
    """Returns a kernel that has yet to be registered.

    It refuses what it can before the driver spends time on the image.
    """
    c_name(entry, "entry")
    declared = declared_by(signature)
    images = admitted(tenant, images)
    entry = images[0].aliases.get(entry, entry)
    if images[0].complete and entry not in images[0].entries:
        # An image too broken to show any kernel gets the compiler's verdict first.
        if not images[0].entries:
            load_module(tenant, images)
        entry = cpp_names().find_kernel(entry, images[0].entries, images[0].aliases)
    refuse_unless_fenced(tenant, images[0].fence, entry)
    tenant.kernels.check_room()
    return (<Module>load_module(tenant, images)).load(entry, declared)


cdef str load_image(TenantContext context, const char* image, CUmodule* handle, CUresult* status):
    """Returns the compiler's log."""
    cdef char log[LOG_BYTES]
    cdef CUjit_option[2] options = [
        cuda.CU_JIT_ERROR_LOG_BUFFER, cuda.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    cdef void* values[2]
    values[0], values[1] = log, <void*><size_t>(LOG_BYTES - 1)
    log[0] = log[LOG_BYTES - 1] = 0
    with nogil:
        status[0] = context.api.cuModuleLoadDataEx(handle, image, 2, options, values)
    return log.decode(errors="replace")


cdef list entries_from_driver(TenantContext context, CUmodule module):
    """The kernels of an image that we cannot read, such as a compressed fatbin."""
    cdef cuda.gi_api* api = context.api
    cdef unsigned int count = 0, i
    cdef const char* name = NULL
    cdef list names = []
    cdef CUresult status
    if api.cuModuleEnumerateFunctions == NULL:
        return names
    with nogil:
        status = api.cuModuleGetFunctionCount(&count, module)
    context.check(status, "cuModuleGetFunctionCount")
    if count == 0:
        return names
    cdef CUfunction* functions = <CUfunction*>PyMem_Calloc(count, sizeof(CUfunction))
    if functions == NULL:
        raise MemoryError
    try:
        with nogil:
            status = api.cuModuleEnumerateFunctions(functions, count, module)
        context.check(status, "cuModuleEnumerateFunctions")
        for i in range(count):
            with nogil:
                status = api.cuFuncGetName(&name, functions[i])
            context.check(status, "cuFuncGetName")
            names.append(name.decode(errors="replace"))
    finally:
        PyMem_Free(functions)
    return names


@cython.final
@cython.no_gc_clear
cdef class Module:
    """A loaded image. It is unloaded after the last of its kernels, launchers and symbols goes."""

    cdef Lease lease
    cdef TenantState tenant
    cdef CUmodule handle
    cdef size_t image_size
    cdef dict described  # entry -> Entry
    cdef dict variables  # name -> CppType or None
    cdef dict aliases  # C++ name -> name in the image
    cdef bytes text  # of PTX, with its NUL
    cdef object plan  # a FencedModule, or None
    cdef VariableRanges ranges
    cdef dict latest  # (entry, signature) -> weak reference to its last KernelHandle
    cdef object __weakref__

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.tenant.context.owner

    @property
    def entries(self):
        """The names that its kernels have in the image."""
        return tuple(self.described)

    @property
    def ptx(self):
        """The PTX that the driver got, or None if that was a cubin or a fatbin."""
        return None if self.text is None else self.text[:-1].decode()

    def kernel(self, entry, signature=None):
        """Loads and registers a kernel, or returns its handle if it is registered already.

        `entry` is its name in the image or in C++, such as "ns::scale<float, 3>" or "sum(int*)".
        """
        cdef KernelHandle kernel = self.load(entry, declared_by(signature))
        if kernel.slot == NULL:
            self.tenant.kernels.insert(kernel)
        return kernel

    cdef KernelHandle load(self, entry, declared):
        c_name(entry, "entry")
        entry = self.aliases.get(entry, entry)
        refuse_unless_fenced(self.tenant, self.plan, entry)
        # A driver that loads lazily takes the memory only now.
        kernel = with_room(
            self.tenant.context.device, self.tenant.heap, 0, lambda: self.look_up(entry, declared))
        if kernel is None and entry not in self.described:
            return self.load(cpp_names().find_kernel(entry, self.described, self.aliases), declared)
        if kernel is None:
            raise ValueError(f"the image has kernel {entry!r} only for other devices")
        return kernel

    cdef KernelHandle look_up(self, entry, declared):
        """None if the driver knows no such name."""
        cdef TenantState tenant = self.tenant
        cdef bytes name = c_name(entry, "entry")
        cdef const char* c_entry = name
        cdef CUfunction handle = NULL
        cdef CUresult status
        cdef KernelHandle kernel
        with tenant.guard("load a kernel"):
            reference = self.latest.get((entry, declared))
            kernel = None if reference is None else reference()
            if kernel is not None and kernel.key in tenant.kernels.kernels:
                return kernel
            tenant.kernels.check_room()
            with nogil:
                status = tenant.context.api.cuModuleGetFunction(&handle, self.handle, c_entry)
            if status == cuda.CUDA_ERROR_NOT_FOUND:
                return None
            if status in LOAD_FAILURES:  # a driver that loads lazily may compile only now
                raise load_failure(tenant.context, status, "")
            tenant.context.check(status, f"loading kernel {entry!r}")
            kernel = KernelHandle.__new__(KernelHandle)
            kernel.parent = self
            described = self.described.get(entry, Entry())
            if described.cpp_name is None and "_Z" in entry:
                described = cpp_names().describe(entry, described)
            kernel.function = load_function(
                tenant, self.lease, handle, str(entry), described, declared, self.plan)
            self.latest[entry, declared] = ref(kernel)
        return kernel

    def symbol(self, name):
        """Returns a buffer over a __constant__ or __device__ variable.

        It has the variable's dtype and shape if compile_module() made this module, and the type is
        one that numpy has. Otherwise it is raw bytes.
        """
        c_name(name, "name")
        buffer = self.look_up_variable(self.aliases.get(name, name))
        if buffer is None:
            buffer = self.look_up_variable(
                cpp_names().find_variable(name, self.variables, self.aliases))
        if buffer is None:
            raise ValueError(f"the driver has no __constant__ or __device__ variable {name!r}")
        return buffer

    cdef Buffer look_up_variable(self, name):
        cdef TenantState tenant = self.tenant
        cdef bytes encoded = name.encode()
        cdef const char* c_symbol = encoded
        cdef CUdeviceptr address = 0
        cdef size_t size = 0
        cdef CUresult status
        with tenant.guard("look up a symbol"):
            with nogil:
                status = tenant.context.api.cuModuleGetGlobal(
                    &address, &size, self.handle, c_symbol)
            if status == cuda.CUDA_ERROR_NOT_FOUND:
                return None
            tenant.context.check(status, "cuModuleGetGlobal")
            self.ranges.add(address, size, tenant.context.owner_id)
            return variable(tenant, address, size, self.lease, self.variables.get(name))

    def __repr__(self):
        return f"<Module of {self.tenant.context.who}: {len(self.described)} kernel(s)>"


@cython.final
@cython.no_gc_clear
cdef class KernelHandle(RegisteredKernel):
    """A tenant's loaded kernel. It is immutable, and launches for as long as the tenant is open."""

    cdef Function function
    cdef Module parent
    cdef object __weakref__

    @property
    def id(self):
        """The integer that names it in runtime.kernels. It is below 2**53."""
        return self.key

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.function.tenant.context.owner

    @property
    def entry(self):
        """Its name in the image."""
        return self.function.entry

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

    def configure(
        self, grid, block, *, shared_bytes=0, stream=None, bint hold_gil=False, cluster=None,
        bint cooperative=False, bint dependent=False,
    ):
        """Checks a launch shape once, and returns a Launcher for it.

        `hold_gil=True` saves releasing the GIL, and stalls every thread if the driver blocks.
        `cluster` is a cluster's size in blocks. `cooperative` runs all blocks at once. `dependent`
        lets it start before the stream's previous kernel ends, for which it must then wait itself.
        """
        return launcher.configure(
            self.function, grid, block, shared_bytes, stream, hold_gil, cluster, cooperative,
            dependent)

    def max_active_blocks(self, block, shared_bytes=0):
        """How many such blocks the tenant's SMs hold at once: the largest cooperative grid."""
        return max_active_blocks(self.function, block, shared_bytes)

    def unload(self):
        """Removes it from the registry. Its module goes with the last handle and launcher."""
        cdef TenantContext context = self.function.tenant.context
        if context.closed:
            context.check_open()
        if not self.function.tenant.kernels.remove(self):
            raise context.rejected(InvalidHandleError(
                f"{context.who} has already unloaded kernel {self.key} "
                f"({self.function.signature.name!r})"))

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        kinds = ", ".join([param.kind for param in self.params])
        who = self.function.tenant.context.who
        return f"<KernelHandle {self.key} of {who}: {self.function.signature.name}({kinds})>"


cdef object launch_method(KernelHandle self, PyObject** args, Py_ssize_t count, PyObject* keywords):
    launcher.launch_with_keywords(self.function, args, count, keywords)


# Written as a def, it would have its arguments put in a tuple and its keywords parsed at length.
cdef PyMethodDef launch_definition
gi_add_fastcall_method(
    <PyTypeObject*>KernelHandle, &launch_definition, "launch", <void*>launch_method,
    b"launch($self, /, *args, grid, block, shared_bytes=0, stream=None)\n--\n\n"
    b"Launches once. Where the shape stays the same, configure() checks it only once.")
gi_forbid_new(Module, "modules come from tenant.load_module()")
gi_forbid_new(KernelHandle, "kernels come from tenant.load_kernel(), compile() and module.kernel()")
