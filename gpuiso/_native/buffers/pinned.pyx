"""Page-locked host memory, which copies can use while the host runs on."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer, PyBuffer_FillInfo

from ..device.cuda cimport CUresult
from ..host.interpreter cimport gi_forbid_new
from ..streams.resources cimport PINNED_PAGES, Lease

import mmap

import numpy as np


@cython.final
@cython.no_gc_clear
cdef class PinnedPages:
    """The base of a pinned array.

    The pages are our own mapping, registered with the driver. Memory from the driver would vanish
    when the tenant closed, under any array that still pointed to it. The mapping is shared: after a
    fork, a write to a private one would move the host to a copy and leave the GPU on the original.
    """

    cdef Lease lease
    cdef TenantState tenant
    cdef object mapping
    cdef void* address
    cdef Py_ssize_t size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.size, False, flags)


def pinned_array(TenantState tenant not None, tuple shape, dtype, nbytes):
    cdef PinnedPages pages = PinnedPages.__new__(PinnedPages)
    cdef Py_buffer view
    cdef CUresult status
    pages.tenant, pages.size = tenant, max(nbytes, 1)
    charge = max(-(-nbytes // mmap.PAGESIZE), 1) * mmap.PAGESIZE
    with tenant.guard("allocate pinned memory"):
        tenant.resources.sweep()
        pages.lease = tenant.resources.charge(tenant.resources.pinned, charge, "asked to pin")
        tenant.resources.hand_over_dropped()
        try:
            pages.mapping = mmap.mmap(-1, pages.size, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS)
        except OSError as error:
            raise MemoryError(f"cannot map {nbytes} bytes of host memory: {error}") from None
        PyObject_GetBuffer(pages.mapping, &view, PyBUF_WRITABLE)
        pages.address = view.buf
        PyBuffer_Release(&view)
        with nogil:
            status = tenant.context.api.cuMemHostRegister(pages.address, pages.size, 0)
        tenant.context.check(status, "cuMemHostRegister")
        tenant.resources.fill(pages.lease, PINNED_PAGES, pages.address, pages.mapping)
    return np.ndarray(shape, dtype, buffer=pages)


cdef int check_pinned(TenantState tenant, array) except -1:
    """Raises unless `array` lies in this tenant's pinned memory."""
    base = array
    while isinstance(base, (np.ndarray, memoryview)):
        base = base.obj if isinstance(base, memoryview) else base.base
    if not isinstance(base, PinnedPages):
        raise ValueError(
            "a non-blocking copy needs a host array from tenant.pinned(); this one is pageable")
    cdef TenantState owner = (<PinnedPages>base).tenant
    if owner is not tenant:
        raise tenant.context.foreign("this pinned array", owner.context.owner)
    return 0


gi_forbid_new(PinnedPages, "pinned arrays come from tenant.pinned()")
