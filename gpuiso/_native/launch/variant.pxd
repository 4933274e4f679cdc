cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..host.core cimport unlikely
from .function cimport COOPERATIVE, Function, Shape

cdef enum:
    MOST_WORDS = 512  # in a call's key. An argument takes one, or two if its value counts.

# A call's arguments, with its tuples flattened.
cdef struct Leaves:
    Py_ssize_t count
    PyObject* objects[MOST_WORDS]  # borrowed
    uint64_t values[MOST_WORDS]  # each as Triton passes it where there is no annotation
    uint64_t reaches[MOST_WORDS]  # only of other libraries' arrays, and only behind a fence

cdef struct Source:
    Py_ssize_t leaf  # -1 for a constant
    bint converts  # whether an annotation asks for another form than Leaves.values has
    uint64_t constant


cdef class Route:
    cdef bytes key
    cdef dict meta  # what a grid function or a heuristic gets, apart from the call's own arguments
    cdef tuple meta_names  # of those; None for one that it does not get

    cdef dict meta_with(self, PyObject** args)


@cython.final
cdef class Variant(Route):
    cdef Function function
    cdef Shape shape  # with the grid of one program
    cdef unsigned int most_programs[3]
    cdef uint64_t most_blocks  # of a cooperative launch
    cdef Source* sources  # one for each of the function's parameters
    cdef bint converts
    cdef size_t scratch_bytes  # for each block

    cdef int convert_leaves(self, Leaves* leaves) except -1
    cdef void add_reaches(self, Leaves* leaves, void** params, uint64_t* room) noexcept
    cdef int finish_shape(self, Shape* shape, unsigned int* programs) except -1


cdef int read_grid(grid, unsigned int* programs) except -1


cdef inline int fill_shape(Variant variant, unsigned int* programs, Shape* shape) except -1:
    shape[0] = variant.shape
    shape.grid[0] *= programs[0]
    shape.grid[1], shape.grid[2] = programs[1], programs[2]
    if unlikely((programs[0] - 1U >= variant.most_programs[0])
                | (programs[1] - 1U >= variant.most_programs[1])
                | (programs[2] - 1U >= variant.most_programs[2]) | shape.kinds & COOPERATIVE):
        variant.finish_shape(shape, programs)
    return 0
