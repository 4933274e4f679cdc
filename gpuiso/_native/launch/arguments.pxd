cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libc.math cimport isinf

from ..buffers.loans cimport Arrays
from ..host.core cimport unlikely
from ..host.interpreter cimport gi_small_int
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState
from .numbers cimport Format


cdef extern from "Python.h":
    bint is_exact_float "PyFloat_CheckExact"(PyObject* number)
    double float_value "PyFloat_AS_DOUBLE"(PyObject* number)

# What pack() needs of a parameter, for the commonest arguments.
cdef struct Slot:
    PyTypeObject* buffer_type  # NULL unless it takes a Buffer
    unsigned int demands  # the bits that Allocation.unfit must lack
    unsigned int real_bytes  # 0 unless it takes a float
    size_t offset  # of its value in a frame
    long long lowest, highest  # an empty range unless it takes an integer

# What convert() needs as well.
cdef struct Meaning:
    unsigned int size
    Format number
    int lanes  # how many such numbers, if it is a vector
    bint takes_bytes, is_pointer, takes_arrays
    unsigned int block_bytes  # 0 unless the fence bounds it: see bounds.pxd
    unsigned int fitting_item  # the item code of the last array found to suit it

# A frame has three parts of Signature.part_bytes each: the values, a pointer to each, and the
# buffers among them. Nearly every kernel gets the usual size, which the launch takes as a constant.
cdef enum:
    FRAME_PARTS = 3
    USUAL_PART_BYTES = 256

# In place of a count of buffers: an argument is a Variable, and has not been packed.
cdef enum:
    HAS_VARIABLE = -2

# A launch's arguments, laid out in a frame of the caller's memory.
cdef struct Packed:
    void** params
    PyObject** buffers  # borrowed from the arguments and the loans
    Py_ssize_t buffer_count


@cython.final
cdef class Signature:
    cdef Slot* slots
    cdef Py_ssize_t count
    cdef size_t part_bytes
    cdef Meaning* meanings
    cdef TenantState tenant
    cdef str name  # the kernel's, in C++
    cdef tuple params
    cdef tuple cpp_types  # None where it is not known
    cdef tuple labels  # where callers know the parameters by other names and places; else None
    cdef dict mismatches  # the text of each warning about a buffer


cdef Py_ssize_t convert(
    Signature signature, Py_ssize_t index, arg, char* value, PyObject** buffers,
    Py_ssize_t listed, Arrays* arrays) except -1
cdef str describe(Signature signature, Py_ssize_t index)
cdef str describe_param(Signature signature, Py_ssize_t index)
cdef int refuse_count(Signature signature, Py_ssize_t count) except -1
cdef bint is_refused(TenantState tenant, arg) except -1
cdef int name_refused_buffer(Signature signature, PyObject** args) except -1
cdef int name_subject(str subject) except -1


cdef inline bint store_real(Slot* slot, double real, char* value) noexcept:
    """False if the slot is not for a real number, or this one is beyond its range."""
    if slot.real_bytes == 4:
        (<float*>value)[0] = <float>real
        return not isinf(<float>real) or isinf(real)
    (<double*>value)[0] = real
    return slot.real_bytes == 8


cdef inline bint pack_quickly(
    Slot* slot, PyObject* arg, char* frame, void** param, PyObject** buffers, Py_ssize_t* listed
) noexcept:
    """False if the argument needs convert(), which must put it where `param` then points."""
    cdef long long integer
    if arg.ob_type == slot.buffer_type and not unlikely((<Allocation>arg).unfit & slot.demands):
        param[0] = &(<Allocation>arg).address
        buffers[listed[0]] = arg
        listed[0] += 1
        return True
    cdef char* value = frame + slot.offset
    param[0] = value
    if gi_small_int(arg, &integer) and slot.lowest <= integer <= slot.highest:
        (<long long*>value)[0] = integer  # little-endian, so right at every width
        return True
    return is_exact_float(arg) and store_real(slot, float_value(arg), value)


cdef inline bint pack(
    Signature signature, PyObject** args, Py_ssize_t count, char* frame, size_t part_bytes,
    Packed* packed, Arrays* arrays,
) except -1:
    """False if it meets a Variable.

    Converting can run Python code, so the buffers are only listed here, and held later.
    """
    cdef void** params = <void**>(frame + part_bytes)
    cdef PyObject** buffers = <PyObject**>(frame + 2 * part_bytes)
    cdef Slot* slots = signature.slots
    cdef Py_ssize_t i, listed = 0
    if unlikely(count != signature.count):
        refuse_count(signature, count)
    for i in range(count):
        if unlikely(not pack_quickly(slots + i, args[i], frame, params + i, buffers, &listed)):
            listed = convert(
                signature, i, <object>args[i], <char*>params[i], buffers, listed, arrays)
            if listed == HAS_VARIABLE:
                return False
    packed.params, packed.buffers, packed.buffer_count = params, buffers, listed
    return True
