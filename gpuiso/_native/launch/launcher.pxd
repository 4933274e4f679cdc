cimport cython
from cpython.object cimport PyObject

from ..streams.stream_state cimport StreamState
from .function cimport Function, Shape


@cython.final
cdef class Launcher:
    cdef void* vectorcall
    cdef Function function
    cdef StreamState stream_state
    cdef Shape shape
    cdef bint hold_gil
    cdef object stream  # held, since dropping it would close it
    cdef object __weakref__


cdef object configure(
    Function function, grid, block, shared_bytes, stream, bint hold_gil, cluster, bint cooperative,
    bint dependent)
cdef int launch_with_keywords(
    Function function, PyObject** args, Py_ssize_t count, PyObject* keywords) except -1
