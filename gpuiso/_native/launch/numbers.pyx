"""Stores a Python or numpy number as the device's integer or float."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.limits cimport LLONG_MIN, ULLONG_MAX
from libc.math cimport fabs, frexp, isinf, isnan, ldexp, nearbyint, signbit
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import numpy as np

# Each one's size, and its exponent's bits.
cdef dict FLOATS = {
    "float64": (8, 0), "float32": (4, 0), "float16": (2, 5), "bfloat16": (2, 8),
    "float8_e4m3fn": (1, 4), "float8_e5m2": (1, 5),
}
cdef object numpy_scalar = np.generic, numpy_array = np.ndarray, numpy_bool = np.bool_
cdef object numpy_integer = np.integer, numpy_float = np.floating


cdef Format plain_format(Family family, unsigned int size) noexcept:
    """As PTX has it, where an integer has no sign."""
    cdef int unused_bits = 64 - 8 * size
    return Format(family, size, LLONG_MIN >> unused_bits, ULLONG_MAX >> unused_bits, 0, True)


cdef Format format_of(str element) except *:
    cdef Format format = plain_format(NO_NUMBER, 1)
    if element in FLOATS:
        format.family, format.has_infinity = REAL, not element.endswith("fn")
        format.size, format.exponent_bits = FLOATS[element]
    elif element == "char":  # Whether it has a sign depends on the host.
        format.family = INTEGRAL
    elif element == "bool":
        format.family, format.lowest, format.highest = INTEGRAL, 0, 1
    elif element is not None and "int" in element:
        format = plain_format(INTEGRAL, int(element.partition("int")[2]) // 8)
        if element.startswith("u"):
            format.lowest = 0
        else:
            format.highest >>= 1
    return format


cdef Outcome store_number(Format* format, number, char* value) except RAISED:
    if format.family == REAL:
        return store_real(format, number, value)
    return store_integer(format, number, value)


cdef inline Outcome store_integer(Format* format, number, char* value) except RAISED:
    cdef int unused_bits = 64 - 8 * format.size, overflow = 0
    cdef long long integer
    cdef uint64_t bits
    if type(number) is not int:
        if not is_a(number, numpy_integer):
            if is_a(number, numpy_bool):
                number = bool(number)
            if is_a(number, numpy_array) and (number.ndim or number.dtype.kind not in "iu"):
                return WRONG_TYPE
        if not PyIndex_Check(number):
            return WRONG_TYPE
        number = PyNumber_Index(number)
    bits = integer = PyLong_AsLongLongAndOverflow(number, &overflow)
    if overflow:
        try:
            bits, integer = number, 0
        except OverflowError:
            return OUT_OF_RANGE
    store_bits(bits, format.size, value)
    if integer < 0:
        if integer >= format.lowest:
            return STORED
        return CHANGED if integer >= LLONG_MIN >> unused_bits else OUT_OF_RANGE
    if bits <= format.highest:
        return STORED
    return CHANGED if bits <= ULLONG_MAX >> unused_bits else OUT_OF_RANGE


cdef inline void store_bits(uint64_t bits, unsigned int size, char* value) noexcept:
    if size == 8:
        memcpy(value, &bits, 8)
    elif size == 4:
        memcpy(value, &bits, 4)  # little-endian, so right at every width
    else:
        memcpy(value, &bits, 2 if size == 2 else 1)


cdef inline Outcome store_real(Format* format, number, char* value) except RAISED:
    cdef double real = 0
    cdef bint is_real
    if isinstance(number, (int, float)) or is_a(number, numpy_float) or is_a(number, numpy_integer):
        is_real = True
    elif isinstance(number, (numpy_scalar, numpy_array)):
        # Beyond numpy's own, 0-d arrays and ml_dtypes' small floats.
        is_real = number.ndim == 0 and (number.dtype.kind in "fiub" or "float" in number.dtype.name)
    else:
        is_real = hasattr(type(number), "__float__")
    if not is_real:
        return WRONG_TYPE
    try:
        real = number
    except OverflowError:
        return OUT_OF_RANGE
    if format.size == 8:
        (<double*>value)[0] = real
    elif format.size == 4:
        (<float*>value)[0] = <float>real
        if isinf(<float>real) and not isinf(real):
            return OUT_OF_RANGE
    else:
        return store_small_float(format, real, value)
    return STORED


cdef Outcome store_small_float(Format* format, double real, char* value) noexcept:
    """Rounds once, to nearest and even; going through a float32 would round twice."""
    cdef int fraction_bits = 8 * format.size - 1 - format.exponent_bits, exponent = 0
    cdef int least_exponent = 2 - (1 << format.exponent_bits - 1)
    cdef uint64_t sign = 1ULL << 8 * format.size - 1, nan = sign - 1, bits = 0
    cdef uint64_t beyond = nan >> fraction_bits << fraction_bits if format.has_infinity else nan
    if isnan(real):
        bits = nan
    elif isinf(real):
        if not format.has_infinity:
            return OUT_OF_RANGE
        bits = beyond
    elif real != 0:
        frexp(real, &exponent)
        exponent = max(exponent - 1, least_exponent)
        # The leading bit, and any carry from rounding, add to the exponent.
        bits = <uint64_t>(exponent - least_exponent) << fraction_bits
        bits += <uint64_t>nearbyint(ldexp(fabs(real), fraction_bits - exponent))
        if bits >= beyond:
            return OUT_OF_RANGE
    store_bits(bits | sign if signbit(real) else bits, format.size, value)
    return STORED
