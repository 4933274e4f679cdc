"""Triton kernels: finds a call's variant by its key, and launches it.

All that takes thought is left to a Caller of gpuiso._triton, which is asked once for each form of
call and each key. It answers with a Variant, or with a Forward if Python must run at every launch.
"""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uint64_t, uintptr_t

from ..buffers.buffer cimport Buffer, scratch
from ..buffers.loans cimport Arrays, is_capturing
from ..host.core cimport gi_load, gi_store, gi_word, unlikely
from ..host.interpreter cimport (
    PyVectorcall_NARGS, gi_enable_vectorcall, gi_forbid_new, tuple_items)
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport refuse_allocation
from ..tenant.state cimport TenantState
from ..tenant.stream cimport captured_elsewhere, home_stream, open_stream_state, state_of_stream
from ..tenant.submit cimport claim, release
from .arguments cimport Packed
from .bound cimport bind
from .enqueue cimport alloca, submit_launch
from .forms cimport (
    Call, Form, describe, find_route, has_form, has_variables, is_plainest, key_of, name_refused,
    new_form, plain_arguments, plain_at)
from .function cimport EMPTY, FENCED, Function, Shape
from .keys cimport Reading
from .prepared cimport Destination, Prepared, Recipe, as_tuple, new_prepared, with_values
from .variant cimport MOST_WORDS, Route, Source, Variant, fill_shape, read_grid
from .varying cimport record_varying

from functools import partial

from gpuiso._base.recall import Recall
from gpuiso._native.launch.values import watch
from gpuiso.errors import UnsupportedError


@cython.final
cdef class Forward(Route):
    """Takes `steps`, and then calls `kernel` with the arguments that are named here.

    A step is a name and the heuristic that gives its value, or None and a hook.
    """

    cdef tuple steps, names, keywords
    cdef TritonKernel kernel

    def __cinit__(
        self, meta, names, tuple steps not None, TritonKernel kernel not None,
        tuple positional not None, tuple keywords not None, /,
    ):
        self.steps, self.kernel = steps, kernel
        self.names, self.keywords = positional + keywords, keywords


@cython.final
cdef class TritonKernel:
    """A tenant's Triton kernel. `kernel[grid](*args, **meta)` launches it, as in Triton."""

    cdef TenantState tenant
    cdef object caller
    cdef list watched  # [scope, name, value] for each global that the kernel was compiled with
    cdef dict forms
    cdef gi_word last_form
    cdef object __weakref__

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.tenant.context.owner

    def __getitem__(self, grid):
        return launcher_of(self, grid, None, self.tenant.home, False)

    def __iter__(self):
        raise TypeError("a Triton kernel cannot be iterated; kernel[grid](...) launches it")

    def __call__(self, *args, **meta):
        raise TypeError("a Triton kernel is launched with its grid: kernel[grid](...)")

    def configure(self, grid, *, stream=None, bint hold_gil=False, **meta):
        """Settles the grid, the constexprs and the options, and returns a launcher.

        That takes, in order, the other parameters that are not constexpr.
        """
        state = open_stream_state(self.tenant, stream)
        kernel = new_kernel(self.tenant, self.caller.configured(meta))
        return launcher_of(kernel, grid, stream, state, hold_gil)

    def __repr__(self):
        return f"<TritonKernel {self.caller.name!r} of {self.tenant.context.who}>"


cpdef TritonKernel new_kernel(TenantState tenant, caller):
    cdef TritonKernel kernel = TritonKernel.__new__(TritonKernel)
    tenant.context.check_open()
    kernel.tenant, kernel.caller, kernel.forms = tenant, caller, {}
    kernel.watched = caller.variants.watched
    return kernel


@cython.final
@cython.freelist(8)
cdef class TritonLauncher:
    """A Triton kernel with its grid settled. Each call picks the variant for its arguments."""

    cdef void* vectorcall
    cdef TritonKernel kernel
    cdef object grid
    cdef object recall  # of a launch with Variables, which calls its rules through this
    cdef unsigned int programs[3]
    cdef bint grid_is_function, hold_gil
    cdef object stream
    cdef StreamState stream_state

    def __call__(self, *args, **meta):
        given = (*args, *meta.values())
        cdef Call call = first_call(self, tuple_items(given))
        return dispatch_rarely(self.kernel, &call, len(args), tuple(meta))

    def bind(self, *args, **meta):
        """Picks the variant and the grid once, and returns a launch that keeps the arguments.

        It picks them again whenever a Variable among those has changed.
        """
        given = (*args, *meta.values())
        cdef Call call = first_call(self, tuple_items(given))
        keywords = tuple(meta)
        begin_call(self.kernel, &call, len(args), <PyObject*>keywords)
        recipe = triton_recipe(self.kernel, &call)
        return bind(recipe, <object>call.stream, <StreamState>call.stream_state, self.hold_gil)

    def __repr__(self):
        return (
            f"<TritonLauncher of {self.kernel.caller.name!r} for "
            f"{self.kernel.tenant.context.who}: grid={self.grid!r}>")


cdef inline TritonLauncher launcher_of(
    TritonKernel kernel, grid, stream, StreamState state, bint hold_gil
):
    cdef TritonLauncher launcher = TritonLauncher.__new__(TritonLauncher)
    launcher.grid_is_function = (<PyObject*>grid).ob_type.tp_call != NULL
    if not launcher.grid_is_function:
        read_grid(grid, launcher.programs)
    launcher.kernel, launcher.grid, launcher.hold_gil = kernel, grid, hold_gil
    launcher.stream, launcher.stream_state = stream, state
    launcher.vectorcall = <void*>call_launcher
    return launcher


cdef object call_launcher(TritonLauncher self, PyObject** args, size_t count, PyObject* keywords):
    cdef PyObject* kernel = <PyObject*>self.kernel
    cdef Call call = first_call(self, args)
    return dispatch(<TritonKernel>kernel, &call, PyVectorcall_NARGS(count), keywords)


cdef inline Call first_call(TritonLauncher launcher, PyObject** args) noexcept:
    return Call(
        <PyObject*>launcher, NULL, args, <PyObject*>launcher.stream,
        <PyObject*>launcher.stream_state, False, False)


cdef object dispatch_rarely(TritonKernel kernel, Call* call, Py_ssize_t positional, tuple keywords):
    return dispatch(kernel, call, positional, <PyObject*>keywords)


cdef PyObject* find_form(TritonKernel kernel, Py_ssize_t positional, tuple keywords) except NULL:
    cdef Form form = kernel.forms.get((positional, keywords))
    if form is None:
        form = new_form(kernel.tenant, kernel.caller, positional, keywords)
        form = kernel.forms.setdefault((positional, keywords), form)
    gi_store(&kernel.last_form, <uintptr_t><PyObject*>form)
    return <PyObject*>form


cdef inline int begin_call(
    TritonKernel kernel, Call* call, Py_ssize_t positional, PyObject* keywords
) except -1:
    cdef PyObject* form = <PyObject*><uintptr_t>gi_load(&kernel.last_form)
    if unlikely(form == NULL or not has_form(<Form>form, positional, keywords)):
        form = find_form(kernel, positional, () if keywords == NULL else <tuple>keywords)
    call.form = form
    if (<Form>form).stream_index >= 0:
        use_stream(kernel, call, call.args[(<Form>form).stream_index])
    return 0


cdef inline object dispatch(
    TritonKernel kernel, Call* call, Py_ssize_t positional, PyObject* keywords
):
    cdef PyObject* route
    cdef Reading reading
    cdef bint failed = True
    begin_call(kernel, call, positional, keywords)
    reading.arrays = Arrays(call.stream_state, NULL, NULL, False)
    try:  # Unlike `except`, this costs nothing while nothing is raised.
        route = NULL if unlikely(call.binding) else find_route(call, call.args, &reading)
        if route != NULL and not unlikely(route.ob_type == <PyTypeObject*>Forward):
            result = launch(kernel, <Variant>route, call, &reading)
        elif has_variables(call):
            result = dispatch_variables(kernel, call)
        elif route != NULL:
            result = forward(kernel, <Forward>route, call)
        else:
            values = plain_arguments(call)
            result = dispatch_plain(kernel, call, &reading, tuple_items(values))
        failed = False
    finally:
        Py_XDECREF(reading.arrays.loans)
        if failed:
            name_refused(call)
    return result


cdef int use_stream(TritonKernel kernel, Call* call, PyObject* stream) except -1:
    if stream != <PyObject*>None:
        state = state_of_stream(kernel.tenant, <object>stream)
        call.stream, call.stream_state = stream, <PyObject*>state
    return 0


cdef inline object launch(TritonKernel kernel, Variant variant, Call* call, Reading* reading):
    cdef PyObject* launcher = call.launcher
    cdef PyObject* function = <PyObject*>variant.function
    cdef unsigned int* programs = (<TritonLauncher>launcher).programs
    cdef unsigned int computed[3]
    cdef void* params[MOST_WORDS]
    cdef uint64_t bounded[3 * MOST_WORDS]
    cdef Source* sources = variant.sources
    cdef Py_ssize_t i, count = variant.function.signature.count
    cdef Shape shape
    cdef Buffer memory = None
    if unlikely(len(kernel.watched) != 0):
        check_globals(kernel)
    if (<TritonLauncher>launcher).grid_is_function:
        programs = computed
        read_grid((<TritonLauncher>launcher).grid(variant.meta_with(call.args)), programs)
    fill_shape(variant, programs, &shape)
    for i in range(count):
        params[i] = (
            &sources[i].constant if sources[i].leaf < 0
            else &reading.leaves.values[sources[i].leaf])
    if unlikely(variant.scratch_bytes != 0) and not shape.kinds & EMPTY:
        memory = scratch_for(
            kernel, call,
            <object>variant.scratch_bytes * shape.grid[0] * shape.grid[1] * shape.grid[2])
        params[count - 2] = &memory.address
        reading.buffers[reading.buffer_count] = <PyObject*>memory
        reading.buffer_count += 1
    if unlikely(variant.converts):
        variant.convert_leaves(&reading.leaves)
    if shape.kinds & FENCED:
        variant.add_reaches(&reading.leaves, params, bounded)
    cdef Packed packed = Packed(&params[0], &reading.buffers[0], reading.buffer_count)
    if unlikely(call.binding):
        return new_prepared(<Function>function, &shape, &packed)
    submit_launch(
        <Function>function, &shape, <StreamState>call.stream_state,
        (<TritonLauncher>launcher).hold_gil, &packed, NULL)


cdef Buffer scratch_for(TritonKernel kernel, Call* call, nbytes):
    if not (call.binding or is_capturing(kernel.tenant)) and captured_elsewhere(
            stream_of(kernel, call)):
        raise UnsupportedError(
            f"kernel {kernel.caller.name!r} needs scratch memory, which another library's graph "
            "would not keep. bind() it before their capture, and keep the bound launch for as "
            "long as their graph.")
    return scratch(kernel.tenant, nbytes)


cdef object forward(TritonKernel kernel, Forward route, Call* call):
    cdef dict named = route.meta_with(call.args)
    cdef Call onward = call[0]
    cdef tuple step
    for step in route.steps:
        if step[0] is None:  # A hook may write to the buffers.
            check_buffers(kernel.tenant, tuple(named.values()))
            step[1](named, stream_of(kernel, call), call.binding)
        elif (recall := (<TritonLauncher>call.launcher).recall) is None:
            named[step[0]] = step[1](named)
        else:
            named[step[0]] = recall(step[1], named)
    args = [named[name] for name in route.names]
    onward.args = tuple_items(args)
    return dispatch_rarely(route.kernel, &onward, (<Form>call.form).positional, route.keywords)


cdef int check_buffers(TenantState tenant, tuple args) except -1:
    for arg in args:
        if isinstance(arg, tuple):
            check_buffers(tenant, tuple(arg))
        elif type(arg) is Buffer:
            if (<Buffer>arg).tenant is not tenant:
                refuse_allocation(tenant, <Buffer>arg)
            (<Buffer>arg).check_live()
    return 0


cdef object stream_of(TritonKernel kernel, Call* call):
    return <object>call.stream or home_stream(kernel.tenant)


cdef int check_globals(TritonKernel kernel) except -1:
    cdef list entry
    for entry in kernel.watched:
        if (<dict>entry[0]).get(entry[1]) is not entry[2]:
            kernel.caller.variants.check_globals()
    return 0


cdef object dispatch_plain(TritonKernel kernel, Call* call, Reading* reading, PyObject** values):
    cdef PyObject* found = find_route(call, values, reading)
    route = new_route(kernel, call, reading, values) if found == NULL else <object>found
    if type(route) is Forward:
        return forward(kernel, <Forward>route, call)
    return launch(kernel, <Variant>route, call, reading)


cdef Route new_route(TritonKernel kernel, Call* call, Reading* reading, PyObject** values):
    cdef Form form = <Form>call.form
    cdef StreamState stream = <StreamState>call.stream_state
    # Nothing is compiled, tuned or zeroed for a launch that would be refused.
    claim(kernel.tenant, stream, reading.buffers, reading.buffer_count)
    release(kernel.tenant, stream, reading.buffers, reading.buffer_count)
    cdef Route route
    route, is_final = kernel.caller.route(
        form.names, form.positional, as_tuple(call.args, form.count), as_tuple(values, form.count),
        (<TritonLauncher>call.launcher).grid, stream_of(kernel, call), call.in_graph)
    route.key = key_of(reading)
    return form.routes.setdefault(route.key, route) if is_final else route


cdef object dispatch_variables(TritonKernel kernel, Call* call):
    cdef Form form = <Form>call.form
    cdef Call onward = call[0]
    if kernel is not (<TritonLauncher>call.launcher).kernel:
        raise TypeError(f"kernel {kernel.caller.name!r} takes a Variable only in the call itself")
    if is_capturing(kernel.tenant):
        record_varying(triton_recipe(kernel, call), call.stream, <StreamState>call.stream_state)
        return None
    values = with_values(as_tuple(call.args, form.count))
    onward.args = tuple_items(values)
    return dispatch_rarely(kernel, &onward, form.positional, form.keywords)


@cython.final
@cython.no_gc_clear
cdef class TritonRecipe(Recipe):
    """Dispatches the call anew, so that every guard sees the new values."""

    cdef TritonLauncher launcher
    cdef Form form
    cdef tuple plain_values, names
    cdef str kernel_name

    cdef Prepared prepare(self, PyObject** args, Destination* destination):
        cdef PyObject* kernel = <PyObject*>self.launcher.kernel
        cdef Call call = Call(
            <PyObject*>self.launcher, <PyObject*>self.form, args, destination.stream,
            destination.stream_state, True, destination.in_graph)
        cdef PyObject** values = <PyObject**>alloca(sizeof(PyObject*) * self.form.count)
        cdef Reading reading
        cdef Py_ssize_t place
        for place in range(self.form.count):
            values[place] = tuple_items(self.plain_values)[place]
        kept, launch = (), None
        for place in self.places[:self.place_count]:
            values[place] = args[place]
            if not is_plainest(args[place]):
                kept += (plain_at(&call, place),)
                values[place] = tuple_items(kept)[len(kept) - 1]
        reading.arrays = Arrays(call.stream_state, NULL, NULL, True)
        try:  # Unlike `except`, this costs nothing while nothing is raised.
            launch = dispatch_plain(<TritonKernel>kernel, &call, &reading, values)
            return <Prepared>launch
        finally:
            if launch is None:
                name_refused(&call)
            if not self.place_count:  # It is not asked again, and must not keep the variants.
                self.launcher = self.form = None

    cdef str name_of(self, Py_ssize_t place):
        return describe(self.kernel_name, self.names[place])


cdef Recipe triton_recipe(TritonKernel kernel, Call* call):
    cdef TritonRecipe recipe = TritonRecipe.__new__(TritonRecipe)
    cdef Form form = <Form>call.form
    recipe.take(kernel.tenant, tuple([
        None if i == form.stream_index else <object>call.args[i] for i in range(form.count)]))
    recipe.form, recipe.plain_values = form, plain_arguments(call)
    recipe.kernel_name, recipe.names = kernel.caller.name, form.names
    grid, recall = (<TritonLauncher>call.launcher).grid, None
    if recipe.place_count:
        recall = Recall(recipe.kernel_name, recipe.variables(), watch)
    if not callable(grid):  # A list might change.
        grid = tuple((<TritonLauncher>call.launcher).programs)
    elif recall is not None:
        grid = partial(recall, grid)
    recipe.launcher = launcher_of(kernel, grid, None, kernel.tenant.home, False)
    recipe.launcher.recall = recall
    return recipe


cdef int enable_vectorcall() except -1:
    cdef TritonLauncher launcher = TritonLauncher.__new__(TritonLauncher)
    gi_enable_vectorcall(launcher, &launcher.vectorcall)
    return 0


enable_vectorcall()
gi_forbid_new(TritonRecipe, "recipes come from a kernel's calls")
gi_forbid_new(TritonKernel, "Triton kernels come from tenant.load_triton()")
gi_forbid_new(TritonLauncher, "Triton launchers come from kernel[grid] and kernel.configure()")
