"""The graphs that repeat() replays, each a chain of one launch.

They are built node by node. A capture would make other libraries' device-wide waits fail meanwhile.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from ..buffers.loans cimport is_capturing
from ..device.cuda cimport (
    CUDA_KERNEL_NODE_PARAMS, CUDA_SUCCESS, CUgraph, CUgraphNode, CUresult, gi_api)
from ..host.core cimport gi_add, gi_load, gi_word
from ..streams.backlog cimport drain
from ..streams.resources cimport GRAPH, Lease
from ..tenant.state cimport TenantState
from .executable cimport fill_node_params, new_executable
from .function cimport DEPENDENT, FENCED

from weakref import ref

from gpuiso._base import log
from gpuiso.errors import DriverError

cdef enum:
    LAUNCHES_FOR_A_NODE = 20  # what it must have saved to pay for building one
    MOST_CHAINS = 128  # of a tenant


@cython.final
cdef class Chains:
    """A launch owns its chains, so that they go with it. Its tenant knows them only weakly."""

    cdef dict by_length
    cdef object __weakref__

    def __cinit__(self):
        self.by_length = {}


cdef Executable chain_for(Prepared launch, Py_ssize_t length, StreamState stream):
    """Builds it if the launches so far pay for that. None where plain launches must do."""
    cdef TenantState tenant = launch.function.tenant
    cdef int64_t price = LAUNCHES_FOR_A_NODE * length
    cdef gi_word* credit = &launch.credit if length == CHAIN_LENGTH else &launch.tail_credit
    cdef Chains chains
    # A node that is added has no attributes, and no SM share.
    if launch.shape.kinds & ~(FENCED | DEPENDENT) or tenant.context.green != NULL:
        return None
    with cython.critical_section(launch):
        chains = launch.chains
    cdef Executable chain = None if chains is None else chains.by_length.get(length)
    if (chain is None and <int64_t>gi_load(credit) < price) or not may_replay(tenant, stream):
        return None
    if chain is None:
        gi_add(credit, -price)
        try:
            chain = build(launch, length)
        except DriverError as error:
            log.info("%s goes on with plain launches: %s", tenant.context.who, error)
            return None
        remember(launch, length, chain)
    return chain


cdef int remember(Prepared launch, Py_ssize_t length, Executable chain) except -1:
    cdef Chains chains = Chains()
    with cython.critical_section(launch):
        if launch.chains is None:
            launch.chains = chains
        chains = launch.chains
    chains.by_length[length] = chain
    oldest_first = launch.function.tenant.chains
    live = [entry for entry in drain(oldest_first) if entry[0]() is not None]
    live.append((ref(chains), length))
    oldest_first.extend(live[-MOST_CHAINS:])
    for reference, length in live[:-MOST_CHAINS]:
        if (chains := reference()) is not None:
            chains.by_length.pop(length, None)
    return 0


cdef bint may_replay(TenantState tenant, StreamState stream) except -1:
    """Throttles and turns admit launches one by one, and no capture takes a replay."""
    if tenant.throttle.limit or tenant.turns.weighted or is_capturing(tenant):
        return False
    # A replay would clear the marks by which a faulty grid's other threads stop.
    if tenant.fence is not None and tenant.fence.has_faulty_grids:
        return False
    if stream.owned:
        return True
    with tenant.context.guard():
        return not stream.captured_elsewhere()


cdef CUresult add_nodes(
    gi_api* api, CUgraph graph, PyObject* launch, Py_ssize_t count
) noexcept nogil:
    cdef CUDA_KERNEL_NODE_PARAMS params
    cdef CUgraphNode node = NULL, previous
    cdef CUresult status = CUDA_SUCCESS
    fill_node_params(&params, launch)
    while count and status == CUDA_SUCCESS:
        previous, count = node, count - 1
        status = api.cuGraphAddKernelNode(&node, graph, &previous, previous != NULL, &params)
    return status


cdef Executable build(Prepared launch, Py_ssize_t length):
    cdef TenantState tenant = launch.function.tenant
    cdef gi_api* api = tenant.context.api
    cdef CUgraph graph = NULL
    cdef CUresult status
    cdef Lease source
    with tenant.context.guard():
        tenant.resources.release_graphs()  # so that a loop of bound launches piles none up
        with nogil:
            status = api.cuGraphCreate(&graph, 0)
        tenant.context.check(status, "cuGraphCreate")
        source = tenant.resources.lease(GRAPH, graph, None)
        with nogil:
            status = add_nodes(api, graph, <PyObject*>launch, length)
        tenant.context.check(status, "cuGraphAddKernelNode")
        chain = new_executable(tenant.resources.instantiate(graph), 0)
        tenant.resources.release(source.resource)
        return chain
