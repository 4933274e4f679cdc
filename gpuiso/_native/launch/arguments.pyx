"""Converts a launch's arguments by the kernel's own parameter list, and by its C++ types."""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer)
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.limits cimport LLONG_MAX
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ..buffers.buffer cimport Buffer, item_facts
from ..buffers.dlpack cimport ExchangeTable, Tensor, dtype_of, item_code_of, reach_of
from ..buffers.exports cimport is_shared_with
from ..buffers.loans cimport (
    Glance, address_without_loan, is_device_array, keep_loan, lend, owner_at, recent_table)
from ..host.core cimport gi_slot_is_live
from ..streams.stream_state cimport StreamState
from .bounds cimport note_address, note_reach
from .numbers cimport (
    CHANGED, INTEGRAL, NO_NUMBER, OUT_OF_RANGE, REAL, STORED, Outcome, format_of, is_a,
    plain_format, store_number)
from .values cimport Struct, Variable

import sys
import warnings

import numpy as np

from gpuiso._base import elements
from gpuiso._base.dtypes import name_of
from gpuiso._native.buffers.protocols import offers_dlpack
from gpuiso.errors import InvalidHandleError, OwnershipError, TypeMismatchWarning

cdef object numpy_scalar = np.generic, numpy_array = np.ndarray
cdef tuple ARGUMENT_ERRORS = (
    TypeError, ValueError, OverflowError, BufferError, RuntimeError, OwnershipError,
    InvalidHandleError)


@cython.final
@cython.no_gc_clear
cdef class Signature:
    """A parameter list, in the form that pack() reads fastest."""

    def __cinit__(
        self, TenantState tenant not None, str name not None, tuple params not None,
        tuple cpp_types not None, bounded=(),
    ):
        cdef size_t offset = 0, size
        cdef Py_ssize_t i
        self.tenant, self.name, self.params, self.cpp_types = tenant, name, params, cpp_types
        self.count, self.mismatches = len(params), {}
        self.slots = <Slot*>PyMem_Calloc(self.count, sizeof(Slot))
        self.meanings = <Meaning*>PyMem_Calloc(self.count, sizeof(Meaning))
        if self.slots == NULL or self.meanings == NULL:
            raise MemoryError
        for i in range(self.count):
            settle(&self.slots[i], &self.meanings[i], params[i], cpp_types[i])
            self.slots[i].offset = offset
            # In whole words, so the other two parts need no more room.
            size = max((self.meanings[i].size + 7) // 8, 1) * 8
            offset += size
            if i in bounded:  # Only convert() notes the bounds of what is no Buffer.
                self.slots[i].lowest, self.slots[i].highest, self.slots[i].real_bytes = 1, 0, 0
                self.meanings[i].block_bytes = size
                offset += 2 * size
        self.part_bytes = max(offset, <size_t>USUAL_PART_BYTES)

    def __dealloc__(self):
        PyMem_Free(self.slots)
        PyMem_Free(self.meanings)


cdef int settle(Slot* slot, Meaning* meaning, param, cpp_type) except -1:
    """A C++ type adds conversions and checks to those of the parameter's kind, and removes none."""
    cdef Format known
    kind, meaning.size = param.kind, param.size
    meaning.takes_bytes = kind in ("bytes", "untyped")
    if kind in ("float", "int", "int_or_pointer"):
        meaning.number = plain_format(REAL if kind == "float" else INTEGRAL, meaning.size)
    if kind in ("pointer", "int_or_pointer", "untyped") and meaning.size == 8:
        slot.buffer_type = <PyTypeObject*>Buffer
    meaning.is_pointer = kind == "pointer"

    if cpp_type is not None and cpp_type.pointer and slot.buffer_type != NULL:
        meaning.is_pointer = True
        slot.demands = 0 if cpp_type.const else elements.WRITTEN
        if cpp_type.element != "uint8" or cpp_type.lanes:  # That often stands for bytes.
            slot.demands |= elements.ELEMENTS.get(cpp_type.element, 0)
    elif cpp_type is not None and not cpp_type.pointer:
        known = format_of(cpp_type.element)
        if known.size * max(cpp_type.lanes, 1) == meaning.size and (
                meaning.takes_bytes or known.family == meaning.number.family):
            meaning.number, meaning.lanes = known, cpp_type.lanes

    meaning.takes_arrays = slot.buffer_type != NULL and (
        meaning.is_pointer or cpp_type is None or not cpp_type.element)
    slot.lowest, slot.highest = 1, 0
    if meaning.number.family == INTEGRAL and not meaning.lanes and not meaning.is_pointer:
        slot.lowest = meaning.number.lowest
        slot.highest = min(meaning.number.highest, <uint64_t>LLONG_MAX)
    elif meaning.number.family == REAL and not meaning.lanes:
        slot.real_bytes = meaning.size
    return 0


cdef Py_ssize_t convert(
    Signature signature, Py_ssize_t index, arg, char* value, PyObject** buffers, Py_ssize_t listed,
    Arrays* arrays,
) except -1:
    """Handles all but the commonest arguments. Returns how many buffers are listed now."""
    cdef Py_ssize_t added
    cdef bint failed = True
    if type(arg) is Variable:
        return HAS_VARIABLE
    try:  # Unlike `except`, this costs nothing while nothing is raised.
        if not (signature.meanings[index].takes_arrays and place_array(
                signature, index, <PyObject*>arg, value, arrays, buffers + listed, &added)):
            added = convert_unnamed(signature, index, arg, value, buffers + listed, arrays)
            if added == 0 and signature.meanings[index].is_pointer:
                check_address(signature, (<uint64_t*>value)[0], buffers, listed)
            if signature.meanings[index].block_bytes:
                note_bounds(signature, index, arg, value, buffers + listed, added)
        failed = False
    finally:
        if failed:
            name_subject(describe(signature, index))
    return listed + added


cdef inline bint place_array(
    Signature signature, Py_ssize_t index, PyObject* arg, char* value, Arrays* arrays,
    PyObject** buffers, Py_ssize_t* added,
) except -1:
    """False unless it is another library's array that needs neither a loan nor a warning."""
    cdef ExchangeTable* table = recent_table(arg)
    cdef Meaning* meaning = &signature.meanings[index]
    cdef PyObject* tenant = <PyObject*>signature.tenant
    cdef Glance glance
    cdef Tensor* tensor = &glance.tensor
    if table == NULL:
        return False
    (<uint64_t*>value)[0] = address_without_loan(
        <TenantState>tenant, arrays, table, arg, &glance, True)
    if (<uint64_t*>value)[0] == 0 or (glance.count == 1 and not meaning.is_pointer):
        return False
    if unlikely(item_code_of(tensor) != meaning.fitting_item):
        if item_facts(dtype_of(tensor))[0] & signature.slots[index].demands:
            return False
        meaning.fitting_item = item_code_of(tensor)
    if meaning.block_bytes:
        note_reach(value, 8, reach_of(tensor), 0)
    arrays.table, added[0] = table, glance.stream_loan != NULL
    if added[0]:
        buffers[0] = glance.stream_loan
    return True


cdef int note_bounds(
    Signature signature, Py_ssize_t index, arg, char* value, PyObject** buffers, Py_ssize_t count
) except -1:
    """`buffers` are those that the argument has just added."""
    cdef size_t block_bytes = signature.meanings[index].block_bytes, offset
    cdef Py_ssize_t i
    for offset in range(0, signature.meanings[index].size & ~7U, 8):
        note_address(signature.tenant.fence, value + offset, block_bytes)
    for i in range(count):
        offset = (<Struct>arg).offsets[i] if type(arg) is Struct else 0
        if offset % 8 == 0:
            note_reach(
                value + offset, block_bytes, (<Allocation>buffers[i]).reach,
                (<Allocation>buffers[i]).unfit)
    return 0


cdef object loan_or_number(Signature signature, Py_ssize_t index, arg, Arrays* arrays):
    """Gives back as it is whatever is not another library's device array."""
    cdef Meaning* meaning = &signature.meanings[index]
    if not is_device_array(arg):
        return arg
    if meaning.number.family == INTEGRAL and not meaning.is_pointer and PyIndex_Check(arg):
        try:
            return PyNumber_Index(arg)
        except TypeError:
            pass
    loan = lend(signature.tenant, <StreamState>arrays.stream, arg, True)
    keep_loan(arrays, loan)
    return loan


cdef inline Py_ssize_t convert_unnamed(
    Signature signature, Py_ssize_t index, arg, char* value, PyObject** buffers, Arrays* arrays
) except -1:
    """Returns how many buffers it listed."""
    cdef Meaning* meaning = &signature.meanings[index]
    cdef PyTypeObject* buffer_type = signature.slots[index].buffer_type
    cdef Py_ssize_t i
    if meaning.takes_arrays and not (
            arg is None or type(arg) in (int, Buffer, Struct) or is_a(arg, numpy_scalar)):
        arg = loan_or_number(signature, index, arg, arrays)
    if (<PyObject*>arg).ob_type == buffer_type:
        if (<Buffer>arg).unfit & signature.slots[index].demands:
            warn_of_buffer(signature, index, <Buffer>arg)
        (<uint64_t*>value)[0], buffers[0] = (<Buffer>arg).address, <PyObject*>arg
        return 1
    if arg is None and buffer_type != NULL:
        (<uint64_t*>value)[0] = 0
        return 0
    if meaning.takes_bytes and type(arg) is Struct:
        convert_bytes(signature, index, (<Struct>arg).content, value)
        for i in range(len((<Struct>arg).buffers)):
            buffers[i] = <PyObject*>(<Struct>arg).buffers[i]
        return len((<Struct>arg).buffers)
    if meaning.takes_bytes and not is_convertible(meaning, arg):
        convert_bytes(signature, index, arg, value)
    elif meaning.lanes:
        convert_vector(signature, index, arg, value)
    elif meaning.number.family != NO_NUMBER:
        convert_number(signature, index, arg, value)
    else:
        refuse_type(signature, index, arg)
    return 0


cdef bint is_convertible(Meaning* meaning, arg) except -1:
    """Whether to go by its value. One of the right size and another kind gives its bits."""
    if meaning.number.family == NO_NUMBER:
        return False
    if not (is_a(arg, numpy_scalar) or is_a(arg, numpy_array)):
        return not PyObject_CheckBuffer(arg)
    dtype = arg.dtype
    if arg.size != 1 or dtype.itemsize != meaning.size:
        return dtype.names is None
    if meaning.number.family == INTEGRAL:
        return not meaning.lanes and not arg.ndim and dtype.kind in "iu"
    return (dtype.kind in "fc" or "float" in dtype.type.__name__) and not arg.ndim and (
        not meaning.lanes or is_complex(meaning))


cdef inline bint is_complex(Meaning* meaning) noexcept:
    """cuComplex is only another name for float2."""
    return meaning.lanes == 2 and meaning.number.family == REAL and meaning.number.size >= 4


cdef inline int convert_number(Signature signature, Py_ssize_t index, arg, char* value) except -1:
    cdef Outcome outcome = store_number(&signature.meanings[index].number, arg, value)
    if outcome == STORED:
        return 0
    if outcome == CHANGED:
        return warn_of_integer(signature, index, arg)
    return (refuse_range if outcome == OUT_OF_RANGE else refuse_type)(signature, index, arg)


cdef int convert_vector(Signature signature, Py_ssize_t index, arg, char* value) except -1:
    cdef Meaning* meaning = &signature.meanings[index]
    cdef Py_ssize_t lane
    if isinstance(arg, (tuple, list, range)) or (is_a(arg, numpy_array) and arg.ndim == 1):
        if len(arg) != meaning.lanes:
            raise TypeError(
                f"{describe(signature, index)} takes {meaning.lanes} numbers, not {len(arg)}")
        items = arg
    elif is_complex(meaning) and hasattr(arg, "imag"):
        items = arg.real, arg.imag
    else:
        return refuse_type(signature, index, arg)
    for lane in range(meaning.lanes):
        convert_number(signature, index, items[lane], value + lane * meaning.number.size)
    return 0


cdef int convert_bytes(Signature signature, Py_ssize_t index, arg, char* value) except -1:
    cdef Meaning* meaning = &signature.meanings[index]
    cdef bint has_dtype = isinstance(arg, (numpy_scalar, numpy_array))
    cdef Py_buffer view
    if has_dtype:
        if arg.size != 1 or arg.dtype.hasobject:
            refuse_type(signature, index, arg)
        if not arg.dtype.isnative:
            arg = np.asarray(arg).astype(arg.dtype.newbyteorder("="))
    elif not PyObject_CheckBuffer(arg):
        refuse_type(signature, index, arg)
    PyObject_GetBuffer(arg, &view, PyBUF_SIMPLE)
    cdef Py_ssize_t given = view.len
    if given == meaning.size:
        memcpy(value, view.buf, given)
    PyBuffer_Release(&view)
    if given != meaning.size:
        raise TypeError(
            f"{describe(signature, index)} takes exactly {meaning.size} bytes, not {given}")
    if has_dtype and meaning.number.family != NO_NUMBER:
        warn_of_bits(signature, index, arg.dtype)
    return 0


cdef inline int check_address(
    Signature signature, uint64_t address, PyObject** earlier, Py_ssize_t count
) except -1:
    cdef uint64_t own = signature.tenant.context.owner_id
    cdef uint64_t owner = owner_at(signature.tenant, address)
    cdef Py_ssize_t i
    if owner in (0, own) or is_shared_with(signature.tenant, address, 1):
        return 0
    for i in range(count):  # The end of a range, where a neighbour's memory may begin.
        if address == (<Allocation>earlier[i]).address + (<Allocation>earlier[i]).byte_count:
            return 0
    raise signature.tenant.context.foreign(f"address {address:#x}", owner)


cdef int name_refused_buffer(Signature signature, PyObject** args) except -1:
    """Adds to the error being raised which argument is another tenant's, or has been freed."""
    cdef Py_ssize_t i
    for i in range(0 if args == NULL else signature.count):
        if is_refused(signature.tenant, <object>args[i]):
            return name_subject(describe(signature, i))
    return 0


cdef bint is_refused(TenantState tenant, arg) except -1:
    """Whether the error being raised is about this buffer, or about one that it holds."""
    if type(arg) is Buffer:
        return (
            ((<Buffer>arg).tenant is not tenant
             or not gi_slot_is_live((<Buffer>arg).slot, (<Buffer>arg).key))
            and f"buffer {(<Buffer>arg).key}," in str(sys.exc_info()[1]))
    parts = (<Struct>arg).buffers if type(arg) is Struct else arg if isinstance(arg, tuple) else ()
    return any([is_refused(tenant, part) for part in parts])


cdef int name_subject(str subject) except -1:
    """Adds to the error being raised which argument it is about."""
    error = sys.exc_info()[1]
    if type(error) in ARGUMENT_ERRORS and len(error.args) == 1 and subject not in str(error):
        error.args = (f"{error}, as {subject}",)
    return 0


cdef str describe(Signature signature, Py_ssize_t index):
    subject, opening, detail = describe_param(signature, index).partition(" (")
    return f"{subject} of kernel {signature.name!r}{opening}{detail}"


cdef str describe_param(Signature signature, Py_ssize_t index):
    name, cpp_type = signature.params[index].name, signature.cpp_types[index]
    if signature.labels is not None:
        return f"argument {signature.labels[index]!r}"
    if cpp_type is not None:
        name = cpp_type.text if name.endswith(f"param_{index}") else f"{cpp_type.text} {name}"
    return f"argument {index + 1} ({name})"


cdef int warn_of_buffer(Signature signature, Py_ssize_t index, Buffer buffer) except -1:
    if buffer.tenant is not signature.tenant:  # Its refusal follows, and says nothing of it.
        return 0
    key = index, buffer.item_type, buffer.unfit
    if key not in signature.mismatches:
        subject, reasons = describe(signature, index), []
        if buffer.unfit & signature.slots[index].demands & ~<unsigned int>elements.WRITTEN:
            element = signature.cpp_types[index].element
            reasons.append(
                f"{subject} points to {element}, but the buffer holds {name_of(buffer.item_type)}. "
                f"Convert the data to {element}, or pass buffer.view({element!r}) if its bytes "
                "are meant as they are")
        if buffer.unfit & signature.slots[index].demands & <unsigned int>elements.WRITTEN:
            reasons.append(
                f"{subject} is not const, but the buffer is read-only. Declare the parameter "
                "const, or pass a copy from tenant.to_device(buffer)")
        signature.mismatches[key] = "; ".join(reasons)
    warnings.warn(signature.mismatches[key], TypeMismatchWarning)
    return 0


cdef int warn_of_integer(Signature signature, Py_ssize_t index, arg) except -1:
    """Without the value, so that Python shows a loop's warnings only once."""
    cdef Format* number = &signature.meanings[index].number
    given = "a negative" if arg.__index__() < 0 else "a larger"
    change = "is neither false nor true" if number.highest == 1 else "changes sign"
    warnings.warn(
        f"{describe(signature, index)} holds {number.lowest} to {number.highest}, but was given "
        f"{given} {type(arg).__name__}, which {change}. Pass a value in that range, or change "
        "the parameter's type", TypeMismatchWarning)
    return 0


cdef int warn_of_bits(Signature signature, Py_ssize_t index, dtype) except -1:
    # Integers carry small floats and packed vectors. But np.int64(2) is also a complex number.
    if (dtype.kind in "iu" and signature.params[index].kind == "bytes"
            and not is_complex(&signature.meanings[index])):
        return 0
    element = signature.cpp_types[index].element
    if elements.cannot_be(dtype) & elements.ELEMENTS.get(element, 0):
        warnings.warn(
            f"{describe(signature, index)} holds {element}, but was given the bits of "
            f"{name_of(dtype)}. Pass Python numbers, which are converted, or value.tobytes() if "
            "the bits are meant", TypeMismatchWarning)
    return 0


cdef int refuse_count(Signature signature, Py_ssize_t count) except -1:
    kinds = ", ".join([
        param.kind if cpp_type is None else cpp_type.text
        for param, cpp_type in zip(signature.params, signature.cpp_types)])
    raise TypeError(
        f"kernel {signature.name!r} takes {signature.count} argument(s) ({kinds}), not {count}")


cdef int refuse_type(Signature signature, Py_ssize_t index, arg) except -1:
    cdef Meaning* meaning = &signature.meanings[index]
    param = signature.params[index]
    wanted = {
        "int_or_pointer": "an integer, a device array, a Buffer or None",
        "bytes": f"a Struct, numpy scalar, ctypes value or bytes of {param.size} bytes",
        "untyped": f"{'a Buffer or ' if param.size == 8 else ''}a numpy scalar of {param.size} "
                   "bytes, since the image gives no type and there was no signature=",
    }.get(param.kind)
    if meaning.is_pointer:
        wanted = "a device array, a Buffer or None"
    elif meaning.number.family != NO_NUMBER and param.kind != "int_or_pointer":
        wanted = "a real number" if meaning.number.family == REAL else "an integer"
        if meaning.lanes:
            wanted = f"a tuple or array of {meaning.lanes} {wanted.partition(' ')[2]}s"
            wanted = f"a complex number, or {wanted}" if is_complex(meaning) else wanted
    advice = ". A Variable stands for a whole argument" if type(arg) is Variable else ""
    if meaning.takes_arrays and offers_dlpack(arg):
        advice = ". It is on the host: copy it with tenant.to_device()"
    raise TypeError(
        f"{describe(signature, index)} takes {wanted}, not {type(arg).__name__}{advice}")


cdef int refuse_range(Signature signature, Py_ssize_t index, arg) except -1:
    cdef Format* number = &signature.meanings[index].number
    bits = 8 * number.size
    limits = "float" if number.family == REAL else f"integer, -2**{bits - 1} to 2**{bits} - 1"
    shown = "the value" if isinstance(arg, int) and arg.bit_length() > 128 else arg
    raise OverflowError(
        f"{describe(signature, index)}: {shown} is beyond the range of "
        f"{'an' if bits == 8 else 'a'} {bits}-bit {limits}"
    ) from None
