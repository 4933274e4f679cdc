from cpython.object cimport PyObject

from .function cimport Function


cdef object configure(
    Function function, grid, block, shared_bytes, stream, bint hold_gil, cluster, bint cooperative,
    bint dependent)
cdef int launch_with_keywords(
    Function function, PyObject** args, Py_ssize_t count, PyObject* keywords) except -1
