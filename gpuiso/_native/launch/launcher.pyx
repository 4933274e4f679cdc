"""The launch. Every form packs with arguments.pack, on the C stack, and ends in submit().

Fields that never change are passed on as `<Type>pointer`, which spares Cython's reference counting.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from cpython.ref cimport Py_XDECREF
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from ..buffers.loans cimport Arrays, need_no_loans, set_loans_apart
from ..device.cuda cimport (
    CUfunction, CUlaunchAttribute, CUlaunchConfig, CUresult, CUstream, gi_api)
from ..host.core cimport gi_gate, gi_load, unlikely
from ..host.interpreter cimport (
    PyVectorcall_NARGS, gi_enable_vectorcall, gi_forbid_new, tuple_items)
from ..streams.events cimport Marker
from ..streams.fence cimport Fence, begin_wait
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState
from ..tenant.stream cimport home_stream, open_stream_state, state_of_stream
from ..tenant.submit cimport HOLD_GIL, THROTTLED, Enqueue, Work, claim, release, submit
from .arguments cimport FRAME_PARTS, USUAL_PART_BYTES, Signature, name_refused_buffer, pack
from .bounds cimport Bounds, Settings, fill_bounds
from .function cimport (
    CLUSTERED, COOPERATIVE, DEPENDENT, EMPTY, FENCED, OVERLAPPING, check_for_fence)
from .kinds cimport MOST_ATTRIBUTES, fill_config, settle_kinds

import sys
from collections import deque


cdef extern from "<alloca.h>":
    void* alloca(size_t size) nogil

# repeat() works in batches, and answers Ctrl-C between them. It stays within the driver's queue of
# about 1,024 launches, since a launch that blocks on a full queue cannot be interrupted.
cdef enum:
    BATCH = 250
    BATCHES_AHEAD = 4

cdef int OVERLAP_IN_GRAPHS_SINCE = 12030

cdef str GRID = sys.intern("grid"), BLOCK = sys.intern("block")
cdef str SHARED_BYTES = sys.intern("shared_bytes"), STREAM = sys.intern("stream")


cdef struct Launch:
    CUfunction function
    Shape* shape
    void** params
    int next_kinds, later_kinds  # only where the shape has kinds


cdef inline CUresult enqueue_launch(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Launch* launch = <Launch*>details
    cdef Shape* shape = launch.shape
    return api.cuLaunchKernel(
        launch.function, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0],
        shape.block[1], shape.block[2], shape.shared_bytes, stream, launch.params, NULL)


cdef CUresult enqueue_with_kinds(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Launch* launch = <Launch*>details
    cdef CUlaunchAttribute attributes[MOST_ATTRIBUTES]
    cdef CUlaunchConfig config
    fill_config(&config, attributes, launch.shape, launch.next_kinds)
    config.hStream, launch.next_kinds = stream, launch.later_kinds
    return api.cuLaunchKernelEx(&config, launch.function, launch.params, NULL)


cdef inline int submit_as(
    Enqueue enqueue, Launch* launch, Function function, StreamState stream, bint hold_gil,
    Packed* packed, Py_ssize_t times, gi_gate* fence_gate,
) except -1:
    cdef PyObject* tenant = <PyObject*>function.tenant
    cdef Work work = Work(
        details=launch, steps=times, launches_per_step=1, buffers=packed.buffers,
        buffer_count=packed.buffer_count, flags=THROTTLED | (HOLD_GIL if hold_gil else 0),
        action=<PyObject*>function.launching, needs=<PyObject*>function.module,
        fence_gate=fence_gate)
    return submit(<TenantState>tenant, stream, enqueue, &work)


cdef int submit_fenced(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed packed,
    Py_ssize_t times,
) except -1:
    """Adds the parameter that has the bounds. A bound launch's own frame is never written to."""
    cdef PyObject* bounds = <PyObject*>function.bounds
    cdef PyObject* fence = <PyObject*>(<Bounds>bounds).fence
    cdef Py_ssize_t count = function.signature.count, i
    cdef void** params = <void**>alloca(
        sizeof(Settings) + sizeof(uint64_t) * (count + 1 + (<Bounds>bounds).count))
    cdef Launch launch
    check_for_fence(function, shape)
    if unlikely(gi_load(&(<Fence>fence).cancels) & 1):
        (<Fence>fence).await_cancel()
    for i in range(count):
        params[i] = packed.params[i]
    params[count] = params + count + 1
    fill_bounds(<Bounds>bounds, params, <Settings*>params[count])
    packed.params = params
    if unlikely(shape.kinds != FENCED):
        return submit_with_kinds(function, shape, stream, hold_gil, packed, times)
    launch.function, launch.shape, launch.params = function.handle, shape, params
    return submit_as(
        enqueue_launch, &launch, function, stream, hold_gil, &packed, times,
        &(<Fence>fence).launches)


cdef int submit_with_kinds(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed packed,
    Py_ssize_t times,
) except -1:
    """A stream reuses freed memory at once, trusting its own order, which an overlap would relax.
    So a buffer's first dependent launch on its own stream does not overlap.
    """
    cdef Launch launch = Launch(function.handle, shape, packed.params, shape.kinds, shape.kinds)
    cdef gi_gate* fence_gate = &function.bounds.fence.launches if shape.kinds & FENCED else NULL
    cdef bint settles = False
    cdef Py_ssize_t i
    if shape.kinds & EMPTY:
        times = 0
    if shape.kinds & OVERLAPPING:
        if function.tenant.captures.current() is None:
            for i in range(packed.buffer_count):
                settles |= is_unsettled(<Allocation>packed.buffers[i], stream)
        elif function.tenant.context.driver.version < OVERLAP_IN_GRAPHS_SINCE:
            launch.next_kinds = launch.later_kinds = shape.kinds & ~OVERLAPPING
    if settles:
        launch.next_kinds &= ~OVERLAPPING
    submit_as(enqueue_with_kinds, &launch, function, stream, hold_gil, &packed, times, fence_gate)
    for i in range(packed.buffer_count if settles and times else 0):
        if is_unsettled(<Allocation>packed.buffers[i], stream):
            (<Allocation>packed.buffers[i]).root().settled = True
    return 0


cdef inline bint is_unsettled(Allocation buffer, StreamState stream) except -1:
    return buffer.origin is stream and not buffer.root().settled


cdef inline int submit_launch(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed* packed,
    Py_ssize_t times, PyObject** args,
) except -1:
    cdef Launch launch
    cdef bint failed = True
    try:  # Unlike `except`, this costs nothing while nothing is raised.
        if unlikely(shape.kinds):
            (submit_fenced if shape.kinds & FENCED else submit_with_kinds)(
                function, shape, stream, hold_gil, packed[0], times)
        else:
            launch.function, launch.shape, launch.params = function.handle, shape, packed.params
            submit_as(enqueue_launch, &launch, function, stream, hold_gil, packed, times, NULL)
        failed = False
    finally:
        if failed:
            name_refused_buffer(function.signature, args)
    return 0


cdef int submit_packed(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed* packed
) except -1:
    return submit_launch(function, shape, stream, hold_gil, packed, 1, NULL)


cdef inline int launch_in(
    char* frame, size_t part_bytes, Function function, Shape* shape, StreamState stream,
    bint hold_gil, PyObject** args, Py_ssize_t count,
) except -1:
    cdef PyObject* signature = <PyObject*>function.signature
    cdef Arrays arrays = Arrays(<PyObject*>stream, NULL, NULL, False)
    cdef Packed packed
    try:
        pack(<Signature>signature, args, count, frame, part_bytes, &packed, &arrays)
        submit_launch(function, shape, stream, hold_gil, &packed, 1, args)
    finally:
        Py_XDECREF(arrays.loans)
    return 0


cdef inline int launch(
    Function function, Shape* shape, StreamState stream, bint hold_gil, PyObject** args,
    Py_ssize_t count,
) except -1:
    cdef uint64_t frame[FRAME_PARTS * USUAL_PART_BYTES >> 3]  # words, for their alignment
    if unlikely(function.signature.part_bytes != USUAL_PART_BYTES):
        return launch_with_large_frame(function, shape, stream, hold_gil, args, count)
    return launch_in(<char*>frame, USUAL_PART_BYTES, function, shape, stream, hold_gil, args, count)


cdef int launch_with_large_frame(
    Function function, Shape* shape, StreamState stream, bint hold_gil, PyObject** args,
    Py_ssize_t count,
) except -1:
    cdef size_t part_bytes = function.signature.part_bytes
    cdef char* frame = <char*>alloca(FRAME_PARTS * part_bytes)
    return launch_in(frame, part_bytes, function, shape, stream, hold_gil, args, count)


cdef int launch_with_keywords(
    Function function, PyObject** args, Py_ssize_t count, PyObject* keywords
) except -1:
    """Matches keywords by identity first: the compiler interns the names at a call site."""
    cdef PyObject* values[4]
    cdef PyObject* name
    cdef Py_ssize_t i, place
    cdef Shape shape
    values[0] = values[1] = values[2] = values[3] = NULL
    for i in range(0 if keywords == NULL else len(<tuple>keywords)):
        name = tuple_items(<object>keywords)[i]
        place = (
            0 if name == <PyObject*>GRID else
            1 if name == <PyObject*>BLOCK else
            2 if name == <PyObject*>SHARED_BYTES else
            3 if name == <PyObject*>STREAM else place_of_keyword(<object>name))
        values[place] = args[count + i]
    if unlikely(values[0] == NULL or values[1] == NULL):
        raise TypeError("launch() needs the keyword arguments grid= and block=")
    function.shape(values[0], values[1], values[2], &shape)
    if unlikely(function.has_own_kind):
        settle_kinds(function, &shape, None, False, False)
    if values[3] == NULL:
        return launch(function, &shape, function.tenant.home, False, args, count)
    return launch(
        function, &shape, state_of_stream(function.tenant, <object>values[3]), False, args, count)


cdef Py_ssize_t place_of_keyword(name) except -1:
    names = [GRID, BLOCK, SHARED_BYTES, STREAM]
    if name not in names:
        elsewhere = name in ("cluster", "cooperative", "dependent", "hold_gil")
        raise TypeError(
            f"launch() got an unexpected keyword argument {name!r}"
            + ("; configure() takes it" if elsewhere else ""))
    return names.index(name)


cdef object configure(
    Function function, grid, block, shared_bytes, stream, bint hold_gil, cluster, bint cooperative,
    bint dependent,
):
    cdef Launcher launcher = new_launcher(function, stream, hold_gil)
    function.shape(<PyObject*>grid, <PyObject*>block, <PyObject*>shared_bytes, &launcher.shape)
    settle_kinds(function, &launcher.shape, cluster, cooperative, dependent)
    if launcher.shape.kinds & FENCED:
        check_for_fence(function, &launcher.shape)
    return launcher


cdef Launcher new_launcher(Function function, stream, bint hold_gil):
    """It has yet to be given a shape."""
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.stream_state = open_stream_state(function.tenant, stream)
    launcher.function, launcher.stream, launcher.hold_gil = function, stream, hold_gil
    launcher.vectorcall = <void*>call_launcher
    return launcher


@cython.final
@cython.no_gc_clear
cdef class Launcher:
    """A kernel with its shape and stream settled. Call it with the kernel's arguments."""

    def __call__(self, *args):
        launch(
            self.function, &self.shape, self.stream_state, self.hold_gil, tuple_items(args),
            len(args))

    def bind(self, *args):
        """Converts the arguments once, and returns a launch that keeps them."""
        cdef BoundLaunch bound = BoundLaunch.__new__(BoundLaunch)
        cdef Signature signature = self.function.signature
        bound.loans = []
        cdef Arrays arrays = Arrays(
            <PyObject*>self.stream_state, NULL, <PyObject*>bound.loans, kept=True)
        bound.frame = <char*>PyMem_Malloc(FRAME_PARTS * signature.part_bytes)
        if bound.frame == NULL:
            raise MemoryError
        pack(
            signature, tuple_items(args), len(args), bound.frame, signature.part_bytes,
            &bound.packed, &arrays)
        bound.lenders = set_loans_apart(bound.packed.buffers, bound.packed.buffer_count)
        tenant = self.function.tenant
        try:
            claim(tenant, self.stream_state, bound.packed.buffers, bound.packed.buffer_count)
        except BaseException:
            name_refused_buffer(signature, tuple_items(args))
            raise
        release(tenant, self.stream_state, bound.packed.buffers, bound.packed.buffer_count)
        bound.launcher, bound.args, bound.items = self, args, tuple_items(args)
        bound.vectorcall = <void*>call_bound
        return bound

    def __repr__(self):
        return f"<Launcher of {describe(self)}>"


cdef str describe(Launcher launcher):
    cdef Shape* shape = &launcher.shape
    options = f", shared_bytes={shape.shared_bytes}" if shape.shared_bytes else ""
    if shape.kinds & CLUSTERED:
        options += f", cluster={tuple(shape.cluster)}"
    if shape.kinds & (COOPERATIVE | DEPENDENT):
        options += ", cooperative" if shape.kinds & COOPERATIVE else ", dependent"
    return (
        f"{launcher.function.signature.name!r} for {launcher.function.tenant.context.who}: "
        f"grid={tuple(shape.grid)}, block={tuple(shape.block)}{options}")


@cython.final
@cython.no_gc_clear
cdef class BoundLaunch:
    """A launch with its arguments converted. Each call still checks that its buffers live."""

    cdef void* vectorcall
    cdef Launcher launcher
    cdef Packed packed
    cdef char* frame
    cdef tuple args
    cdef list loans, lenders
    cdef PyObject** items  # those of `args`
    cdef object __weakref__

    def __dealloc__(self):
        PyMem_Free(self.frame)

    cdef inline int launch(self, Py_ssize_t times) except -1:
        cdef PyObject* function = <PyObject*>self.launcher.function
        cdef PyObject* stream = <PyObject*>self.launcher.stream_state
        cdef Packed packed = self.packed
        if unlikely(self.lenders is not None) and need_no_loans(self.lenders, <StreamState>stream):
            packed.buffer_count -= len(self.lenders)
        return submit_launch(
            <Function>function, &self.launcher.shape, <StreamState>stream, self.launcher.hold_gil,
            &packed, times, self.items)

    def __call__(self):
        self.launch(1)

    def repeat(self, n):
        """Launches `n` times, from a loop in C. It runs at most 1,000 launches ahead of the GPU."""
        cdef Py_ssize_t remaining = PyNumber_Index(n)
        cdef Marker oldest
        if remaining < 0:
            raise ValueError(f"n cannot be negative, but is {n}")
        tenant = self.launcher.function.tenant
        cdef uint64_t begun = begin_wait(tenant.fence)
        ahead = None
        if remaining > BATCH * BATCHES_AHEAD and tenant.captures.current() is None:
            ahead = deque()
            self.launch(0)  # a refusal need not wait
            with tenant.context.guard():
                # How full the queue is already, nobody can tell.
                self.launcher.stream_state.wait(INFINITY)
        while remaining > BATCH:
            refuse_if_cancelled_since(tenant.fence, begun)
            self.launch(BATCH)
            remaining -= BATCH
            if ahead is not None:
                with tenant.context.guard():
                    ahead.append(self.launcher.stream_state.mark())
                    oldest = ahead.popleft() if len(ahead) == BATCHES_AHEAD else None
                    if oldest is not None:
                        oldest.wait(INFINITY)
            PyErr_CheckSignals()
        refuse_if_cancelled_since(tenant.fence, begun)
        self.launch(remaining)
        refuse_if_cancelled_since(tenant.fence, begun)

    def __repr__(self):
        return f"<BoundLaunch of {describe(self.launcher)}>"


cdef inline int refuse_if_cancelled_since(Fence fence, uint64_t begun) except -1:
    """A cancel that was under way then does not count: a launch waits for that."""
    if fence is not None and gi_load(&fence.cancels) > begun + (begun & 1):
        fence.refuse_if_cancelled(begun)
    return 0


def launch_on(Launcher launcher not None, stream, tuple args not None):
    """Launches on `stream` instead of the configured one."""
    cdef StreamState state = state_of_stream(launcher.function.tenant, stream)
    launch(
        launcher.function, &launcher.shape, state, launcher.hold_gil, tuple_items(args), len(args))


def placement_of(BoundLaunch bound not None):
    """Returns its tenant's state, and the Stream that it launches on."""
    tenant = bound.launcher.function.tenant
    return tenant, bound.launcher.stream or home_stream(tenant)


# The interpreter calls these two with the arguments where they lie, and builds no tuple. The
# __call__ methods above serve only callers that ask for them by name.

cdef object call_launcher(Launcher self, PyObject** args, size_t count, PyObject* keywords):
    if unlikely(keywords != NULL) and len(<tuple>keywords):
        raise TypeError("a launcher takes only the kernel's arguments, by position")
    cdef PyObject* function = <PyObject*>self.function
    cdef PyObject* stream = <PyObject*>self.stream_state
    launch(
        <Function>function, &self.shape, <StreamState>stream, self.hold_gil, args,
        PyVectorcall_NARGS(count))


cdef object call_bound(BoundLaunch self, PyObject** args, size_t count, PyObject* keywords):
    if unlikely(PyVectorcall_NARGS(count) != 0 or (keywords != NULL and len(<tuple>keywords) != 0)):
        raise TypeError("a bound launch takes no arguments")
    self.launch(1)


cdef int enable_vectorcalls() except -1:
    cdef Launcher launcher = Launcher.__new__(Launcher)
    cdef BoundLaunch bound = BoundLaunch.__new__(BoundLaunch)
    gi_enable_vectorcall(launcher, &launcher.vectorcall)
    gi_enable_vectorcall(bound, &bound.vectorcall)
    return 0


enable_vectorcalls()
gi_forbid_new(Launcher, "launchers come from kernel.configure()")
gi_forbid_new(BoundLaunch, "bound launches come from launcher.bind()")
