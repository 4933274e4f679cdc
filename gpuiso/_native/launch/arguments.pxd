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


cdef inline int pack(
    Signature signature, PyObject** args, Py_ssize_t count, char* frame, size_t part_bytes,
    Packed* packed, Arrays* arrays,
) except -1:
    """Converting can run Python code, so the buffers are only listed here, and held later."""
    cdef void** params = <void**>(frame + part_bytes)
    cdef PyObject** buffers = <PyObject**>(frame + 2 * part_bytes)
    cdef Slot* slot = signature.slots
    cdef Py_ssize_t i, buffer_count = 0
    cdef PyObject* arg
    cdef long long integer
    cdef char* value
    if unlikely(count != signature.count):
        refuse_count(signature, count)
    for i in range(count):
        arg = args[i]
        if arg.ob_type == slot[i].buffer_type and not unlikely(
                (<Allocation>arg).unfit & slot[i].demands):
            params[i] = &(<Allocation>arg).address
            buffers[buffer_count] = arg
            buffer_count += 1
            continue
        params[i] = value = frame + slot[i].offset
        if gi_small_int(arg, &integer) and slot[i].lowest <= integer <= slot[i].highest:
            (<long long*>value)[0] = integer  # little-endian, so right at every width
        elif unlikely(not (is_exact_float(arg) and store_real(&slot[i], float_value(arg), value))):
            buffer_count = convert(signature, i, <object>arg, value, buffers, buffer_count, arrays)
    packed.params, packed.buffers, packed.buffer_count = params, buffers, buffer_count
    return 0
