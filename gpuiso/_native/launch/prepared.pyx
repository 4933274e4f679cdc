"""Launches that outlast their calls: as the driver takes them, and as they can be made again."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport uint32_t
from libc.string cimport memcmp, memcpy

from ..buffers.loans cimport Arrays, is_device_array, set_loans_apart
from ..host.core cimport gi_add, unlikely
from ..host.interpreter cimport gi_forbid_new, tuple_items
from ..tenant.allocation cimport Allocation
from .arguments cimport (
    FRAME_PARTS, Meaning, Signature, convert, describe, pack_quickly, refuse_count)
from .bounds cimport Settings, fill_bounds
from .enqueue cimport alloca
from .function cimport FENCED, check_for_fence
from .values cimport Variable, value_of

cdef gi_word serials


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Prepared:
    """A launch with a copy of every parameter, the fence's too. These never change."""

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.packed.buffer_count):
            Py_XDECREF(self.packed.buffers[i])
        PyMem_Free(self.values)

    cdef bint has_buffers_of(self, Prepared other) noexcept:
        cdef Py_ssize_t i
        if self.packed.buffer_count != other.packed.buffer_count:
            return False
        for i in range(self.packed.buffer_count):
            if self.packed.buffers[i] != other.packed.buffers[i]:
                return False
        return True

    cdef bint has_parameters_of(self, Prepared other) noexcept:
        return (
            self.function is other.function
            and memcmp(self.values, other.values, self.value_bytes) == 0
            and memcmp(&self.shape, &other.shape, sizeof(Shape)) == 0)


cdef inline size_t words_of(Meaning* meaning) noexcept:
    return (meaning.size + 7) >> 3


cdef Prepared new_prepared(Function function, Shape* shape, Packed* packed):
    cdef Prepared prepared = Prepared.__new__(Prepared)
    cdef Meaning* meanings = function.signature.meanings
    cdef Py_ssize_t count = function.signature.count, i
    cdef size_t words = 0
    cdef bint has_loans = False
    for i in range(count):
        words += words_of(meanings + i)
    if shape.kinds & FENCED:
        check_for_fence(function, shape)
        words += (sizeof(Settings) >> 3) + function.bounds.count
    cdef uint64_t* value = <uint64_t*>PyMem_Malloc(8 * (words + count + 1 + packed.buffer_count))
    if value == NULL:
        raise MemoryError
    cdef void** params = <void**>(value + words)
    cdef PyObject** buffers = <PyObject**>(params + count + 1)
    prepared.values, prepared.value_bytes = <char*>value, 8 * words
    for i in range(count):
        params[i] = value
        if meanings[i].size == 8:
            value[0] = (<uint64_t*>packed.params[i])[0]
        elif meanings[i].size == 4:
            value[0] = (<uint32_t*>packed.params[i])[0]
        elif meanings[i].size:
            value[words_of(meanings + i) - 1] = 0
            memcpy(value, packed.params[i], meanings[i].size)
        value += words_of(meanings + i)
    for i in range(packed.buffer_count):
        buffers[i] = packed.buffers[i]
        Py_XINCREF(buffers[i])
        has_loans |= (<Allocation>buffers[i]).origin is None
    prepared.packed = Packed(params, buffers, packed.buffer_count)
    prepared.function, prepared.shape, prepared.serial = function, shape[0], gi_add(&serials, 1)
    if shape.kinds & FENCED:
        params[count], prepared.fence_gate = value, &function.bounds.fence.launches
        fill_bounds(function.bounds, packed.params, <Settings*>value)
    if has_loans:
        prepared.lenders = set_loans_apart(buffers, packed.buffer_count)
    return prepared


@cython.no_gc_clear
cdef class Recipe:
    """A call of a kernel, from which a launch can be prepared for any values of its Variables."""

    def __dealloc__(self):
        PyMem_Free(self.places)

    cdef int take(self, TenantState tenant, tuple args) except -1:
        cdef Py_ssize_t place
        self.tenant, self.args = tenant, args
        self.places = <Py_ssize_t*>PyMem_Malloc(sizeof(Py_ssize_t) * len(args))
        if self.places == NULL:
            raise MemoryError
        for place in range(len(args)):
            if type(args[place]) is Variable:
                self.places[self.place_count] = place
                self.place_count += 1
        return 0

    cdef list variables(self):
        return [self.args[self.places[i]] for i in range(self.place_count)]

    cdef Prepared prepare(self, PyObject** args, Destination* destination):
        """`args` are its own, with a value in each Variable's place."""
        raise NotImplementedError

    cdef str name_of(self, Py_ssize_t place):
        raise NotImplementedError


@cython.final
@cython.no_gc_clear
cdef class LaunchRecipe(Recipe):
    """For a Launcher's call. What is no Variable is converted only once."""

    cdef Function function
    cdef Shape shape
    cdef char* frame
    cdef Packed fixed
    cdef list loans

    def __dealloc__(self):
        PyMem_Free(self.frame)

    cdef Prepared prepare(self, PyObject** args, Destination* destination):
        cdef PyObject* signature = <PyObject*>self.function.signature
        cdef size_t part_bytes = (<Signature>signature).part_bytes
        cdef char* frame = <char*>alloca(FRAME_PARTS * part_bytes)
        cdef Packed packed = packed_in(frame, part_bytes)
        cdef Arrays arrays = Arrays(destination.stream_state, NULL, NULL, kept=True)
        cdef Py_ssize_t place, listed
        for place in range((<Signature>signature).count):
            packed.params[place] = self.fixed.params[place]
        packed.buffer_count = self.fixed.buffer_count
        for place in range(packed.buffer_count):
            packed.buffers[place] = self.fixed.buffers[place]
        try:
            for place in self.places[:self.place_count]:
                listed = packed.buffer_count
                pack_one(<Signature>signature, place, args[place], frame, &packed, &arrays)
                if packed.buffer_count == listed and is_foreign_array(<object>args[place]):
                    raise TypeError(
                        f"{self.name_of(place)} would take this array as a number, and miss its "
                        "later changes. Give the Variable the number itself.")
            return new_prepared(self.function, &self.shape, &packed)
        finally:
            Py_XDECREF(arrays.loans)

    cdef str name_of(self, Py_ssize_t place):
        return describe(self.function.signature, place)


cdef inline bint is_foreign_array(value) except -1:
    return type(value) is not float and type(value) is not int and is_device_array(value)


cdef inline Packed packed_in(char* frame, size_t part_bytes) noexcept:
    return Packed(<void**>(frame + part_bytes), <PyObject**>(frame + 2 * part_bytes), 0)


cdef inline int pack_one(
    Signature signature, Py_ssize_t place, PyObject* arg, char* frame, Packed* packed,
    Arrays* arrays,
) except -1:
    cdef void** param = packed.params + place
    if unlikely(not pack_quickly(
            signature.slots + place, arg, frame, param, packed.buffers, &packed.buffer_count)):
        packed.buffer_count = convert(
            signature, place, <object>arg, <char*>param[0], packed.buffers, packed.buffer_count,
            arrays)
    return 0


cdef Recipe launch_recipe(Function function, Shape* shape, StreamState stream, tuple args):
    cdef LaunchRecipe recipe = LaunchRecipe.__new__(LaunchRecipe)
    cdef Signature signature = function.signature
    cdef Py_ssize_t place
    if len(args) != signature.count:
        refuse_count(signature, len(args))
    recipe.take(function.tenant, args)
    recipe.function, recipe.shape, recipe.loans = function, shape[0], []
    recipe.frame = <char*>PyMem_Malloc(FRAME_PARTS * signature.part_bytes)
    if recipe.frame == NULL:
        raise MemoryError
    recipe.fixed = packed_in(recipe.frame, signature.part_bytes)
    cdef Arrays arrays = Arrays(<PyObject*>stream, NULL, <PyObject*>recipe.loans, kept=True)
    for place in range(signature.count):
        if type(args[place]) is not Variable:
            pack_one(
                signature, place, tuple_items(args)[place], recipe.frame, &recipe.fixed, &arrays)
    return recipe


cdef tuple as_tuple(PyObject** items, Py_ssize_t count):
    return tuple([<object>items[i] for i in range(count)])


cdef tuple with_values(tuple args):
    """For a launch that runs at once, where a Variable is only its value."""
    return tuple([value_of(arg) if type(arg) is Variable else arg for arg in args])


gi_forbid_new(Prepared, "prepared launches come from new_prepared()")
gi_forbid_new(LaunchRecipe, "recipes come from launch_recipe()")
