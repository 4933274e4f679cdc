cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.cuda cimport CUfunction
from ..host.core cimport unlikely
from ..host.interpreter cimport gi_small_int, is_exact_tuple, tuple_items
from ..streams.resources cimport Lease
from ..tenant.state cimport TenantState
from .arguments cimport Signature
from .bounds cimport Bounds

# The kinds of launch that leave the plain path. The first four take cuLaunchKernelEx.
cdef enum:
    CLUSTERED = 1
    COOPERATIVE = 2
    DEPENDENT = 4
    OVERLAPPING = 8  # a dependent launch that may start early
    EMPTY = 16  # a grid of no blocks, which is checked and never reaches the driver
    FENCED = 32  # no attribute, but a parameter more

# Nothing can drop a grid's waiting blocks: each must start to see that it is cancelled.
cdef enum:
    MOST_FENCED_BLOCKS = 1 << 26

cdef struct Shape:
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes
    int kinds
    unsigned int cluster[3]  # the first is 0 where there is none


@cython.final
cdef class Function:
    cdef TenantState tenant
    cdef CUfunction handle
    cdef Signature signature
    cdef Lease module
    cdef Bounds bounds  # None unless it is fenced
    cdef int own_kinds  # of every launch
    cdef str launching  # what a failed launch says that it was doing
    cdef unsigned int max_threads
    cdef unsigned int required_block[3]  # zeros where any will do
    cdef unsigned int shared_allowed, shared_limit
    cdef bint has_own_kind  # one of the next three applies
    cdef unsigned int required_cluster[3]
    cdef bint needs_cluster, syncs_grid
    cdef bint may_wait  # for the kernel before it
    cdef str entry  # its name in the image
    cdef object attributes

    cdef int attribute(self, int attribute) except? -1
    cdef int set_attribute(self, int attribute, int value) except -1
    cdef int shape(self, PyObject* grid, PyObject* block, PyObject* shared, Shape* shape) except -1
    cdef int read_dimensions(
        self, str what, given, unsigned int* limits, unsigned int* dimensions) except -1
    cdef int refuse_for_fence(self, Shape* shape) except -1
    cdef int refuse_block(self, Shape* shape) except -1
    cdef unsigned int allow_shared(self, shared_bytes) except? 0
    cdef object refusal(self, str reason)


cdef Function load_function(
    TenantState tenant, Lease module, CUfunction handle, str name, entry, declared, plan)
cdef list read_extents(str what, given)


cdef inline bint read_plain_dimensions(
    PyObject* given, unsigned int* limits, unsigned int* dimensions
) noexcept:
    """Reads a small int or a tuple of them, within the limits. False for anything else."""
    cdef PyObject** items = &given
    cdef Py_ssize_t count = 1, axis
    cdef long long extent
    if is_exact_tuple(given):
        items, count = tuple_items(<object>given), len(<tuple>given)
        if not 1 <= count <= 3:
            return False
    dimensions[1] = dimensions[2] = 1
    for axis in range(count):
        if not gi_small_int(items[axis], &extent) or not 1 <= extent <= limits[axis]:
            return False
        dimensions[axis] = <unsigned int>extent
    return True


cdef inline int check_for_fence(Function function, Shape* shape) except -1:
    if unlikely(<uint64_t>shape.grid[0] * shape.grid[1] * shape.grid[2] > MOST_FENCED_BLOCKS
                or shape.shared_bytes < function.bounds.shared_bytes):
        function.refuse_for_fence(shape)
    return 0
