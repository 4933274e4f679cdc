"""The checks and the stream ordering for memory that passes to or from another library."""

cimport cython
from cpython.number cimport PyNumber_Index

from ..device cimport cuda
from ..device.context cimport TenantContext
from ..host.core cimport gi_slot_hold, gi_slot_release
from ..device.cuda cimport CUcontext, CUdeviceptr, CUpointer_attribute, CUresult, CUstream
from .dlpack cimport make_capsule
from ..streams.stream_state cimport new_stream_state
from ..tenant.allocation cimport access, refuse_allocation, retire
from ..streams.timeline cimport Lease

from gpuiso.errors import UnsupportedError

cdef int LEGACY_STREAM = 1  # as both protocols spell it
cdef int NO_ORDERING = -1


def refuse_if_isolated(TenantContext scope not None, str action):
    scope.check_open()
    if scope.owns_context:
        raise UnsupportedError(
            f"{scope.who} cannot {action}: it is CONTEXT_ISOLATED, with a context of its own, "
            "and other libraries work in the primary context. Copy through the host, or use a "
            "STREAM_ISOLATED tenant.")


@cython.final
@cython.no_gc
cdef class Export:
    """A DLPack consumer's pin. It keeps the memory through free() and the tenant's closing."""

    cdef Allocation root
    cdef object producer

    def __dealloc__(self):
        if self.root is not None:
            if gi_slot_release(self.root.slot):
                retire(self.root)
            self.root.heap.end_export(<uintptr_t><void*>self)


cdef Export hold_for_export(Allocation root):
    cdef Export export = Export.__new__(Export)
    export.producer = root.heap.borrowed.get(root.key)
    if isinstance(export.producer, Lease):
        raise BufferError("a module's variable cannot outlive its tenant; export a copy")
    root.exported = True
    if not gi_slot_hold(root.slot, root.key):
        refuse_allocation(root.heap, root)
    root.heap.exports[<uintptr_t><void*>export] = root.address
    export.root = root
    return export


cdef StreamState tracked_lane(Heap heap, uintptr_t handle):
    """The lane for a consumer's stream, if that is sure to exist when the buffer is freed."""
    if handle <= <uintptr_t>LEGACY_STREAM:
        if heap.timeline.home.handle == NULL:
            return heap.timeline.home
        with cython.critical_section(heap):
            if heap.default_lane is not None:
                return heap.default_lane
        # Kept out of the timeline, or the tenant's synchronize() would wait for others' work.
        lane = new_stream_state(heap.timeline.events, NULL, 0, False)
        twin = new_stream_state(heap.timeline.events, NULL, 0, False)
        with cython.critical_section(heap):
            if heap.default_lane is None:
                heap.default_lane, heap.interface_lane = lane, twin
            return heap.default_lane
    for lane in list(heap.timeline.lanes):
        if <uintptr_t>(<StreamState>lane).handle == handle and not (<StreamState>lane).sealed:
            return lane
    return None


cdef int order_consumer(Allocation operand, uintptr_t handle, StreamState consumer) except -1:
    cdef StreamState follower = consumer or new_stream_state(operand.origin.events, <CUstream>handle, 0, False)
    for lane in operand.users():
        follower.follow(lane)
    if consumer is not None and consumer is not operand.origin:
        operand.note_user(consumer)
    return 0


cdef object export_dlpack(Allocation operand, tuple shape, dtype, stream, bint versioned):
    cdef Heap heap = operand.heap
    stream = LEGACY_STREAM if stream is None else PyNumber_Index(stream)
    if stream < NO_ORDERING:
        raise ValueError(f"stream must be a stream's handle, 1, 2, -1 or None, not {stream}")
    refuse_if_isolated(heap.scope, "export a buffer")
    with heap.timeline.guard("export a buffer"):
        capsule = make_capsule(
            hold_for_export(operand.root()), operand.address if operand.size else 0, shape, dtype,
            heap.scope.device.ordinal, versioned, operand.read_only)
        if stream != NO_ORDERING:
            order_consumer(operand, stream, tracked_lane(heap, stream))
    return capsule


cdef dict export_array_interface(Allocation operand, tuple shape, dtype):
    cdef Heap heap = operand.heap
    cdef StreamState home = heap.timeline.home
    refuse_if_isolated(heap.scope, "export a buffer")
    heap.timeline.refuse_in_capture("export a buffer")
    with access(heap, home, (operand,)):
        default = tracked_lane(heap, LEGACY_STREAM)
        # The protocol names one stream, so that one must stand for all of them. Not for what an
        # earlier reading added, or every exporting tenant's stream would wait for the others'.
        for lane in operand.users():
            if lane is not heap.interface_lane:
                home.follow(lane)
        # PyTorch reads no stream from it, and works on the default one unless told otherwise.
        order_consumer(operand, LEGACY_STREAM, heap.interface_lane or default)
    return {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "strides": None,
        "data": (operand.address if operand.size else 0, operand.read_only),
        "stream": <uintptr_t>home.handle or LEGACY_STREAM,
    }


cdef int check_adoptable(Heap heap, uintptr_t address) except -1:
    """Asks the driver what the address really is, whatever its producer says."""
    cdef TenantContext scope = heap.scope
    cdef CUcontext context = NULL
    cdef unsigned int memory_type = 0
    cdef int ordinal = -1
    cdef CUdeviceptr start = 0
    cdef CUpointer_attribute[4] attributes = [
        cuda.CU_POINTER_ATTRIBUTE_CONTEXT, cuda.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        cuda.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, cuda.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR]
    cdef void* answers[4]
    cdef CUresult status
    answers[:] = [<void*>&context, <void*>&memory_type, <void*>&ordinal, <void*>&start]
    with nogil:
        status = scope.context.api.cuPointerGetAttributes(4, attributes, answers, address)
    scope.check(status, "cuPointerGetAttributes")
    owner = scope.device.segment_owners.get(start, scope.owner)
    if owner != scope.owner:
        raise scope.foreign("this array's memory", owner)
    if memory_type != cuda.CU_MEMORYTYPE_DEVICE:
        raise ValueError(f"cannot adopt {address:#x}: the driver says that it is not device memory")
    if ordinal != scope.device.ordinal:
        raise ValueError(
            f"cannot adopt memory on device {ordinal}: {scope.who} is on device "
            f"{scope.device.ordinal}")
    # Memory from a pool belongs to no context.
    if context != NULL and context != scope.context.handle:
        raise ValueError("cannot adopt memory of a context other than the primary one")
    return 0


cdef int follow_producer(StreamState lane, uintptr_t producer_stream) except -1:
    return lane.follow(new_stream_state(lane.events, <CUstream>producer_stream, 0, False))
