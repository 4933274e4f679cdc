"""Copies and fills. Host arrays arrive here contiguous, and of the buffer's size."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject

from ..device.cuda cimport CUdeviceptr, CUresult, CUstream, gi_api
from ..host.interpreter cimport tuple_items
from ..tenant.submit cimport AFTER_USERS, BLOCKING, HOST_MEMORY, Enqueue, Work, submit
from .pinned cimport check_pinned

# The driver may block for all of a pageable copy, so it is cut into pieces that answer Ctrl-C.
cdef size_t PIECE_BYTES = 32 << 20

# What is left of a transfer. A fill's source is its byte.
cdef struct Transfer:
    CUdeviceptr target, source
    size_t size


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


cdef CUresult enqueue_fill(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Transfer* fill = <Transfer*>details
    return api.cuMemsetD8Async(fill.target, <unsigned char>fill.source, fill.size, stream)


cdef int submit_transfer(
    tuple buffers, StreamState stream, Enqueue enqueue, str call, Transfer transfer,
    Py_ssize_t steps, int flags, host=None,
) except -1:
    cdef Work work = Work(
        details=&transfer, steps=steps, launches_per_step=0, buffers=tuple_items(buffers),
        buffer_count=len(buffers), flags=flags, action=<PyObject*>call,
        needs=NULL)
    if host is not None:
        work.needs = <PyObject*>host
    return submit((<Allocation>buffers[0]).tenant, stream, enqueue, &work)


cdef int check_writable(Allocation target) except -1:
    if target.read_only:
        raise ValueError("this buffer was adopted from a read-only array")
    return 0


cdef int copy_with_host(
    Allocation device, StreamState stream, host, bint uploading, bint blocking
) except -1:
    cdef Py_ssize_t pieces = (device.size + PIECE_BYTES - 1) // PIECE_BYTES
    cdef int flags = HOST_MEMORY | (BLOCKING if blocking else 0 if uploading else AFTER_USERS)
    cdef Py_buffer view
    device.tenant.captures.refuse("copy from the host" if uploading else "read back")
    if not blocking:
        check_pinned(device.tenant, host)
    PyObject_GetBuffer(host, &view, PyBUF_SIMPLE)
    try:
        if uploading:
            return submit_transfer(
                (device,), stream, enqueue_upload, "cuMemcpyHtoDAsync",
                Transfer(device.address, <CUdeviceptr>view.buf, device.size), pieces, flags, host)
        return submit_transfer(
            (device,), stream, enqueue_download, "cuMemcpyDtoHAsync",
            Transfer(<CUdeviceptr>view.buf, device.address, device.size), pieces, flags, host)
    finally:
        PyBuffer_Release(&view)


cdef int upload(Allocation target, StreamState stream, source, bint blocking) except -1:
    check_writable(target)
    return copy_with_host(target, stream, source, True, blocking)


cdef int download(Allocation source, StreamState stream, target, bint blocking) except -1:
    return copy_with_host(source, stream, target, False, blocking)


cdef int copy_on_device(
    Allocation target, Allocation source, StreamState stream, bint blocking
) except -1:
    cdef size_t gap = max(target.address, source.address) - min(target.address, source.address)
    cdef bint needed = target.size != 0 and gap != 0
    check_writable(target)
    if needed and gap < target.size:
        target.check_live()  # A freed buffer's address may be the other's by now.
        source.check_live()
        raise ValueError("the source and the destination overlap; copy through another buffer")
    return submit_transfer(
        (target, source), stream, enqueue_device_copy, "cuMemcpyDtoDAsync",
        Transfer(target.address, source.address, target.size), needed,
        BLOCKING if blocking and needed else 0)


cdef int fill(Allocation target, StreamState stream, unsigned char byte) except -1:
    check_writable(target)
    return submit_transfer(
        (target,), stream, enqueue_fill, "cuMemsetD8Async",
        Transfer(target.address, byte, target.size), target.size != 0,
        AFTER_USERS if target.size else 0)
