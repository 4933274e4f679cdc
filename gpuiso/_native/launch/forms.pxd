cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint64_t, uintptr_t

from ..buffers.buffer cimport Buffer
from ..host.core cimport gi_load, gi_store, gi_word, unlikely
from ..host.interpreter cimport gi_small_int, tuple_items
from ..tenant.state cimport TenantState
from .arguments cimport is_exact_float
from .keys cimport Reading, read_argument
from .variant cimport Route

cdef enum:
    RECENT_BITS = 5
    RECENT_ROUTES = 32
    IGNORED = 2  # of the roles, after 0 for an argument's class and 1 for its value

# A call, as the interpreter hands it over. Every object here is borrowed.
cdef struct Call:
    PyObject* launcher
    PyObject* form
    PyObject** args
    PyObject* stream  # a Stream or None
    PyObject* stream_state
    bint binding  # Then it gives a Prepared, and launches nothing.
    bint in_graph


@cython.final
cdef class Form:
    cdef TenantState tenant
    cdef object caller
    cdef Py_ssize_t positional, count, stream_index
    cdef tuple keywords, names
    cdef bytes roles  # for each argument, what the key takes of it
    cdef dict routes  # by key. None is ever replaced, so `recent` can borrow them.
    cdef gi_word recent[RECENT_ROUTES]  # by the key's digest


cdef Form new_form(TenantState tenant, caller, Py_ssize_t positional, tuple keywords)
cdef tuple plain_arguments(Call* call)
cdef object plain_at(Call* call, Py_ssize_t index)
cdef bint has_variables(Call* call) noexcept
cdef int name_refused(Call* call) except -1
cdef str describe(kernel_name, parameter)


cdef inline bint has_form(Form form, Py_ssize_t positional, PyObject* keywords) noexcept:
    cdef Py_ssize_t i, count = 0 if keywords == NULL else len(<tuple>keywords)
    if form.positional != positional or form.count != positional + count:
        return False
    if keywords != <PyObject*>form.keywords:
        for i in range(count):
            if tuple_items(<object>keywords)[i] != tuple_items(form.keywords)[i]:
                return False
    return True


cdef inline bint is_plainest(PyObject* arg) noexcept:
    cdef long long integer
    return is_exact_float(arg) or gi_small_int(arg, &integer) or type(<object>arg) is Buffer


cdef inline PyObject* find_route(Call* call, PyObject** args, Reading* reading) except? NULL:
    cdef PyObject* form = call.form
    cdef const char* roles = (<Form>form).roles
    cdef Py_ssize_t i
    reading.length = reading.buffer_count = reading.leaves.count = reading.digest = 0
    reading.buffer_type, reading.tenant = <PyTypeObject*>Buffer, <PyObject*>(<Form>form).tenant
    for i in range((<Form>form).count):
        if roles[i] != IGNORED:
            read_argument(reading, args[i], roles[i])
    cdef gi_word* place = &(<Form>form).recent[reading.digest >> 64 - RECENT_BITS]
    cdef PyObject* route = <PyObject*><uintptr_t>gi_load(place)
    if unlikely(route == NULL or not has_key(<Route>route, reading)):
        found = (<Form>form).routes.get(key_of(reading))
        if found is None:
            return NULL
        route = <PyObject*>found
        gi_store(place, <uintptr_t>route)
    return route


cdef inline bint has_key(Route route, Reading* reading) noexcept:
    cdef PyObject* stored = <PyObject*>route.key
    cdef uint64_t* key = <uint64_t*>PyBytes_AS_STRING(<object>stored)
    cdef Py_ssize_t i
    if PyBytes_GET_SIZE(<object>stored) != 8 * reading.length:
        return False
    for i in range(reading.length):
        if key[i] != reading.key[i]:
            return False
    return True


cdef inline bytes key_of(Reading* reading):
    return PyBytes_FromStringAndSize(<char*>reading.key, 8 * reading.length)
