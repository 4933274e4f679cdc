cimport cython
from cpython.object cimport PyObject

from ..device.cuda cimport CUfunction
from ..streams.resources cimport Lease
from ..tenant.state cimport TenantState
from .arguments cimport Signature

cdef struct Shape:
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes


@cython.final
cdef class Function:
    cdef TenantState tenant
    cdef CUfunction handle
    cdef Signature signature
    cdef Lease module
    cdef str launching  # what a failed launch says that it was doing
    cdef unsigned int max_threads
    cdef unsigned int required_block[3]  # zeros where any will do
    cdef unsigned int shared_allowed, shared_limit
    cdef object attributes

    cdef int attribute(self, int attribute) except? -1
    cdef int shape(self, PyObject* grid, PyObject* block, PyObject* shared, Shape* shape) except -1
    cdef int read_dimensions(
        self, str what, given, unsigned int* limits, unsigned int* dimensions) except -1
    cdef int refuse_block(self, Shape* shape) except -1
    cdef unsigned int allow_shared(self, shared_bytes) except? 0
    cdef object refusal(self, str reason)


cdef Function load_function(
    TenantState tenant, Lease module, CUfunction handle, str name, entry, signature)
