"""The forms of a Triton kernel's calls, and their arguments as a key can take them."""

cimport cython

from ..buffers.loans cimport is_device_array, lend
from ..host.interpreter cimport gi_forbid_new
from ..streams.stream_state cimport StreamState
from .arguments cimport is_refused, name_subject
from .values cimport Variable


@cython.final
cdef class Form:
    """A number of positional arguments and a list of keywords, and the routes that it has found."""


cdef Form new_form(TenantState tenant, caller, Py_ssize_t positional, tuple keywords):
    cdef Form form = Form.__new__(Form)
    form.tenant, form.caller = tenant, caller
    form.names, form.roles = caller.form(positional, keywords)
    form.positional, form.count = positional, positional + len(keywords)
    form.keywords, form.routes = keywords, {}
    form.stream_index = positional + keywords.index("stream") if "stream" in keywords else -1
    return form


cdef tuple plain_arguments(Call* call):
    return tuple([plain_at(call, i) for i in range((<Form>call.form).count)])


cdef object plain_at(Call* call, Py_ssize_t index):
    """None for a Variable, and for what the key ignores."""
    cdef Form form = <Form>call.form
    cdef const char* roles = form.roles
    if roles[index] == IGNORED or call.args[index].ob_type == <PyTypeObject*>Variable:
        return None
    try:
        return plain(form, <StreamState>call.stream_state, <object>call.args[index], roles[index])
    except BaseException:
        name_subject(describe(form.caller.name, form.names[index]))
        raise


cdef object plain(Form form, StreamState stream, arg, bint by_value):
    """The same argument, in a form that a stored key can have."""
    kind = type(arg)
    if arg is None or kind in (Buffer, float, bool) or (kind is int and arg.bit_length() < 64):
        return arg
    if isinstance(arg, tuple):
        items = [plain(form, stream, item, by_value) for item in arg]
        return kind._make(items) if hasattr(kind, "_make") else tuple(items)
    if is_device_array(arg):
        return lend(form.tenant, stream, arg, False)
    return form.caller.variants.plain(arg, by_value)


cdef int name_refused(Call* call) except -1:
    cdef Form form = <Form>call.form
    cdef Py_ssize_t i
    for i in range(form.count):
        if is_refused(form.tenant, <object>call.args[i]):
            return name_subject(describe(form.caller.name, form.names[i]))
    return 0


cdef str describe(kernel_name, parameter):
    return f"argument {parameter!r} of kernel {kernel_name!r}"


cdef bint has_variables(Call* call) noexcept:
    cdef Py_ssize_t i
    for i in range((<Form>call.form).count):
        if call.args[i].ob_type == <PyTypeObject*>Variable:
            return True
    return False


gi_forbid_new(Form, "forms come from a kernel's calls")
