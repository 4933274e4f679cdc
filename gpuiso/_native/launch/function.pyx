"""A loaded kernel: its parameters, its limits, and the launch shapes that they allow."""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.sequence cimport PySequence_Check
from libc.stdint cimport uint64_t

from ..device cimport cuda
from ..device.context cimport TenantContext
from ..device.cuda cimport CUresult
from ..host.core cimport unlikely
from ..host.interpreter cimport gi_small_int
from .arguments cimport describe_param
from .bounds cimport new_bounds

from collections.abc import Mapping

from gpuiso._base.params import Param
from gpuiso._base.sizes import format_size, parse_size
from gpuiso.errors import LaunchConfigError, UnsupportedError


cdef tuple params_from_driver(TenantContext context, CUfunction handle):
    """The sizes that the driver reports, or None where it is too old to."""
    cdef size_t index, offset = 0, size = 0
    cdef CUresult status
    if context.api.cuFuncGetParamInfo == NULL:
        return None
    params = []
    while True:
        index = len(params)
        with nogil:
            status = context.api.cuFuncGetParamInfo(handle, index, &offset, &size)
        if status == cuda.CUDA_ERROR_INVALID_VALUE:  # past the last one
            return tuple(params)
        context.check(status, "cuFuncGetParamInfo")
        params.append(Param(f"param_{index}", "untyped", size, offset))


cdef tuple best_types(tuple params, entry, declared):
    """The compiler's word comes before the user's."""
    unknown = (None,) * len(params)
    compiled = entry.cpp_types or ()
    if len(compiled) != len(params):
        compiled = unknown
    return tuple([
        theirs if ours is None or (theirs and not (ours.element or ours.pointer)) else ours
        for ours, theirs in zip(compiled, unknown if declared is None else declared.cpp_types)])


cdef Function load_function(
    TenantState tenant, Lease module, CUfunction handle, str name, entry, declared, plan
):
    """`entry` is what the image says of the kernel, and `declared` what the user says, or None.

    `plan` is the FencedModule, or None.
    """
    cdef TenantContext context = tenant.context
    cdef Function function = Function.__new__(Function)
    cdef CUresult status
    function.tenant, function.module, function.handle = tenant, module, handle
    function.entry, name = name, entry.cpp_name or name
    if context.api.cuFuncLoad != NULL:
        # A lazy load at the first launch could stall every stream in the context.
        with nogil:
            status = context.api.cuFuncLoad(handle)
        context.check(status, "cuFuncLoad")

    params = params_from_driver(context, handle) if entry.params is None else entry.params
    if declared is not None:
        if params is not None:
            declared.check(params, name)
        params = declared.params
    elif params is None:
        raise UnsupportedError(
            f"the image gives no parameters for kernel {name!r}, and drivers before 12.4 do not "
            "report them. Pass signature=.")
    fenced = plan and plan.kernels[function.entry]
    function.signature = Signature(
        tenant, name, params, best_types(params, entry, declared),
        {limit.param for limit in fenced.limits} if fenced else ())
    if fenced:
        add_bounds(function, fenced, plan.places)
    function.launching = f"launching kernel {name!r}"

    function.max_threads = min(
        context.device.max_threads,
        function.attribute(cuda.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        entry.max_threads or context.device.max_threads)
    if entry.required_block:
        function.required_block = entry.required_block
    if context.device.cluster_launch:
        function.needs_cluster = function.attribute(cuda.CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)
        function.required_cluster = [
            function.attribute(cuda.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
            function.attribute(cuda.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
            function.attribute(cuda.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)]
    function.syncs_grid = entry.syncs_grid
    function.may_wait = entry.awaits_previous_grid or entry.params is None
    function.has_own_kind = (
        function.syncs_grid or function.needs_cluster or function.required_cluster[0] != 0)
    static_shared = function.attribute(cuda.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
    function.shared_limit = max(context.device.max_shared_bytes - static_shared, 0)
    function.shared_allowed = function.attribute(
        cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    from gpuiso._base.reports import KernelAttributes
    function.attributes = KernelAttributes(
        max_threads_per_block=function.max_threads,
        registers=function.attribute(cuda.CU_FUNC_ATTRIBUTE_NUM_REGS),
        static_shared_bytes=static_shared,
        max_dynamic_shared_bytes=function.shared_limit,
        const_bytes=function.attribute(cuda.CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES),
        local_bytes=function.attribute(cuda.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES))
    return function


cdef int add_bounds(Function function, fenced, places) except -1:
    from gpuiso._base.faults import Subject, Suspect  # Only fenced tenants pay for the import.
    cdef Signature signature = function.signature
    subjects = [Subject(i, describe_param(signature, i)) for i in range(signature.count)]
    suspect = Suspect(
        function.tenant.context.who, function.tenant.options.reserve, signature.name, places,
        fenced.limits, subjects)
    function.bounds = new_bounds(
        function.tenant.fence, function.module, suspect, signature.params, fenced.shared_bytes)
    function.own_kinds = FENCED
    return 0


cdef object first_extents(given):
    """Up to one more than a grid can have."""
    if isinstance(given, (tuple, list)):
        return given[:4]
    if (isinstance(given, (str, bytes, bytearray))
            or not PySequence_Check(given) or isinstance(given, Mapping)):
        return (given,)
    try:
        count = len(given)
    except TypeError:  # An array with no axes.
        return (given,)
    return [given[axis] for axis in range(min(count, 4))]


cdef list read_extents(str what, given):
    try:
        return [PyNumber_Index(each) for each in first_extents(given)]
    except TypeError:
        raise TypeError(
            f"{what} must be an integer or a sequence of up to three, not {given!r}") from None


@cython.final
@cython.no_gc_clear
cdef class Function:
    cdef int attribute(self, int attribute) except? -1:
        cdef int value = 0
        cdef CUresult status
        with nogil:
            status = self.tenant.context.api.cuFuncGetAttribute(&value, attribute, self.handle)
        self.tenant.context.check(status, "cuFuncGetAttribute")
        return value

    cdef int set_attribute(self, int attribute, int value) except -1:
        cdef CUresult status
        with nogil:
            status = self.tenant.context.api.cuFuncSetAttribute(self.handle, attribute, value)
        return self.tenant.context.check(status, "cuFuncSetAttribute")

    cdef int shape(self, PyObject* grid, PyObject* block, PyObject* shared, Shape* shape) except -1:
        """Checks a launch's shape. `shared` may be NULL."""
        cdef unsigned int* max_grid = self.tenant.context.device.max_grid
        cdef unsigned int* max_block = self.tenant.context.device.max_block
        cdef long long shared_bytes = 0
        if unlikely(not read_plain_dimensions(grid, max_grid, shape.grid)):
            self.read_dimensions("grid", <object>grid, max_grid, shape.grid)
        if unlikely(not read_plain_dimensions(block, max_block, shape.block)):
            self.read_dimensions("block", <object>block, max_block, shape.block)
        if unlikely(<uint64_t>shape.block[0] * shape.block[1] * shape.block[2] > self.max_threads):
            self.refuse_block(shape)
        if self.required_block[0] and (
                shape.block[0] != self.required_block[0] or shape.block[1] != self.required_block[1]
                or shape.block[2] != self.required_block[2]):
            self.refuse_block(shape)
        if shared != NULL and not (
                gi_small_int(shared, &shared_bytes) and 0 <= shared_bytes <= self.shared_allowed):
            shared_bytes = self.allow_shared(<object>shared)
        shape.shared_bytes, shape.cluster[0] = <unsigned int>shared_bytes, 0
        shape.kinds = self.own_kinds
        return 0

    cdef int read_dimensions(
        self, str what, given, unsigned int* limits, unsigned int* dimensions
    ) except -1:
        extents = read_extents(what, given)
        if not 1 <= len(extents) <= 3:
            raise self.refusal(f"{what}={given!r}: it must have one to three dimensions")
        for axis, extent in enumerate((extents + [1, 1])[:3]):
            if not 1 <= extent <= limits[<int>axis]:
                raise self.refusal(
                    f"{what}={given!r}: on this device its {'xyz'[axis]} must be from 1 to "
                    f"{limits[<int>axis]}")
            dimensions[<int>axis] = extent
        return 0

    cdef int refuse_for_fence(self, Shape* shape) except -1:
        if shape.shared_bytes < self.bounds.shared_bytes:
            raise self.refusal(
                f"shared_bytes={shape.shared_bytes}: it was fenced for {self.bounds.shared_bytes}")
        raise self.refusal(
            f"grid={tuple(shape.grid)}: a fenced launch has at most {MOST_FENCED_BLOCKS} blocks, "
            "so that it can be cancelled. Split the work, or give each thread a loop")

    cdef int refuse_block(self, Shape* shape) except -1:
        block = tuple(shape.block)
        if self.required_block[0]:
            raise self.refusal(
                f"block={block}: it was compiled for block={tuple(self.required_block)} only")
        raise self.refusal(
            f"block={block}: that is {block[0] * block[1] * block[2]} threads, and the device, "
            f"the kernel's registers and its launch bounds allow {self.max_threads}")

    cdef unsigned int allow_shared(self, shared_bytes) except? 0:
        size = parse_size(shared_bytes, "shared_bytes")
        if size > self.shared_limit:
            raise self.refusal(
                f"{format_size(size)} of dynamic shared memory (shared_bytes=): beside its own, "
                f"the device has room for {format_size(self.shared_limit)}")
        if size > self.shared_allowed:
            # Straight to the limit, so that no launcher can lower it under another.
            with self.tenant.context.guard():
                self.set_attribute(
                    cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self.shared_limit)
            self.shared_allowed = self.shared_limit
        return size

    cdef object refusal(self, str reason):
        return LaunchConfigError(
            f"{self.tenant.context.who} cannot launch kernel {self.signature.name!r} with "
            f"{reason}")
