"""Keeps the launches of a graph, or a bound one, up to date with their Variables.

A change makes a new Snapshot and alters none, so threads and signal handlers need no lock, and each
replay holds exactly the buffers that its parameters name.
"""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.string cimport memcmp

from ..device cimport cuda
from ..device.cuda cimport CUDA_SUCCESS, CUresult, CUstream, gi_api
from ..host.interpreter cimport gi_forbid_new, tuple_items
from ..streams.captures cimport Capture
from ..tenant.submit cimport VARYING, Work, submit
from .arguments cimport is_refused, name_subject
from .enqueue cimport Launch, alloca, enqueue_launch, enqueue_with_kinds, kinds_in_graphs
from .function cimport CLUSTERED, COOPERATIVE, EMPTY, FENCED, OVERLAPPING, Shape
from .prepared cimport as_tuple
from .values cimport Variable, value_of

from gpuiso.errors import UnsupportedError


@cython.final
@cython.no_gc_clear
cdef class Use:
    """One launch that takes Variables."""


@cython.final
@cython.no_gc_clear
@cython.freelist(8)
cdef class Snapshot:
    """The launches for one set of values."""


cdef inline void put(tuple fresh, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(fresh, index, item)


@cython.final
@cython.no_gc_clear
cdef class Follower:
    cdef Snapshot latest(self):
        with cython.critical_section(self):
            return self.last

    cdef Snapshot current(self, Destination* destination):
        cdef Snapshot last = self.latest()
        cdef Py_ssize_t i
        for i in range(len(self.variables)):
            if (<PyObject*>(<Variable>tuple_items(self.variables)[i]).held
                    != tuple_items(last.values)[i]):
                return self.follow(last, destination)
        return last

    cdef Snapshot follow(self, Snapshot last, Destination* destination):
        """Reads each Variable once, so that all its launches get one value."""
        cdef Snapshot snapshot = Snapshot.__new__(Snapshot)
        cdef Py_ssize_t count = len(self.uses), i
        cdef tuple values = PyTuple_New(len(self.variables))
        cdef bint has_other_buffers = False
        cdef Prepared launch, before
        cdef Use use
        for i in range(len(values)):
            put(values, i, value_of(<Variable>tuple_items(self.variables)[i]))
        snapshot.values, snapshot.launches = values, copy_of(last.launches)
        for i in range(count):
            use, before = <Use>tuple_items(self.uses)[i], <Prepared>tuple_items(last.launches)[i]
            launch = prepare(use, values, destination) if differs(use, values, last) else before
            if launch is not before and not launch.is_same_as(before):
                if destination.in_graph:
                    check_fits_node(launch, before)
                has_other_buffers |= not launch.has_buffers_of(before)
                replace(snapshot.launches, i, launch)
            snapshot.kernels += not launch.shape.kinds & EMPTY
        snapshot.buffers = last.buffers
        if has_other_buffers and destination.in_graph:
            snapshot.buffers = self.fixed_buffers + buffers_of(snapshot.launches)
        with cython.critical_section(self):
            self.last, last = snapshot, self.last
        return snapshot

    cdef int name_refused(self, Snapshot snapshot) except -1:
        """Adds to the error being raised which argument is another tenant's, or has been freed."""
        for use in self.uses:
            if name_refused_in(use, snapshot.values):
                break
        return 0


cdef inline tuple copy_of(tuple items):
    """A tuple of its own, unless it is empty."""
    cdef tuple copy = PyTuple_New(len(items))
    cdef Py_ssize_t i
    for i in range(len(items)):
        put(copy, i, <object>tuple_items(items)[i])
    return copy


cdef inline void replace(tuple copy, Py_ssize_t index, item) noexcept:
    cdef PyObject* before = tuple_items(copy)[index]
    put(copy, index, item)
    Py_XDECREF(before)


cdef inline bint differs(Use use, tuple values, Snapshot last) except -1:
    cdef Py_ssize_t index
    for index in use.indexes:
        if tuple_items(values)[index] != tuple_items(last.values)[index]:
            return True
    return False


cdef int fill_args(Use use, tuple values, PyObject** args) except -1:
    cdef Py_ssize_t i
    for i in range(len(use.recipe.args)):
        args[i] = tuple_items(use.recipe.args)[i]
    for i in range(len(use.indexes)):
        args[<Py_ssize_t>use.recipe.places[i]] = tuple_items(values)[<Py_ssize_t>use.indexes[i]]
    return 0


cdef Prepared prepare(Use use, tuple values, Destination* destination):
    cdef PyObject** args = <PyObject**>alloca(sizeof(PyObject*) * len(use.recipe.args))
    fill_args(use, values, args)
    return use.recipe.prepare(args, destination)


cdef bint name_refused_in(Use use, tuple values) except -1:
    cdef PyObject** args = <PyObject**>alloca(sizeof(PyObject*) * len(use.recipe.args))
    cdef Py_ssize_t place
    fill_args(use, values, args)
    for place in range(len(use.recipe.args)):
        if is_refused(use.recipe.tenant, <object>args[place]):
            name_subject(use.recipe.describe(place))
            return True
    return False


cdef tuple buffers_of(tuple launches):
    cdef Prepared launch
    cdef list buffers = []
    for launch in launches:
        buffers += as_tuple(launch.packed.buffers, launch.packed.buffer_count)
    return tuple(buffers)


cdef int check_fits_node(Prepared launch, Prepared before) except -1:
    """An update changes a node's kernel and shape, and none of its attributes."""
    if ((launch.shape.kinds ^ before.shape.kinds) & (CLUSTERED | COOPERATIVE | OVERLAPPING) or (
            launch.shape.kinds & CLUSTERED
            and memcmp(launch.shape.cluster, before.shape.cluster, sizeof(before.shape.cluster)))):
        raise UnsupportedError(
            f"for these values, kernel {launch.function.signature.name!r} needs another cluster, "
            "or another kind of launch, than it was captured with. Capture a graph for them.")
    return 0


cdef Use new_use(Recipe recipe):
    cdef Use use = Use.__new__(Use)
    use.recipe = recipe
    use.values = {recipe.args[place]: value_of(recipe.args[place]) for place in recipe.places}
    number_variables(use, {variable: index for index, variable in enumerate(use.values)})
    return use


cdef int number_variables(Use use, dict indexes) except -1:
    use.indexes = tuple([indexes[use.recipe.args[place]] for place in use.recipe.places])
    return 0


cdef Follower new_follower(list uses, tuple fixed_buffers):
    cdef Follower follower = Follower.__new__(Follower)
    cdef Snapshot first = Snapshot.__new__(Snapshot)
    cdef dict values = {}
    cdef Use use
    for use in uses:
        values.update(use.values)
    indexes = {variable: index for index, variable in enumerate(values)}
    first.values = tuple(values.values())
    first.launches = tuple([use.first for use in uses])
    for use in uses:
        number_variables(use, indexes)
        first.kernels += not use.first.shape.kinds & EMPTY
        use.first = use.values = None  # or they would keep their buffers for good
    follower.variables, follower.uses = tuple(values), tuple(uses)
    follower.fixed_buffers, follower.last = fixed_buffers, first
    return follower


cdef Follower follow_recipe(Recipe recipe, Destination* destination):
    cdef Use use = new_use(recipe)
    use.first = prepare(use, tuple(use.values.values()), destination)
    return new_follower([use], ())


cdef Follower follow_capture(list uses, tuple fixed_buffers):
    uses = [use for use in uses if (<Use>use).is_recorded]
    if any([(<Use>use).node == NULL for use in uses]):
        raise UnsupportedError("the capture went on after a launch with a Variable had failed")
    cdef Follower follower = new_follower(uses, fixed_buffers)
    follower.last.buffers = fixed_buffers + buffers_of(follower.last.launches)
    return follower


cdef struct Recording:
    Launch launch
    bint* is_recorded
    CUgraphNode* node


cdef CUresult enqueue_recording(gi_api* api, CUstream stream, void* details) noexcept nogil:
    cdef Recording* recording = <Recording*>details
    cdef const CUgraphNode* nodes = NULL
    cdef size_t count = 0
    cdef int state = cuda.CU_STREAM_CAPTURE_STATUS_NONE
    cdef CUresult status
    if recording.launch.next_kinds & ~(FENCED | EMPTY):
        status = enqueue_with_kinds(api, stream, &recording.launch)
    else:
        status = enqueue_launch(api, stream, &recording.launch)
    if status != CUDA_SUCCESS:
        return status
    recording.is_recorded[0] = True
    status = api.cuStreamGetCaptureInfo(stream, &state, NULL, NULL, &nodes, &count)
    if status == CUDA_SUCCESS and state == cuda.CU_STREAM_CAPTURE_STATUS_ACTIVE and count == 1:
        recording.node[0] = nodes[0]
    return status


cdef int record_varying(Recipe recipe, PyObject* stream, StreamState state) except -1:
    """Adds a launch to the calling thread's capture, and notes its node."""
    cdef Capture capture = recipe.tenant.captures.current()
    cdef Destination destination = Destination(stream, <PyObject*>state, False)
    cdef Recording recording
    cdef Py_ssize_t axis
    if capture is None:
        raise UnsupportedError("a capture was ended in the middle of a call that it records")
    cdef Use use = new_use(recipe)
    cdef dict values = use.values
    check_unchanged(use, capture.values)
    cdef Prepared launch = prepare(use, tuple(values.values()), &destination)
    cdef Shape shape = launch.shape
    if shape.kinds & EMPTY:  # It needs a node all the same, which is disabled before any replay.
        for axis in range(3):
            shape.grid[axis] = shape.cluster[axis] if shape.kinds & CLUSTERED else 1
    cdef int kinds = kinds_in_graphs(launch.function, shape.kinds)
    recording.launch = Launch(launch.function.handle, &shape, launch.packed.params, kinds, kinds)
    recording.is_recorded, recording.node, use.first = &use.is_recorded, &use.node, launch
    cdef Work work = Work(
        details=&recording, steps=1, launches_per_step=0, buffers=launch.packed.buffers,
        buffer_count=launch.packed.buffer_count, flags=VARYING,
        action=<PyObject*>launch.function.launching, needs=<PyObject*>use,
        fence_gate=launch.fence_gate)
    if launch.fence_gate != NULL:
        recipe.tenant.fence.await_cancel()
    try:
        submit(recipe.tenant, state, enqueue_recording, &work)
    except BaseException:
        name_refused_in(use, tuple(values.values()))
        raise
    capture.values.update(values)
    return 0


cdef int check_unchanged(Use use, dict earlier) except -1:
    cdef Recipe recipe = use.recipe
    for place in recipe.places:
        now = use.values[recipe.args[place]]
        before = earlier.get(recipe.args[place], now)
        if before is not now and not (
                type(now) is type(before) and type(now) in (int, float) and before == now):
            raise ValueError(
                f"the Variable for {recipe.describe(place)} has been set since an earlier launch "
                "in this capture, but a replay gives all its launches one value. Use two Variables.")
    return 0


gi_forbid_new(Use, "uses come from new_use()")
gi_forbid_new(Snapshot, "snapshots come from a Follower")
gi_forbid_new(Follower, "followers come from follow_recipe() and follow_capture()")
