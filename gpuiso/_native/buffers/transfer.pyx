"""Copies and fills. Host arrays arrive here contiguous, and of the operand's size."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY

from ..device.context cimport TenantContext
from ..device.cuda cimport CUresult, gi_api
from ..tenant.allocation cimport Claim, access
from .pinned cimport check_pinned

# The driver may block for all of a pageable copy, so it is cut into pieces that answer Ctrl-C.
cdef size_t PIECE_BYTES = 32 << 20


cdef int check_writable(Allocation target) except -1:
    if target.read_only:
        raise ValueError("this buffer was adopted from a read-only array")
    return 0


cdef int enqueue_host_copy(Claim call, Allocation device, host, bint uploading) except -1:
    cdef TenantContext scope = call.heap.scope
    cdef gi_api* api = scope.context.api
    cdef size_t done = 0, size
    cdef CUresult status
    cdef Py_buffer view
    PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
    try:
        while done < device.size:
            size = min(PIECE_BYTES, device.size - done)
            with nogil:
                if uploading:
                    status = api.cuMemcpyHtoDAsync(
                        device.address + done, <char*>view.buf + done, size, call.stream)
                else:
                    status = api.cuMemcpyDtoHAsync(
                        <char*>view.buf + done, device.address + done, size, call.stream)
            scope.check(status, "cuMemcpyHtoDAsync" if uploading else "cuMemcpyDtoHAsync")
            done += size
            PyErr_CheckSignals()
    finally:
        PyBuffer_Release(&view)
    return 0


cdef int copy_with_host(Allocation device, StreamState lane, host, bint uploading, bint blocking) except -1:
    cdef Claim call
    cdef bint finished = False
    timeline = device.heap.timeline
    timeline.refuse_in_capture("copy from the host" if uploading else "read back")
    if not blocking:
        check_pinned(timeline, host)
    with access(device.heap, lane, (device,)) as call:
        if blocking:
            # Here, where Ctrl-C is answered, and not inside the driver's copy.
            call.await_users()
        elif not uploading:
            call.join_users()
        try:
            enqueue_host_copy(call, device, host, uploading)
            if blocking:
                lane.synchronize(INFINITY)
                finished = True
        finally:
            if not finished:
                timeline.retained.add(host, (lane,))
        timeline.sweep()
    return 0


cdef int upload(Allocation target, StreamState lane, source, bint blocking) except -1:
    check_writable(target)
    return copy_with_host(target, lane, source, True, blocking)


cdef int download(Allocation source, StreamState lane, target, bint blocking) except -1:
    return copy_with_host(source, lane, target, False, blocking)


cdef int copy_on_device(Allocation target, Allocation source, StreamState lane, bint blocking) except -1:
    cdef TenantContext scope = target.heap.scope
    cdef Claim call
    cdef CUresult status
    check_writable(target)
    with access(target.heap, lane, (target, source)) as call:
        if target.size == 0 or target.address == source.address:
            return 0
        if max(target.address, source.address) - min(target.address, source.address) < target.size:
            raise ValueError("the source and the destination overlap; copy through another buffer")
        if blocking:
            call.await_users()
        with nogil:
            status = scope.context.api.cuMemcpyDtoDAsync(
                target.address, source.address, target.size, call.stream)
        scope.check(status, "cuMemcpyDtoDAsync")
        if blocking and call.recording is None:
            lane.synchronize(INFINITY)
    return 0


cdef int fill(Allocation target, StreamState lane, unsigned char byte) except -1:
    cdef TenantContext scope = target.heap.scope
    cdef Claim call
    cdef CUresult status
    check_writable(target)
    with access(target.heap, lane, (target,)) as call:
        if target.size:
            call.join_users()
            with nogil:
                status = scope.context.api.cuMemsetD8Async(
                    target.address, byte, target.size, call.stream)
            scope.check(status, "cuMemsetD8Async")
    return 0
