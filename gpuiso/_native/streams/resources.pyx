"""What must outlive a tenant's queued work: driver objects, and Python objects that own memory.

Finalizers only queue things here. The driver calls that follow are made under a context guard, by
a later call of the tenant's or, failing that, by the worker.
"""

cimport cython

from ..device.cuda cimport CUdeviceptr, CUgraph, CUgraphExec, CUmodule, CUresult, gi_api
from ..host.core cimport gi_gate_is_shut, gi_load
from ..host.threads cimport clock_now, pause, refuse_reentry, this_thread
from ..host.worker cimport defer
from .backlog cimport drain

from collections import deque

from gpuiso.errors import ClosedError, DeviceFaultError, QuotaExceededError

# A busy tenant cleans up after itself, at moments that it chooses, and needs no other thread.
cdef double SECONDS_BEFORE_THE_WORKER = 0.25

cdef dict RELEASE_CALLS = {
    MODULE: "cuModuleUnload",
    GRAPH: "cuGraphDestroy",
    GRAPH_EXEC: "cuGraphExecDestroy",
    PINNED_PAGES: "cuMemHostUnregister",
    DEVICE_MEMORY: "cuMemFree",
}


@cython.final
cdef class Resource:
    """A driver object that queued work may need."""


@cython.final
@cython.no_gc_clear
cdef class Lease:
    """Keeps a Resource. It is released once the lease is gone and the work queued is done."""

    def __dealloc__(self):
        cdef bint live = self.resources is not None and self.resource in self.resources.live
        if self.resource is not None and self.resource.allowance is not None:
            self.resource.allowance.add(-self.resource.charge, self.resource.charge * live)
        if live:
            # The driver itself keeps a destroyed graph until its launches have finished.
            if self.resource.kind in (GRAPH, GRAPH_EXEC):
                self.resources.dropped_graphs.append(self.resource)
            else:
                self.resources.dropped.append(self.resource)
            self.resources.clean_up_later()


cdef Lease new_lease():
    cdef Lease lease = Lease.__new__(Lease)
    lease.resource = Resource.__new__(Resource)
    return lease


@cython.final
@cython.no_gc_clear
cdef class Resources:
    def __cinit__(self, StreamSet streams not None):
        self.context, self.streams = streams.context, streams
        self.live, self.dropped, self.dropped_graphs = {}, deque(), deque()
        self.disposals, self.retained = Backlog(), Backlog()
        self.lock = Lock("resources")
        self.modules = Allowance("module_limit", "unload() some kernels and drop their handles")
        self.pinned = Allowance("pinned_limit", "Drop some pinned arrays")

    cdef Lease lease(self, ResourceKind kind, void* handle, backing):
        cdef Lease lease = new_lease()
        self.fill(lease, kind, handle, backing)
        return lease

    cdef Lease instantiate(self, CUgraph graph):
        """Returns the lease of a new executable graph."""
        cdef CUgraphExec executable = NULL
        cdef CUresult status
        with nogil:
            status = self.context.api.cuGraphInstantiateWithFlags(&executable, graph, 0)
        self.context.check(status, "cuGraphInstantiateWithFlags")
        return self.lease(GRAPH_EXEC, executable, None)

    cdef Lease charge(self, Allowance allowance, nbytes, str request):
        """Returns a lease that has yet to be filled. Dropping it refunds the charge."""
        cdef Lease lease = new_lease()
        cdef bint possible = nbytes <= allowance.limit
        cdef double start = clock_now()
        if not (possible and allowance.take(nbytes)):
            if possible:  # Queued work may be all that keeps what was dropped.
                self.retained.wait()
                self.retained.collect([], True)
            # Before the last try, as it runs Python. Without the GIL, only then is what the worker
            # has dropped for this thread finalized.
            refusal = f"{self.context.who} {request} {allowance.refusal(nbytes)}"
            if not (possible and allowance.take(nbytes)):
                raise self.context.rejected(QuotaExceededError(refusal))
        lease.resource.allowance, lease.resource.charge = allowance, nbytes
        while allowance.awaits_release():
            self.sweep()
            self.disposals.wait()
            self.release_dropped()
            if this_thread().calls > 1 and allowance.awaits_release():
                raise refuse_reentry("a release")
            pause(start)
        return lease

    cdef int fill(self, Lease lease, ResourceKind kind, void* handle, backing) except -1:
        lease.resource.kind, lease.resource.handle, lease.resource.backing = kind, handle, backing
        self.live[lease.resource] = None
        lease.resources = self
        return 0

    cdef int retain(self, item, streams) except -1:
        """Keeps `item` until the work queued on `streams` is done."""
        self.retained.add(item, streams)
        return self.clean_up_later()

    cdef int clean_up_later(self, bint at_once=False) except -1:
        if gi_gate_is_shut(&self.context.gate) or gi_load(&self.context.driver.failure):
            return 0  # Closing releases everything.
        return defer(self._clean_up, 0 if at_once else SECONDS_BEFORE_THE_WORKER)

    cdef int hand_over_dropped(self) except -1:
        """Has the worker release them now, for a caller that must not stall in the driver."""
        if self.dropped or self.dropped_graphs or not self.disposals.is_empty():
            self.clean_up_later(True)
        return 0

    def _clean_up(self):
        try:
            with self.context.guard():
                self.sweep()
                self.release_dropped()
                return not (self.dropped_graphs or self.is_waiting())
        except (ClosedError, DeviceFaultError):
            return True

    cdef bint is_waiting(self) except -1:
        return (
            self.retained.is_waiting() or self.disposals.is_waiting() or self.streams.is_draining())

    cdef int begin_disposal(self) except -1:
        # One batch at a time, since each costs a query of every stream.
        if self.dropped and self.disposals.is_empty():
            self.disposals.add(drain(self.dropped), list(self.streams.members))
        return self.disposals.mark()

    cdef int sweep(self) except -1:
        """Lets go of closed streams, and of what finished work held. It never waits for work."""
        self.streams.sweep()
        if not self.retained.is_empty():
            self.retained.collect([])
        self.begin_disposal()
        if self.is_waiting() and not this_thread().in_background:
            self.clean_up_later()
        return 0

    cdef int release(self, Resource resource) except -1:
        cdef gi_api* api = self.context.api
        cdef CUresult status
        with nogil:
            if resource.kind == MODULE:
                status = api.cuModuleUnload(<CUmodule>resource.handle)
            elif resource.kind == GRAPH:
                status = api.cuGraphDestroy(<CUgraph>resource.handle)
            elif resource.kind == GRAPH_EXEC:
                status = api.cuGraphExecDestroy(<CUgraphExec>resource.handle)
            elif resource.kind == DEVICE_MEMORY:
                status = api.cuMemFree(<CUdeviceptr>resource.handle)
            else:
                status = api.cuMemHostUnregister(resource.handle)
        self.context.check_cleanup(status, RELEASE_CALLS[resource.kind])
        del self.live[resource]
        resource.backing = None
        if resource.allowance is not None:
            resource.allowance.add(0, -resource.charge)
        return 0

    cdef int release_each(self, list resources, retry) except -1:
        """Those that a failure leaves go on the deque `retry`."""
        try:
            while resources:
                self.release(resources[-1])
                resources.pop()
        finally:
            retry.extend(resources)
        return 0

    cdef int release_graphs(self) except -1:
        return self.release_each(drain(self.dropped_graphs), self.dropped_graphs)

    cdef int release_disposed(self) except -1:
        cdef list ready = []
        try:
            self.disposals.collect(ready)
        finally:
            if ready:
                self.release_each([each for batch in ready for each in batch], self.dropped)
        return 0

    cdef int release_dropped(self) except -1:
        """After a sweep, releases the driver objects that nothing needs any more.

        The driver may stall on other tenants' work to do so. That keeps this out of launches,
        allocations and waits.
        """
        if not self.lock.acquire_if_safe():
            return 0
        try:
            if self.dropped_graphs:
                self.release_graphs()
            self.release_disposed()
            if self.dropped:
                self.begin_disposal()
                self.release_disposed()
        finally:
            self.lock.release()
        return 0

    cdef int close(self) except -1:
        """Releases everything. All work must have finished."""
        self.retained.close()
        self.disposals.close()
        for resource in reversed(list(self.live)):
            self.release(resource)
        self.dropped.clear()
        self.dropped_graphs.clear()
        return 0
