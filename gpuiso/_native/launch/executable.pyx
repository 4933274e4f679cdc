"""An executable graph, and its replay: first the updates of the nodes that have changed."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from ..device.cuda cimport CUDA_SUCCESS, CUresult, CUstream, gi_api
from ..host.interpreter cimport gi_forbid_new
from ..tenant.submit cimport HOLD_GIL, THROTTLED, Work, submit
from .function cimport EMPTY, Shape
from .prepared cimport Prepared

cdef str REPLAYING = "cuGraphLaunch"
cdef str UPDATING = "updating and replaying a graph"


@cython.final
@cython.no_gc_clear
cdef class Executable:
    def __dealloc__(self):
        PyMem_Free(self.nodes)


cdef Executable new_executable(Lease lease, Py_ssize_t node_count):
    cdef Executable executable = Executable.__new__(Executable)
    executable.lease, executable.handle = lease, <CUgraphExec>lease.resource.handle
    pthread_mutex_init(&executable.mutex, NULL)
    executable.node_count = node_count
    executable.nodes = <Node*>PyMem_Calloc(node_count, sizeof(Node))
    if executable.nodes == NULL:
        raise MemoryError
    return executable


cdef void fill_node_params(CUDA_KERNEL_NODE_PARAMS* params, PyObject* launch) noexcept nogil:
    cdef Shape* shape = &(<Prepared>launch).shape
    params[0] = CUDA_KERNEL_NODE_PARAMS(
        (<Prepared>launch).function.handle, shape.grid[0], shape.grid[1], shape.grid[2],
        shape.block[0], shape.block[1], shape.block[2], shape.shared_bytes,
        (<Prepared>launch).packed.params, NULL, NULL, NULL)


cdef inline CUresult update(
    gi_api* api, CUgraphExec executable, Node* node, PyObject* launch
) noexcept nogil:
    cdef bint has_grid = not (<Prepared>launch).shape.kinds & EMPTY
    cdef CUDA_KERNEL_NODE_PARAMS params
    cdef CUresult status
    if has_grid and node.serial != (<Prepared>launch).serial:
        fill_node_params(&params, launch)
        node.serial = 0
        status = api.cuGraphExecKernelNodeSetParams(executable, node.handle, &params)
        if status != CUDA_SUCCESS:
            return status
        node.serial = (<Prepared>launch).serial
    if node.enabled != has_grid:
        status = api.cuGraphNodeSetEnabled(executable, node.handle, has_grid)
        if status != CUDA_SUCCESS:
            return status
        node.enabled = has_grid
    return CUDA_SUCCESS


cdef CUresult enqueue_replay(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Replay* replay = <Replay*>details
    cdef CUgraphExec handle = (<Executable>replay.executable).handle
    cdef Node* nodes = (<Executable>replay.executable).nodes
    cdef CUresult status = CUDA_SUCCESS
    cdef Py_ssize_t i
    pthread_mutex_lock(&(<Executable>replay.executable).mutex)
    for i in range((<Executable>replay.executable).node_count):
        status = update(api, handle, nodes + i, replay.launches[i])
        if status != CUDA_SUCCESS:
            break
    else:
        status = api.cuGraphLaunch(handle, stream)
    pthread_mutex_unlock(&(<Executable>replay.executable).mutex)
    return status


cdef int submit_replay(TenantState tenant, StreamState stream, Replay* replay) except -1:
    cdef Work work = Work(
        details=replay, steps=replay.times, launches_per_step=replay.kernels,
        buffers=replay.buffers, buffer_count=replay.buffer_count,
        flags=THROTTLED | (HOLD_GIL if replay.hold_gil else 0),
        action=<PyObject*>REPLAYING, needs=NULL, fence_gate=NULL)
    if (<Executable>replay.executable).node_count:
        work.action = <PyObject*>UPDATING
    if tenant.fence is not None:
        tenant.fence.await_cancel()
        if tenant.fence.has_faulty_grids:
            tenant.fence.forget_faulty_grids()
        work.fence_gate = &tenant.fence.launches
    return submit(tenant, stream, enqueue_replay, &work)


gi_forbid_new(Executable, "executables come from new_executable()")
