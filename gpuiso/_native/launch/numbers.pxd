from cpython.object cimport PyObject_TypeCheck, PyTypeObject

cdef enum Family:
    NO_NUMBER
    INTEGRAL
    REAL

# How the device holds a number.
cdef struct Format:
    Family family
    unsigned int size
    long long lowest  # An integer beyond these two is changed, if it fits at all.
    unsigned long long highest
    int exponent_bits  # of a float narrower than 32 bits
    bint has_infinity

cdef enum Outcome:
    STORED
    CHANGED
    WRONG_TYPE
    OUT_OF_RANGE
    RAISED


cdef Format format_of(str element) except *
cdef Format plain_format(Family family, unsigned int size) noexcept
cdef Outcome store_number(Format* format, number, char* value) except RAISED


cdef inline bint is_a(value, kind) noexcept:
    """isinstance, without its slow search for a `__class__` when the answer is no."""
    return PyObject_TypeCheck(value, <PyTypeObject*>kind)
