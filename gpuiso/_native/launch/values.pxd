cimport cython


@cython.final
cdef class Struct:
    cdef bytes content
    cdef tuple buffers, offsets
    cdef object dtype


@cython.final
cdef class Variable:
    cdef object held


cdef inline object value_of(Variable variable):
    with cython.critical_section(variable):
        return variable.held
