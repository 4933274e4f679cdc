"""Copies and fills. Host arrays arrive here contiguous, and of the buffer's size."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from ..device.cuda cimport CUcontext, CUdeviceptr, CUresult, CUstream, gi_api
from ..host.interpreter cimport tuple_items
from ..streams.fence cimport begin_wait, end_wait
from ..tenant.submit cimport AFTER_USERS, BLOCKING, HOST_MEMORY, Enqueue, Work, submit
from .pinned cimport check_pinned

# The driver may block for all of a pageable copy, so it is cut into pieces that answer Ctrl-C.
cdef size_t PIECE_BYTES = 32 << 20

cdef dict MEMSETS = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}

# What is left of a transfer.
cdef struct Transfer:
    CUdeviceptr target, source
    size_t size

cdef struct PeerCopy:
    Transfer transfer
    CUcontext target_context, source_context

# The driver fills with units of up to 4 bytes. A longer pattern is written once, a unit at a time,
# and then copied onto what follows it, doubling each time.
cdef struct Fill:
    CUdeviceptr target
    size_t size, done
    const char* pattern
    size_t period, unit


cdef Transfer next_piece(void* details) noexcept nogil:
    cdef Transfer* rest = <Transfer*>details
    cdef Transfer piece = Transfer(rest.target, rest.source, min(rest.size, PIECE_BYTES))
    rest[0] = Transfer(rest.target + piece.size, rest.source + piece.size, rest.size - piece.size)
    return piece


cdef CUresult enqueue_upload(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Transfer piece = next_piece(details)
    return api.cuMemcpyHtoDAsync(piece.target, <void*>piece.source, piece.size, stream)


cdef CUresult enqueue_download(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Transfer piece = next_piece(details)
    return api.cuMemcpyDtoHAsync(<void*>piece.target, piece.source, piece.size, stream)


cdef CUresult enqueue_device_copy(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Transfer* copy = <Transfer*>details
    return api.cuMemcpyDtoDAsync(copy.target, copy.source, copy.size, stream)


cdef CUresult enqueue_peer_copy(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef PeerCopy* copy = <PeerCopy*>details
    return api.cuMemcpyPeerAsync(
        copy.transfer.target, copy.target_context, copy.transfer.source, copy.source_context,
        copy.transfer.size, stream)


cdef size_t after_step(Fill* fill, size_t start) noexcept nogil:
    """How much is filled after the step that begins at `start`."""
    cdef size_t end = start + fill.unit
    if fill.period == fill.unit:
        return fill.size
    if start >= fill.period:
        return min(2 * start, fill.size)
    while end < fill.period and memcmp(fill.pattern + start, fill.pattern + end, fill.unit) == 0:
        end += fill.unit
    return end


cdef CUresult enqueue_fill(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Fill* fill = <Fill*>details
    cdef size_t start = fill.done, count
    cdef unsigned int value = 0
    fill.done = after_step(fill, start)
    if start >= fill.period:
        return api.cuMemcpyDtoDAsync(fill.target + start, fill.target, fill.done - start, stream)
    memcpy(&value, fill.pattern + start, fill.unit)
    count = (fill.done - start) >> (fill.unit >> 1)
    if fill.unit == 1:
        return api.cuMemsetD8Async(fill.target + start, <unsigned char>value, count, stream)
    if fill.unit == 2:
        return api.cuMemsetD16Async(fill.target + start, <unsigned short>value, count, stream)
    return api.cuMemsetD32Async(fill.target + start, value, count, stream)


cdef int submit_transfer(
    tuple buffers, StreamState stream, Enqueue enqueue, str call, void* details,
    Py_ssize_t steps, int flags, host=None,
) except -1:
    cdef Work work = Work(
        details=details, steps=steps, launches_per_step=0, buffers=tuple_items(buffers),
        buffer_count=len(buffers), flags=flags, action=<PyObject*>call,
        needs=NULL, fence_gate=NULL)
    if host is not None:
        work.needs = <PyObject*>host
    return submit((<Allocation>buffers[0]).tenant, stream, enqueue, &work)


cdef int check_writable(Allocation target) except -1:
    if target.read_only:
        raise ValueError(
            "this buffer is read-only: it was shared with its tenant, or adopted from a read-only "
            "array. tenant.to_device(buffer) makes a copy that can be written.")
    return 0


cdef int copy_with_host(
    Allocation device, StreamState stream, host, bint uploading, bint blocking
) except -1:
    cdef Py_ssize_t pieces = (device.byte_count + PIECE_BYTES - 1) // PIECE_BYTES
    cdef int flags = HOST_MEMORY | (BLOCKING if blocking else 0 if uploading else AFTER_USERS)
    cdef Py_buffer view
    cdef Transfer copy
    if blocking:
        device.tenant.captures.refuse("copy from the host" if uploading else "read back")
    else:
        check_pinned(device.tenant, host)
    PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
    try:
        if uploading:
            copy = Transfer(device.address, <CUdeviceptr>view.buf, device.byte_count)
            return submit_transfer(
                (device,), stream, enqueue_upload, "cuMemcpyHtoDAsync", &copy, pieces, flags, host)
        copy = Transfer(<CUdeviceptr>view.buf, device.address, device.byte_count)
        return submit_transfer(
            (device,), stream, enqueue_download, "cuMemcpyDtoHAsync", &copy, pieces, flags, host)
    finally:
        PyBuffer_Release(&view)


cdef int upload(Allocation target, StreamState stream, source, bint blocking) except -1:
    check_writable(target)
    return copy_with_host(target, stream, source, True, blocking)


cdef int download(Allocation source, StreamState stream, target, bint blocking) except -1:
    cdef uint64_t begun = begin_wait(source.tenant.fence)
    copy_with_host(source, stream, target, False, blocking)
    return end_wait(source.tenant.fence, begun) if blocking else 0


cdef bint check_copy(Allocation target, Allocation source) except -1:
    """Raises if the copy cannot be made. Returns whether it would move anything."""
    cdef size_t gap = max(target.address, source.address) - min(target.address, source.address)
    check_writable(target)
    if 0 < gap < target.byte_count:
        target.check_live()  # A freed buffer's address may be the other's by now.
        source.check_live()
        raise ValueError("the source and the destination overlap; copy through another buffer")
    return target.byte_count != 0 and gap != 0


cdef int copy_on_device(
    Allocation target, Allocation source, StreamState stream, bint blocking
) except -1:
    cdef bint needed = check_copy(target, source)
    cdef Transfer copy = Transfer(target.address, source.address, target.byte_count)
    return submit_transfer(
        (target, source), stream, enqueue_device_copy, "cuMemcpyDtoDAsync", &copy, needed,
        BLOCKING if blocking and needed else 0)


cdef int copy_from_peer(Allocation target, Allocation source, StreamState stream) except -1:
    """Queues a copy as the target's tenant. The caller holds the source, and orders streams."""
    cdef PeerCopy copy = PeerCopy(
        Transfer(target.address, source.address, target.byte_count),
        target.tenant.context.ref.handle, source.tenant.context.ref.handle)
    if copy.target_context == copy.source_context:
        return submit_transfer(
            (target,), stream, enqueue_device_copy, "cuMemcpyDtoDAsync", &copy.transfer, 1, 0)
    return submit_transfer((target,), stream, enqueue_peer_copy, "cuMemcpyPeerAsync", &copy, 1, 0)


cdef int fill(Allocation target, StreamState stream, bytes item) except -1:
    """Repeats `item`, a whole number of which make up the target."""
    cdef Fill plan = Fill(target.address, target.byte_count, 0, item, 1, 4)
    cdef Py_ssize_t steps = 0
    cdef size_t done = 0
    check_writable(target)
    if len(item) > 1:
        plan.period = (item + item).index(item, 1)
    while (plan.period | plan.target) % plan.unit:
        plan.unit >>= 1
    while done < plan.size:
        done = after_step(&plan, done)
        steps += 1
    return submit_transfer(
        (target,), stream, enqueue_fill, MEMSETS[plan.unit] if steps == 1 else "filling a buffer",
        &plan, steps, AFTER_USERS if steps else 0)
