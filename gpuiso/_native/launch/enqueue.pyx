"""The launches that leave the plain path of enqueue.pxd: fenced ones, and those with kinds."""

from libc.stdint cimport uint64_t

from ..device.cuda cimport CUlaunchAttribute, CUlaunchConfig
from ..host.core cimport gi_load
from ..streams.fence cimport Fence
from ..tenant.allocation cimport Allocation
from .bounds cimport Bounds, Settings, fill_bounds
from .function cimport EMPTY, OVERLAPPING, check_for_fence
from .kinds cimport MOST_ATTRIBUTES, fill_config

cdef int OVERLAP_IN_GRAPHS_SINCE = 12030


cdef CUresult enqueue_with_kinds(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Launch* launch = <Launch*>details
    cdef CUlaunchAttribute attributes[MOST_ATTRIBUTES]
    cdef CUlaunchConfig config
    fill_config(&config, attributes, launch.shape, launch.next_kinds)
    config.hStream, launch.next_kinds = stream, launch.later_kinds
    return api.cuLaunchKernelEx(&config, launch.function, launch.params, NULL)


cdef int kinds_in_graphs(Function function, int kinds) noexcept:
    if function.tenant.context.driver.version < OVERLAP_IN_GRAPHS_SINCE:
        return kinds & ~OVERLAPPING
    return kinds


cdef int submit_fenced(
    Function function, Shape* shape, StreamState stream, bint hold_gil, Packed packed
) except -1:
    """Adds the parameter that has the bounds."""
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
        return submit_with_kinds(function, shape, stream, hold_gil, packed, 1)
    launch.function, launch.shape, launch.params = function.handle, shape, params
    return submit_as(
        enqueue_launch, &launch, function, stream, hold_gil, &packed, 1, &(<Fence>fence).launches)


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
        else:
            launch.next_kinds = launch.later_kinds = kinds_in_graphs(function, shape.kinds)
    if settles:
        launch.next_kinds &= ~OVERLAPPING
    submit_as(enqueue_with_kinds, &launch, function, stream, hold_gil, &packed, times, fence_gate)
    for i in range(packed.buffer_count if settles and times else 0):
        if is_unsettled(<Allocation>packed.buffers[i], stream):
            (<Allocation>packed.buffers[i]).root().settled = True
    return 0


cdef inline bint is_unsettled(Allocation buffer, StreamState stream) except -1:
    return buffer.origin is stream and not buffer.root().settled
