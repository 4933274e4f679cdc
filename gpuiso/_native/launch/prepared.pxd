cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..host.core cimport gi_gate, gi_word
from ..streams.stream_state cimport StreamState
from ..tenant.state cimport TenantState
from .arguments cimport Packed
from .function cimport Function, Shape


@cython.final
cdef class Prepared:
    cdef Function function
    cdef Shape shape
    cdef Packed packed  # It owns these buffers, and the loans among them come last.
    cdef list lenders  # of those loans; None if there are none
    cdef gi_gate* fence_gate  # NULL unless it is fenced
    cdef uint64_t serial  # never 0, and never used again
    cdef char* values
    cdef size_t value_bytes
    # For repeat(): its launches so far, less the cost of its whole chains, or of its shorter ones.
    cdef gi_word credit, tail_credit
    cdef object chains

    cdef bint has_buffers_of(self, Prepared other) noexcept
    cdef bint has_parameters_of(self, Prepared other) noexcept


# Where a launch that is being prepared will run.
cdef struct Destination:
    PyObject* stream  # a Stream or None
    PyObject* stream_state
    bint in_graph  # then nothing may be launched ahead of it


cdef class Recipe:
    cdef TenantState tenant
    cdef tuple args
    cdef Py_ssize_t* places  # of the Variables among them
    cdef Py_ssize_t place_count

    cdef int take(self, TenantState tenant, tuple args) except -1
    cdef list variables(self)
    cdef Prepared prepare(self, PyObject** args, Destination* destination)
    cdef str name_of(self, Py_ssize_t place)


cdef Prepared new_prepared(Function function, Shape* shape, Packed* packed)
cdef Recipe launch_recipe(Function function, Shape* shape, StreamState stream, tuple args)
cdef tuple as_tuple(PyObject** items, Py_ssize_t count)
cdef tuple with_values(tuple args)
