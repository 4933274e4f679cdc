"""The launch. Every form packs with arguments.pack, on the C stack, and ends in submit.

Fields that never change are passed on as `<Type>pointer`, which spares Cython's reference counting.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from .arguments cimport FRAME_PARTS, USUAL_PART_BYTES, Packed, Signature, pack
from ..device.context cimport Context, enter_context, leave_context
from ..host.core cimport gi_add, gi_load, unlikely
from ..device.cuda cimport CUDA_SUCCESS, CUfunction, CUresult, CUstream
from .function cimport Shape
from ..memory.heap cimport Heap
from ..host.interpreter cimport PyVectorcall_NARGS, gi_enable_vectorcall, tuple_items
from ..streams.stream_state cimport StreamState, Marker
from ..tenant.allocation cimport claim, order_after_origins, record_operands, release
from ..tenant.stream cimport Stream, home_stream, state_of_stream
from ..streams.throttle cimport Throttle
from ..streams.timeline cimport Capture

import sys
from collections import deque


cdef extern from "<alloca.h>":
    void* alloca(size_t size) nogil

# repeat() works in batches, and answers Ctrl-C between them. It stays within the driver's queue of
# about 1,024 launches, since a launch that blocks on a full queue cannot be interrupted.
cdef enum:
    BATCH = 250
    BATCHES_AHEAD = 4

cdef str GRID = sys.intern("grid"), BLOCK = sys.intern("block")
cdef str SHARED_BYTES = sys.intern("shared_bytes"), STREAM = sys.intern("stream")


cdef inline CUresult enqueue(
    Context* context, CUfunction function, Shape* shape, CUstream stream, void** params,
    Py_ssize_t* remaining,
) noexcept nogil:
    cdef Py_ssize_t times = remaining[0]
    cdef bint pushed
    cdef CUresult status = enter_context(context, &pushed), popped
    while times and status == CUDA_SUCCESS:
        status = context.api.cuLaunchKernel(
            function, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
            shape.block[2], shape.shared_bytes, stream, params, NULL)
        times -= status == CUDA_SUCCESS
    remaining[0] = times
    if pushed:
        popped = leave_context(context)
        return status or popped
    return status


cdef inline int submit_now(
    Function function, Shape* shape, StreamState lane, bint hold_gil, Packed* packed, Py_ssize_t times,
    Capture recording,
) except -1:
    cdef PyObject* heap = <PyObject*>function.heap
    cdef Context* context = &function.heap.scope.context
    cdef CUstream stream = lane.handle
    cdef Py_ssize_t remaining = times
    cdef CUresult status
    cdef bint unordered = claim(<Heap>heap, lane, packed.buffers, packed.buffer_count)
    if unlikely(unordered or recording is not None):
        try:
            if recording is None:
                order_after_origins(lane, packed.buffers, packed.buffer_count)
            else:
                stream = recording.lane.handle
                record_operands(recording, packed.buffers, packed.buffer_count)
                recording.leases.add(function.module)
        except BaseException:
            release(function.heap, lane, packed.buffers, packed.buffer_count)
            raise
    if hold_gil:
        status = enqueue(context, function.handle, shape, stream, packed.params, &remaining)
    else:
        with nogil:
            status = enqueue(context, function.handle, shape, stream, packed.params, &remaining)
    release(<Heap>heap, lane, packed.buffers, packed.buffer_count)
    if recording is None:
        gi_add(&function.heap.scope.launch_count, times - remaining)
    else:
        recording.launches += times - remaining
    if unlikely(status != CUDA_SUCCESS):
        function.heap.scope.check(status, f"launching kernel {function.signature.entry!r}")
    return 0


cdef int submit_with_hooks(
    Function function, Shape* shape, StreamState lane, bint hold_gil, Packed* packed, Py_ssize_t times
) except -1:
    cdef Capture recording = function.heap.timeline.recording()
    cdef Throttle throttle = function.heap.timeline.throttle
    if recording is not None or throttle is None or times == 0:
        return submit_now(function, shape, lane, hold_gil, packed, times, recording)
    check_operands(function, lane, packed)  # a refusal need not wait its turn
    for _ in range(times):
        with function.heap.scope.guard(), throttle.turn(lane):
            submit_now(function, shape, lane, hold_gil, packed, 1, None)
        PyErr_CheckSignals()
    return 0


cdef inline int submit(
    Function function, Shape* shape, StreamState lane, bint hold_gil, Packed* packed, Py_ssize_t times
) except -1:
    """Checks the tenant, the stream and the buffers, and queues the launch `times` over."""
    if unlikely(gi_load(&function.heap.timeline.hook_count) != 0):
        return submit_with_hooks(function, shape, lane, hold_gil, packed, times)
    return submit_now(function, shape, lane, hold_gil, packed, times, None)


cdef int check_operands(Function function, StreamState lane, Packed* packed) except -1:
    claim(function.heap, lane, packed.buffers, packed.buffer_count)
    release(function.heap, lane, packed.buffers, packed.buffer_count)
    return 0


cdef inline int launch(
    Function function, Shape* shape, StreamState lane, bint hold_gil, PyObject** args, Py_ssize_t count
) except -1:
    cdef PyObject* signature = <PyObject*>function.signature
    cdef uint64_t frame[FRAME_PARTS * USUAL_PART_BYTES >> 3]  # words, for their alignment
    cdef Packed packed
    if unlikely(function.signature.part_bytes != USUAL_PART_BYTES):
        return launch_with_large_frame(function, shape, lane, hold_gil, args, count)
    pack(<Signature>signature, args, count, <char*>frame, USUAL_PART_BYTES, &packed)
    return submit(function, shape, lane, hold_gil, &packed, 1)


cdef int launch_with_large_frame(
    Function function, Shape* shape, StreamState lane, bint hold_gil, PyObject** args, Py_ssize_t count
) except -1:
    cdef size_t part_bytes = function.signature.part_bytes
    cdef char* frame = <char*>alloca(FRAME_PARTS * part_bytes)
    cdef Packed packed
    pack(function.signature, args, count, frame, part_bytes, &packed)
    return submit(function, shape, lane, hold_gil, &packed, 1)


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
    if values[3] == NULL:
        return launch(function, &shape, function.heap.timeline.home, False, args, count)
    return launch(
        function, &shape, state_of_stream(function.heap.timeline, <object>values[3]), False, args, count)


cdef Py_ssize_t place_of_keyword(name) except -1:
    names = [GRID, BLOCK, SHARED_BYTES, STREAM]
    if name not in names:
        raise TypeError(f"launch() got an unexpected keyword argument {name!r}")
    return names.index(name)


cdef object configure(Function function, grid, block, shared_bytes, stream, bint hold_gil):
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.lane = state_of_stream(function.heap.timeline, stream)
    function.heap.scope.check_open()
    if stream is not None:
        (<Stream>stream)._check_open()
    function.shape(<PyObject*>grid, <PyObject*>block, <PyObject*>shared_bytes, &launcher.shape)
    launcher.function, launcher.stream, launcher.hold_gil = function, stream, hold_gil
    launcher.vectorcall = <void*>call_launcher
    return launcher


@cython.final
@cython.no_gc_clear
cdef class Launcher:
    """A kernel with its shape and stream settled. Call it with the kernel's arguments."""

    cdef void* vectorcall
    cdef Function function
    cdef StreamState lane
    cdef Shape shape
    cdef bint hold_gil
    cdef object stream  # held, since dropping it would close it
    cdef object __weakref__

    def __init__(self):
        raise TypeError("launchers come from kernel.configure()")

    def __call__(self, *args):
        launch(self.function, &self.shape, self.lane, self.hold_gil, tuple_items(args), len(args))

    def _launch_on(self, stream, tuple args not None):
        """Launches on `stream` instead of the configured one."""
        cdef StreamState lane = state_of_stream(self.function.heap.timeline, stream)
        launch(self.function, &self.shape, lane, self.hold_gil, tuple_items(args), len(args))

    def bind(self, *args):
        """Converts the arguments once, and returns a launch that keeps them."""
        cdef BoundLaunch bound = BoundLaunch.__new__(BoundLaunch)
        cdef Signature signature = self.function.signature
        bound.frame = <char*>PyMem_Malloc(FRAME_PARTS * signature.part_bytes)
        if bound.frame == NULL:
            raise MemoryError
        pack(
            signature, tuple_items(args), len(args), bound.frame, signature.part_bytes,
            &bound.packed)
        check_operands(self.function, self.lane, &bound.packed)
        bound.launcher, bound.args = self, args
        bound.vectorcall = <void*>call_bound
        return bound

    def __repr__(self):
        return f"<Launcher of {describe(self)}>"


cdef str describe(Launcher launcher):
    shared = f", shared_bytes={launcher.shape.shared_bytes}" if launcher.shape.shared_bytes else ""
    return (
        f"{launcher.function.signature.entry!r} for {launcher.function.heap.scope.who}: "
        f"grid={tuple(launcher.shape.grid)}, block={tuple(launcher.shape.block)}{shared}")


@cython.final
@cython.no_gc_clear
cdef class BoundLaunch:
    """A launch with its arguments converted. Each call still checks that its buffers live."""

    cdef void* vectorcall
    cdef Launcher launcher
    cdef Packed packed
    cdef char* frame
    cdef tuple args
    cdef object __weakref__

    def __init__(self):
        raise TypeError("bound launches come from launcher.bind()")

    def __dealloc__(self):
        PyMem_Free(self.frame)

    cdef inline int submit(self, Py_ssize_t times) except -1:
        cdef PyObject* function = <PyObject*>self.launcher.function
        cdef PyObject* lane = <PyObject*>self.launcher.lane
        return submit(
            <Function>function, &self.launcher.shape, <StreamState>lane, self.launcher.hold_gil,
            &self.packed, times)

    def __call__(self):
        self.submit(1)

    def repeat(self, n):
        """Launches `n` times, from a loop in C. It runs at most 1,000 launches ahead of the GPU."""
        cdef Py_ssize_t remaining = PyNumber_Index(n)
        cdef Marker oldest
        if remaining < 0:
            raise ValueError(f"n cannot be negative, but is {n}")
        timeline = self.launcher.function.heap.timeline
        ahead = None
        if remaining > BATCH * BATCHES_AHEAD and timeline.recording() is None:
            ahead = deque()
            self.submit(0)  # a refusal need not wait
            with timeline.scope.guard():
                self.launcher.lane.wait(INFINITY)  # how full the queue is already, nobody can tell
        while remaining > BATCH:
            self.submit(BATCH)
            remaining -= BATCH
            if ahead is not None:
                with timeline.scope.guard():
                    ahead.append(self.launcher.lane.mark())
                    oldest = ahead.popleft() if len(ahead) == BATCHES_AHEAD else None
                    if oldest is not None:
                        oldest.wait(INFINITY)
            PyErr_CheckSignals()
        self.submit(remaining)

    def _placement(self):
        """Returns the tenant's device, its heap and the stream, for measure()."""
        heap = self.launcher.function.heap
        return heap.scope.device, heap, self.launcher.stream or home_stream(heap.timeline)

    def __repr__(self):
        return f"<BoundLaunch of {describe(self.launcher)}>"


# The interpreter calls these two with the arguments where they lie, and builds no tuple. The
# __call__ methods above serve only callers that ask for them by name.

cdef object call_launcher(Launcher self, PyObject** args, size_t count, PyObject* keywords):
    if unlikely(keywords != NULL) and len(<tuple>keywords):
        raise TypeError("a launcher takes only the kernel's arguments, by position")
    cdef PyObject* function = <PyObject*>self.function
    cdef PyObject* lane = <PyObject*>self.lane
    launch(
        <Function>function, &self.shape, <StreamState>lane, self.hold_gil, args, PyVectorcall_NARGS(count))


cdef object call_bound(BoundLaunch self, PyObject** args, size_t count, PyObject* keywords):
    if unlikely(PyVectorcall_NARGS(count) != 0 or (keywords != NULL and len(<tuple>keywords) != 0)):
        raise TypeError("a bound launch takes no arguments")
    self.submit(1)


cdef int enable_vectorcalls() except -1:
    cdef Launcher launcher = Launcher.__new__(Launcher)
    cdef BoundLaunch bound = BoundLaunch.__new__(BoundLaunch)
    gi_enable_vectorcall(launcher, &launcher.vectorcall)
    gi_enable_vectorcall(bound, &bound.vectorcall)
    return 0


enable_vectorcalls()
