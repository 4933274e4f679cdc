"""The launch. Every form packs with arguments.pack, on the C stack, and ends in submit().

Fields that never change are passed on as `<Type>pointer`, which spares Cython's reference counting.
"""

cimport cython
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uint64_t

from ..buffers.loans cimport Arrays, is_capturing
from ..host.core cimport unlikely
from ..host.interpreter cimport (
    PyVectorcall_NARGS, gi_enable_vectorcall, gi_forbid_new, tuple_items)
from ..tenant.stream cimport open_stream_state, state_of_stream
from .arguments cimport FRAME_PARTS, USUAL_PART_BYTES, Packed, Signature, pack
from .bound cimport bind, describe_launch
from .enqueue cimport alloca, submit_launch
from .function cimport FENCED, check_for_fence
from .kinds cimport settle_kinds
from .prepared cimport as_tuple, launch_recipe, with_values
from .varying cimport record_varying

import sys

cdef str GRID = sys.intern("grid"), BLOCK = sys.intern("block")
cdef str SHARED_BYTES = sys.intern("shared_bytes"), STREAM = sys.intern("stream")


cdef inline int launch_in(
    char* frame, size_t part_bytes, Function function, Shape* shape, StreamState stream,
    bint hold_gil, PyObject** args, Py_ssize_t count,
) except -1:
    cdef PyObject* signature = <PyObject*>function.signature
    cdef Arrays arrays = Arrays(<PyObject*>stream, NULL, NULL, False)
    cdef Packed packed
    try:
        if pack(<Signature>signature, args, count, frame, part_bytes, &packed, &arrays):
            submit_launch(function, shape, stream, hold_gil, &packed, args)
        else:
            launch_with_variables(function, shape, stream, hold_gil, args, count)
    finally:
        Py_XDECREF(arrays.loans)
    return 0


cdef inline int launch(
    Function function, Shape* shape, StreamState stream, bint hold_gil, PyObject** args,
    Py_ssize_t count,
) except -1:
    cdef uint64_t frame[FRAME_PARTS * USUAL_PART_BYTES >> 3]  # words, for their alignment
    if unlikely(function.signature.part_bytes != USUAL_PART_BYTES):
        return launch_with_large_frame(function, shape, stream, hold_gil, args, count)
    return launch_in(<char*>frame, USUAL_PART_BYTES, function, shape, stream, hold_gil, args, count)


cdef int launch_with_large_frame(
    Function function, Shape* shape, StreamState stream, bint hold_gil, PyObject** args,
    Py_ssize_t count,
) except -1:
    cdef size_t part_bytes = function.signature.part_bytes
    cdef char* frame = <char*>alloca(FRAME_PARTS * part_bytes)
    return launch_in(frame, part_bytes, function, shape, stream, hold_gil, args, count)


cdef int launch_with_variables(
    Function function, Shape* shape, StreamState stream, bint hold_gil, PyObject** args,
    Py_ssize_t count,
) except -1:
    given = as_tuple(args, count)
    if is_capturing(function.tenant):
        recipe = launch_recipe(function, shape, stream, given)
        return record_varying(recipe, <PyObject*>None, stream)
    values = with_values(given)
    return launch_with_large_frame(function, shape, stream, hold_gil, tuple_items(values), count)


cdef int launch_with_keywords(
    Function function, PyObject** args, Py_ssize_t count, PyObject* keywords
) except -1:
    """Matches keywords by identity first: the compiler interns the names at a call site."""
    cdef PyObject* values[4]
    cdef PyObject* name
    cdef Py_ssize_t i, place
    cdef Shape shape
    values[0] = values[1] = values[2] = values[3] = NULL
    for i in range(0 if keywords == NULL else len(<tuple>keywords)):
        name = tuple_items(<object>keywords)[i]
        place = (
            0 if name == <PyObject*>GRID else
            1 if name == <PyObject*>BLOCK else
            2 if name == <PyObject*>SHARED_BYTES else
            3 if name == <PyObject*>STREAM else place_of_keyword(<object>name))
        values[place] = args[count + i]
    if unlikely(values[0] == NULL or values[1] == NULL):
        raise TypeError("launch() needs the keyword arguments grid= and block=")
    function.shape(values[0], values[1], values[2], &shape)
    if unlikely(function.has_own_kind):
        settle_kinds(function, &shape, None, False, False)
    if values[3] == NULL:
        return launch(function, &shape, function.tenant.home, False, args, count)
    return launch(
        function, &shape, state_of_stream(function.tenant, <object>values[3]), False, args, count)


cdef Py_ssize_t place_of_keyword(name) except -1:
    names = [GRID, BLOCK, SHARED_BYTES, STREAM]
    if name not in names:
        elsewhere = name in ("cluster", "cooperative", "dependent", "hold_gil")
        raise TypeError(
            f"launch() got an unexpected keyword argument {name!r}"
            + ("; configure() takes it" if elsewhere else ""))
    return names.index(name)


cdef object configure(
    Function function, grid, block, shared_bytes, stream, bint hold_gil, cluster, bint cooperative,
    bint dependent,
):
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.stream_state = open_stream_state(function.tenant, stream)
    launcher.function, launcher.stream, launcher.hold_gil = function, stream, hold_gil
    launcher.vectorcall = <void*>call_launcher
    function.shape(<PyObject*>grid, <PyObject*>block, <PyObject*>shared_bytes, &launcher.shape)
    settle_kinds(function, &launcher.shape, cluster, cooperative, dependent)
    if launcher.shape.kinds & FENCED:
        check_for_fence(function, &launcher.shape)
    return launcher


@cython.final
@cython.no_gc_clear
cdef class Launcher:
    """A kernel with its shape and stream settled. Call it with the kernel's arguments."""

    def __call__(self, *args):
        launch(
            self.function, &self.shape, self.stream_state, self.hold_gil, tuple_items(args),
            len(args))

    def bind(self, *args):
        """Converts the arguments once, and returns a launch that keeps them.

        A Variable among them is converted again whenever its value has changed.
        """
        recipe = launch_recipe(self.function, &self.shape, self.stream_state, args)
        return bind(recipe, self.stream, self.stream_state, self.hold_gil)

    def __repr__(self):
        return f"<Launcher of {describe_launch(self.function, &self.shape)}>"


def launch_on(Launcher launcher not None, stream, tuple args not None):
    """Launches on `stream` instead of the configured one."""
    cdef StreamState state = state_of_stream(launcher.function.tenant, stream)
    launch(
        launcher.function, &launcher.shape, state, launcher.hold_gil, tuple_items(args), len(args))


# The interpreter calls this with the arguments where they lie, and builds no tuple. The __call__
# method above serves only callers that ask for it by name.
cdef object call_launcher(Launcher self, PyObject** args, size_t count, PyObject* keywords):
    if unlikely(keywords != NULL) and len(<tuple>keywords):
        raise TypeError("a launcher takes only the kernel's arguments, by position")
    cdef PyObject* function = <PyObject*>self.function
    cdef PyObject* stream = <PyObject*>self.stream_state
    launch(
        <Function>function, &self.shape, <StreamState>stream, self.hold_gil, args,
        PyVectorcall_NARGS(count))


cdef int enable_vectorcall() except -1:
    cdef Launcher launcher = Launcher.__new__(Launcher)
    gi_enable_vectorcall(launcher, &launcher.vectorcall)
    return 0


enable_vectorcall()
gi_forbid_new(Launcher, "launchers come from kernel.configure()")
