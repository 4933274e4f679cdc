"""Converts a launch's arguments by the kernel's own parameter list."""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer)
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport PyObject_TypeCheck
from libc.limits cimport LLONG_MAX, LLONG_MIN
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ..buffers.buffer cimport Buffer

import numpy as np

from gpuiso._base.records import build_record

cdef dict KINDS = {
    "pointer": POINTER, "int": INTEGER, "float": FLOAT64, "int_or_pointer": INTEGER_OR_POINTER,
    "bytes": BYTES, "untyped": UNTYPED,
}
cdef object numpy_scalar = np.generic, numpy_array = np.ndarray, numpy_bool = np.bool_
cdef object numpy_integer = np.integer, numpy_float = np.floating


cdef inline bint is_a(arg, kind) noexcept:
    """isinstance, without its slow search for a `__class__` when the answer is no."""
    return PyObject_TypeCheck(arg, <PyTypeObject*>kind)


@cython.final
cdef class Struct:
    """A struct argument whose pointer fields are Buffers, which each launch checks.

    `Struct(dtype, **fields)` takes a structured numpy dtype with the C layout (align=True), and a
    value for every field. A Buffer or None goes in an 8-byte integer field.
    """

    cdef bytes content
    cdef tuple buffers
    cdef object dtype

    def __cinit__(self, dtype, /, **fields):
        self.dtype, self.content, self.buffers = build_record(dtype, fields, Buffer)

    def __repr__(self):
        return f"<Struct of {len(self.content)} bytes: {', '.join(self.dtype.names)}>"


@cython.final
cdef class Signature:
    """A parameter list, in the form that pack() reads fastest."""

    def __cinit__(self, str entry not None, tuple params not None):
        cdef size_t offset = 0
        cdef Slot* slot
        self.entry, self.params, self.count = entry, params, len(params)
        self.slots = <Slot*>PyMem_Calloc(self.count, sizeof(Slot))
        if self.slots == NULL:
            raise MemoryError
        for index, param in enumerate(params):
            slot = &self.slots[<Py_ssize_t>index]
            slot.kind, slot.size, slot.offset = KINDS[param.kind], param.size, offset
            if slot.kind == FLOAT64 and slot.size == 4:
                slot.kind = FLOAT32
            if slot.kind in (POINTER, INTEGER_OR_POINTER, UNTYPED) and slot.size == 8:
                slot.buffer_type = <PyTypeObject*>Buffer
            slot.lowest, slot.highest = LLONG_MIN, LLONG_MAX
            if slot.kind not in (INTEGER, INTEGER_OR_POINTER):
                slot.lowest, slot.highest = 1, 0
            elif slot.size < 8:
                slot.lowest, slot.highest = -(1LL << 8 * slot.size - 1), (1LL << 8 * slot.size) - 1
            offset += max((slot.size + 7) // 8, 1) * 8  # so the other two parts need no more room
        self.part_bytes = max(offset, <size_t>USUAL_PART_BYTES)

    def __dealloc__(self):
        PyMem_Free(self.slots)


cdef Py_ssize_t convert(
    Signature signature, Py_ssize_t index, arg, char* value, PyObject** buffers
) except -1:
    """Handles all but the commonest arguments. Returns how many buffers it listed."""
    cdef Slot* slot = &signature.slots[index]
    cdef Py_ssize_t i
    if arg is None and slot.buffer_type != NULL:
        (<uint64_t*>value)[0] = 0
    elif slot.kind == FLOAT32 or slot.kind == FLOAT64:
        convert_real(signature, index, arg, value)
    elif slot.kind == INTEGER or slot.kind == INTEGER_OR_POINTER:
        convert_integer(signature, index, arg, value)
    elif slot.kind == POINTER:
        refuse_type(signature, index, arg)
    elif isinstance(arg, Struct):
        convert_bytes(signature, index, (<Struct>arg).content, value)
        for i in range(len((<Struct>arg).buffers)):
            buffers[i] = <PyObject*>(<Struct>arg).buffers[i]
        return len((<Struct>arg).buffers)
    else:
        convert_bytes(signature, index, arg, value)
    return 0


cdef int convert_real(Signature signature, Py_ssize_t index, arg, char* value) except -1:
    cdef double real = 0
    cdef bint is_real
    if isinstance(arg, (int, float)) or is_a(arg, numpy_float) or is_a(arg, numpy_integer):
        is_real = True
    elif isinstance(arg, (numpy_scalar, numpy_array)):
        # Beyond numpy's own, 0-d arrays and ml_dtypes' small floats.
        is_real = arg.ndim == 0 and (arg.dtype.kind in "fiub" or "float" in arg.dtype.name)
    else:
        is_real = hasattr(type(arg), "__float__")
    if not is_real:
        refuse_type(signature, index, arg)
    try:
        real = arg
    except OverflowError:
        refuse_range(signature, index, arg)
    if not store_real(&signature.slots[index], real, value):
        refuse_range(signature, index, arg)
    return 0


cdef int convert_integer(Signature signature, Py_ssize_t index, arg, char* value) except -1:
    cdef Slot* slot = &signature.slots[index]
    cdef long long integer = 0
    if is_a(arg, numpy_bool):
        arg = bool(arg)
    if not PyIndex_Check(arg) or (
            is_a(arg, numpy_array) and (arg.ndim or arg.dtype.kind not in "iu")):
        refuse_type(signature, index, arg)
    number = PyNumber_Index(arg)
    try:
        if slot.size == 8 and number > 0:
            (<uint64_t*>value)[0] = <uint64_t>number
            return 0
        integer = number
    except OverflowError:
        refuse_range(signature, index, number)
    if not slot.lowest <= integer <= slot.highest:
        refuse_range(signature, index, number)
    (<long long*>value)[0] = integer
    return 0


cdef int convert_bytes(Signature signature, Py_ssize_t index, arg, char* value) except -1:
    cdef Py_ssize_t size = signature.slots[index].size
    cdef Py_buffer view
    if isinstance(arg, (numpy_scalar, numpy_array)):
        if arg.size != 1 or arg.dtype.hasobject:
            refuse_type(signature, index, arg)
        if not arg.dtype.isnative:
            arg = np.asarray(arg).astype(arg.dtype.newbyteorder("="))
    elif not PyObject_CheckBuffer(arg):
        refuse_type(signature, index, arg)
    PyObject_GetBuffer(arg, &view, PyBUF_SIMPLE)
    cdef Py_ssize_t given = view.len
    if given == size:
        memcpy(value, view.buf, size)
    PyBuffer_Release(&view)
    if given != size:
        raise TypeError(f"{describe(signature, index)} takes exactly {size} bytes, not {given}")
    return 0


cdef str describe(Signature signature, Py_ssize_t index):
    return f"argument {index + 1} of kernel {signature.entry!r} ({signature.params[index].name})"


cdef int refuse_count(Signature signature, Py_ssize_t count) except -1:
    kinds = ", ".join([param.kind for param in signature.params])
    raise TypeError(
        f"kernel {signature.entry!r} takes {signature.count} argument(s) ({kinds}), not {count}")


cdef int refuse_type(Signature signature, Py_ssize_t index, arg) except -1:
    param = signature.params[index]
    wanted = {
        "pointer": "a Buffer or None",
        "int": "an integer",
        "float": "a real number",
        "int_or_pointer": "an integer, a Buffer or None",
        "bytes": f"a Struct, numpy scalar, ctypes value or bytes of {param.size} bytes",
        "untyped": f"{'a Buffer or ' if param.size == 8 else ''}a numpy scalar of {param.size} "
                   "bytes, since the image gives no type and there was no signature=",
    }[param.kind]
    advice = ""
    if signature.slots[index].buffer_type != NULL and hasattr(type(arg), "__dlpack__"):
        advice = ". Use tenant.to_device() for a host array, and tenant.adopt() for a device array"
    raise TypeError(
        f"{describe(signature, index)} takes {wanted}, not {type(arg).__name__}{advice}")


cdef int refuse_range(Signature signature, Py_ssize_t index, arg) except -1:
    param = signature.params[index]
    bits = 8 * param.size
    limits = "float" if param.kind == "float" else f"integer, -2**{bits - 1} to 2**{bits} - 1"
    shown = "the value" if isinstance(arg, int) and arg.bit_length() > 128 else arg
    raise OverflowError(
        f"{describe(signature, index)}: {shown} is beyond the range of a {bits}-bit {limits}"
    ) from None
