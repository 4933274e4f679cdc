"""Clusters, cooperative and dependent launches, and the occupancy that bounds the first two."""

from cpython.object cimport PyObject
from libc.string cimport memset

from ..device cimport cuda
from ..device.context cimport TenantContext
from ..device.cuda cimport CUresult
from .function cimport CLUSTERED, COOPERATIVE, DEPENDENT, OVERLAPPING

from gpuiso.errors import UnsupportedError

cdef enum:
    PORTABLE_CLUSTER_BLOCKS = 8
    CLUSTER_BLOCKS_TO_ASK_ABOUT = 1024  # Far more than any device takes.


cdef int settle_kinds(
    Function function, Shape* shape, cluster, bint cooperative, bint dependent
) except -1:
    """Adds what was asked for, and what the kernel needs, to a shape that has been checked."""
    cdef TenantContext context = function.tenant.context
    settle_cluster(function, shape, cluster)
    if cooperative or function.syncs_grid:
        if not context.device.cooperative_launch:
            raise UnsupportedError(
                f"kernel {function.signature.name!r} needs a cooperative launch, which "
                f"{context.device.name} does not support")
        grid = tuple(shape.grid)
        if grid[0] * grid[1] * grid[2] > (room := blocks_at_once(function, shape)):
            why = "" if cooperative else "it calls grid.sync(), so its launch is cooperative, and "
            remedy = "" if cooperative else ". For a larger grid, compile it without that call"
            raise function.refusal(
                f"grid={grid}: {why}a cooperative launch runs all its blocks at once. The tenant's "
                f"{context.sm_count} SMs hold {room} of them; kernel.max_active_blocks(block) "
                f"gives that limit{remedy}")
        shape.kinds |= COOPERATIVE
    if dependent:
        shape.kinds |= DEPENDENT
        # A kernel that never waits could end before the previous one, and with it the stream.
        if (function.may_wait and context.device.compute_capability >= (9, 0)
                and not shape.kinds & COOPERATIVE):
            shape.kinds |= OVERLAPPING
    return 0


cdef int settle_cluster(Function function, Shape* shape, cluster) except -1:
    cdef TenantContext context = function.tenant.context
    required = tuple(function.required_cluster) if function.required_cluster[0] else None
    if cluster is not None:
        function.read_dimensions("cluster", cluster, context.device.max_grid, shape.cluster)
        cluster = tuple(shape.cluster)
        if not context.device.cluster_launch:
            if cluster == (1, 1, 1):
                shape.cluster[0] = 0
                return 0
            raise UnsupportedError(
                f"cluster={cluster} needs compute capability 9.0, and {context.device.name} has "
                "{}.{}".format(*context.device.compute_capability))
        if required and cluster != required:
            raise function.refusal(
                f"cluster={cluster}: it was compiled for cluster={required} only")
        shape.kinds |= CLUSTERED
    elif required:  # The driver applies these by itself.
        cluster = required
        shape.cluster = function.required_cluster
    elif function.needs_cluster:
        raise function.refusal("cluster=None: it was compiled for clusters; give configure() one")
    else:
        return 0
    grid = tuple(shape.grid)
    if any([blocks % each for blocks, each in zip(grid, cluster)]):
        raise function.refusal(f"grid={grid}: it must be a multiple of cluster={cluster}")
    if not clustered_blocks_at_once(function, shape):
        raise function.refusal(
            f"cluster={cluster}: the kernel's launch bounds or the tenant's SMs do not allow that "
            f"many such blocks together; {PORTABLE_CLUSTER_BLOCKS} is the most that every device "
            "takes")
    return 0


cdef object max_active_blocks(Function function, block, shared_bytes):
    cdef Shape shape
    cdef object one = 1
    function.tenant.context.check_open()
    function.shape(<PyObject*>one, <PyObject*>block, <PyObject*>shared_bytes, &shape)
    shape.grid = function.required_cluster
    shape.cluster = function.required_cluster
    return blocks_at_once(function, &shape)


cdef object blocks_at_once(Function function, Shape* shape):
    cdef TenantContext context = function.tenant.context
    cdef int per_sm = 0, threads = shape.block[0] * shape.block[1] * shape.block[2]
    cdef CUresult status
    with context.guard():
        with nogil:
            status = context.api.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &per_sm, function.handle, threads, shape.shared_bytes)
        context.check(status, "cuOccupancyMaxActiveBlocksPerMultiprocessor")
    blocks = per_sm * context.sm_count
    if not shape.cluster[0]:
        return blocks
    size = shape.cluster[0] * shape.cluster[1] * shape.cluster[2]
    return min(blocks - blocks % size, clustered_blocks_at_once(function, shape))


cdef object clustered_blocks_at_once(Function function, Shape* shape):
    """0 if the driver takes no such cluster."""
    cdef TenantContext context = function.tenant.context
    cdef CUlaunchAttribute attributes[MOST_ATTRIBUTES]
    cdef CUlaunchConfig config
    cdef int clusters = 0
    cdef CUresult status
    x, y, z = tuple(shape.cluster)
    if (size := x * y * z) > CLUSTER_BLOCKS_TO_ASK_ABOUT:
        return 0
    fill_config(&config, attributes, shape, CLUSTERED)
    config.hStream = function.tenant.home.handle  # which says whose SMs count
    with context.guard():
        if size > PORTABLE_CLUSTER_BLOCKS:
            function.set_attribute(cuda.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        with nogil:
            status = context.api.cuOccupancyMaxActiveClusters(&clusters, function.handle, &config)
        if status == cuda.CUDA_ERROR_INVALID_CLUSTER_SIZE:
            return 0
        context.check(status, "cuOccupancyMaxActiveClusters")
    return clusters * size


cdef void fill_config(
    CUlaunchConfig* config, CUlaunchAttribute* attributes, Shape* shape, int kinds
) noexcept nogil:
    cdef CUlaunchAttribute* attribute = attributes
    memset(attributes, 0, MOST_ATTRIBUTES * sizeof(CUlaunchAttribute))
    if kinds & CLUSTERED:
        attribute.id = cuda.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attribute.cluster_x, attribute.cluster_y, attribute.cluster_z = (
            shape.cluster[0], shape.cluster[1], shape.cluster[2])
        attribute += 1
    if kinds & COOPERATIVE:
        attribute.id, attribute.cooperative = cuda.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
        attribute += 1
    if kinds & OVERLAPPING:
        attribute.id = cuda.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.may_overlap = 1
        attribute += 1
    config[0] = CUlaunchConfig(
        shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1], shape.block[2],
        shape.shared_bytes, NULL, attributes, attribute - attributes)
    if config.numAttrs == 0:
        config.attrs = NULL
