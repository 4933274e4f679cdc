# How a packed launch reaches submit(). Fields that never change are passed on as `<Type>pointer`,
# which spares Cython's reference counting.

from cpython.object cimport PyObject

from ..device.cuda cimport CUfunction, CUresult, CUstream, gi_api
from ..host.core cimport gi_gate, unlikely
from ..streams.stream_state cimport StreamState
from ..tenant.state cimport TenantState
from ..tenant.submit cimport HOLD_GIL, THROTTLED, Enqueue, Work, submit
from .arguments cimport Packed, name_refused_buffer
from .function cimport FENCED, Function, Shape


cdef extern from "<alloca.h>":
    void* alloca(size_t size) nogil

cdef struct Launch:
    CUfunction function
    Shape* shape
    void** params
    int next_kinds, later_kinds  # only where the shape has kinds


cdef CUresult enqueue_with_kinds(gi_api* api, CUstream stream, void* details) noexcept nogil
cdef int kinds_in_graphs(Function function, int kinds) noexcept
cdef int submit_fenced(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed packed) except -1
cdef int submit_with_kinds(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed packed,
    Py_ssize_t times) except -1


cdef inline CUresult enqueue_launch(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Launch* launch = <Launch*>details
    cdef Shape* shape = launch.shape
    return api.cuLaunchKernel(
        launch.function, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0],
        shape.block[1], shape.block[2], shape.shared_bytes, stream, launch.params, NULL)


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


cdef inline int submit_launch(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed* packed,
    PyObject** args,
) except -1:
    """`args` are for naming a refused buffer, and may be NULL."""
    cdef Launch launch
    cdef bint failed = True
    try:  # Unlike `except`, this costs nothing while nothing is raised.
        if not unlikely(shape.kinds):
            launch.function, launch.shape, launch.params = function.handle, shape, packed.params
            submit_as(enqueue_launch, &launch, function, stream, hold_gil, packed, 1, NULL)
        elif shape.kinds & FENCED:
            submit_fenced(function, shape, stream, hold_gil, packed[0])
        else:
            submit_with_kinds(function, shape, stream, hold_gil, packed[0], 1)
        failed = False
    finally:
        if failed:
            name_refused_buffer(function.signature, args)
    return 0
