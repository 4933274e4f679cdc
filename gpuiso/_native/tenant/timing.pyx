"""Times work on the GPU alone: its streams are held until all of it has been queued."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.context cimport TenantContext
from ..device.cuda cimport CUDA_SUCCESS, CUdeviceptr, CUresult, CUstream, gi_api
from ..host.core cimport (
    GI_EXPIRED, GI_OPENED, gi_gate_enter, gi_gate_leave, gi_latch, gi_latch_create, gi_latch_let_go,
    gi_latch_open, gi_latch_state, gi_latch_wait)
from ..host.threads cimport this_thread
from ..memory.room cimport with_room
from ..streams.events cimport Marker
from ..streams.fence cimport begin_wait, end_wait
from ..streams.resources cimport DEVICE_MEMORY, Lease
from ..streams.stream_state cimport StreamState
from .state cimport TenantState
from .stream cimport Stream
from .submit cimport Work, claimed, submit

from gpuiso._base.sizes import format_size
from gpuiso.errors import ClosedError

cdef str FLUSHING = "flushing the L2 cache"


def time_on_gpu(Stream stream not None, work, bint all_streams, double patience):
    """Calls `work` with idle streams, which are held until it returns or waits, or for `patience`
    seconds. Returns its microseconds, whether the hold lasted, and whether it ran out of patience.
    """
    cdef TenantState tenant = stream.tenant
    cdef uint64_t begun = begin_wait(tenant.fence)
    cdef void* outer = this_thread().latch
    cdef gi_latch_state ending
    cdef Marker start = None
    cdef gi_latch* latch = hold(tenant, stream.state, patience)
    this_thread().latch = latch
    try:
        with tenant.context.guard():
            start = stream.state.record(True)
            if all_streams:
                hold_others(tenant, stream.state, start)
        work()
        with tenant.guard("be measured"):
            ends = mark_others(tenant, stream.state) if all_streams else []
            ends.append(stream.state.record(True))
    finally:
        this_thread().latch = outer
        ending = gi_latch_open(latch, GI_OPENED)
        gi_latch_let_go(latch)
        tenant.streams.timings.discard(start)
    with tenant.context.guard():
        milliseconds = max([start.milliseconds_until(end) for end in ends])
    end_wait(tenant.fence, begun)
    return 1000 * milliseconds, ending == GI_OPENED, ending == GI_EXPIRED


cdef gi_latch* hold(TenantState tenant, StreamState stream, double seconds) except NULL:
    """A host function, unlike a spinning kernel, needs no module and takes no SM."""
    cdef gi_latch* latch = NULL
    cdef CUresult status
    with claimed(tenant, stream, NULL, 0):
        stream.refuse_if_captured()
        latch = gi_latch_create(seconds)
        if latch == NULL:
            raise MemoryError
        with nogil:
            status = tenant.context.api.cuLaunchHostFunc(stream.handle, gi_latch_wait, latch)
        if status != CUDA_SUCCESS:  # After a fault it may be running all the same.
            gi_latch_open(latch, GI_OPENED)
            gi_latch_let_go(latch)
        tenant.context.check(status, "cuLaunchHostFunc")
    return latch


cdef int hold_others(TenantState tenant, StreamState first, Marker start) except -1:
    cdef StreamState other
    tenant.streams.timings.add(start)
    for other in list(tenant.streams.members):
        if other is not first and gi_gate_enter(&other.gate):
            try:
                other.follow_marker(start)
            finally:
                gi_gate_leave(&other.gate)
    return 0


cdef list mark_others(TenantState tenant, StreamState first):
    """Each gets an event of its own, since joining them would take time on the GPU."""
    cdef StreamState other
    cdef list ends = []
    for other in list(tenant.streams.members):
        if other is first:
            continue
        try:
            ends.append(other.record(True))
        except ClosedError:
            first.follow(other)
    return ends


cdef struct Span:
    CUdeviceptr address
    size_t size


cdef CUresult enqueue_flush(gi_api* api, CUstream stream, void* details) noexcept nogil:
    return api.cuMemsetD8Async((<Span*>details).address, 0, (<Span*>details).size, stream)


@cython.final
@cython.no_gc_clear
cdef class CacheFlusher:
    """Overwrites twice the L2 cache's size in memory, which is outside every quota."""

    cdef TenantState tenant
    cdef Lease lease
    cdef Span span

    def __cinit__(self, TenantState tenant not None, /):
        self.tenant, self.span.size = tenant, 2 * tenant.context.device.l2_cache_bytes
        with cython.critical_section(tenant):
            self.lease, tenant.spare_flush = tenant.spare_flush, None
        if self.lease is None:
            with_room(tenant.context.device, tenant.heap, self.span.size, self._allocate)
        self.span.address = <CUdeviceptr>self.lease.resource.handle

    def _allocate(self):
        cdef TenantContext context = self.tenant.context
        cdef CUresult status
        with self.tenant.guard("be measured"):
            with nogil:
                status = context.api.cuMemAlloc(&self.span.address, self.span.size)
            context.check(status, f"allocating {format_size(self.span.size)} for flush_l2")
            self.lease = self.tenant.resources.lease(DEVICE_MEMORY, <void*>self.span.address, None)

    def flush(self, Stream stream not None):
        cdef Work work = Work(
            details=&self.span, steps=self.lease is not None, launches_per_step=0, buffers=NULL,
            buffer_count=0, flags=0, action=<PyObject*>FLUSHING, needs=NULL, fence_gate=NULL)
        submit(self.tenant, stream.state, enqueue_flush, &work)

    def close(self):
        """The worker frees the memory, since that can wait for kernels. While an earlier free does,
        this is kept for the next use, so that they cannot pile up."""
        cdef TenantState tenant = self.tenant
        cdef Lease lease
        lease, self.lease = self.lease, None
        with cython.critical_section(tenant):
            if lease is not None and tenant.dropped_flush in tenant.resources.live:
                tenant.spare_flush, lease = lease, tenant.spare_flush
            elif lease is not None:
                tenant.dropped_flush = lease.resource
        lease = None
        tenant.resources.hand_over_dropped()
