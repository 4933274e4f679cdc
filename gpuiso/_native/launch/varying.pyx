"""Keeps the launches of a graph, or a bound one, up to date with their Variables.

A change makes a new Snapshot and alters none, so threads and signal handlers need no lock, and each
replay holds exactly the buffers that its parameters name.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memcmp

from ..device cimport cuda
from ..device.cuda cimport CUDA_SUCCESS, CUresult, CUstream, gi_api
from ..host.interpreter cimport gi_forbid_new, tuple_items
from ..streams.captures cimport Capture, ended_mid_call
from ..tenant.submit cimport VARYING, Work, submit
from .arguments cimport Packed, is_refused, name_subject
from .enqueue cimport Launch, alloca, enqueue_launch, enqueue_with_kinds, kinds_in_graphs
from .function cimport CLUSTERED, COOPERATIVE, EMPTY, FENCED, OVERLAPPING, Shape
from .values cimport Variable, value_of

from gpuiso.errors import UnsupportedError


@cython.final
@cython.no_gc_clear
cdef class Use:
    """One launch that takes Variables."""

    def __dealloc__(self):
        PyMem_Free(self.indexes)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Snapshot:
    """The launches for one set of values."""

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.size):
            Py_XDECREF(self.values[i])
        PyMem_Free(self.values)


cdef inline Snapshot new_snapshot(Follower follower):
    """It must be given its values, and then its launches, by append()."""
    cdef Snapshot snapshot = Snapshot.__new__(Snapshot)
    cdef Py_ssize_t size = len(follower.variables) + len(follower.uses)
    snapshot.values = <PyObject**>PyMem_Malloc(sizeof(PyObject*) * size)
    if snapshot.values == NULL:
        raise MemoryError
    snapshot.launches = snapshot.values + len(follower.variables)
    return snapshot


cdef inline void append(Snapshot snapshot, item) noexcept:
    Py_INCREF(item)
    snapshot.values[snapshot.size] = <PyObject*>item
    snapshot.size += 1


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
            if <PyObject*>(<Variable>tuple_items(self.variables)[i]).held != last.values[i]:
                return self.follow(last, destination)
        return last

    cdef Snapshot follow(self, Snapshot last, Destination* destination):
        """Reads each Variable once, so that all its launches get one value."""
        cdef Snapshot snapshot = new_snapshot(self)
        cdef bint has_other_buffers = False
        cdef PyObject* use
        cdef PyObject* before
        cdef Prepared launch
        cdef Py_ssize_t i
        for i in range(len(self.variables)):
            append(snapshot, value_of(<Variable>tuple_items(self.variables)[i]))
        for i in range(len(self.uses)):
            use, before = tuple_items(self.uses)[i], last.launches[i]
            launch = <Prepared>before
            if differs(<Use>use, snapshot.values, last.values):
                launch = prepare(<Use>use, snapshot.values, destination)
                if destination.in_graph:
                    check_fits_node(launch, <Prepared>before)
                if not launch.has_buffers_of(<Prepared>before):
                    has_other_buffers = True
                elif launch.has_parameters_of(<Prepared>before):
                    launch = <Prepared>before
            append(snapshot, launch)
            snapshot.kernels += not launch.shape.kinds & EMPTY
        snapshot.buffers = last.buffers
        if has_other_buffers and destination.in_graph:
            snapshot.buffers = buffers_of(self, snapshot)
        with cython.critical_section(self):
            self.last, last = snapshot, self.last
        return snapshot

    cdef int name_refused(self, Snapshot snapshot) except -1:
        """Adds to the error being raised which argument is another tenant's, or has been freed."""
        for use in self.uses:
            if name_refused_in(use, snapshot.values):
                break
        return 0


cdef inline bint differs(Use use, PyObject** values, PyObject** earlier) noexcept:
    cdef Py_ssize_t i
    for i in range(use.recipe.place_count):
        if values[use.indexes[i]] != earlier[use.indexes[i]]:
            return True
    return False


cdef inline void fill_args(Use use, PyObject** values, PyObject** args) noexcept:
    cdef PyObject** given = tuple_items(use.recipe.args)
    cdef Py_ssize_t i
    for i in range(len(use.recipe.args)):
        args[i] = given[i]
    for i in range(use.recipe.place_count):
        args[use.recipe.places[i]] = values[use.indexes[i]]


cdef Prepared prepare(Use use, PyObject** values, Destination* destination):
    cdef PyObject** args = <PyObject**>alloca(sizeof(PyObject*) * len(use.recipe.args))
    fill_args(use, values, args)
    return use.recipe.prepare(args, destination)


cdef bint name_refused_in(Use use, PyObject** values) except -1:
    cdef PyObject** args = <PyObject**>alloca(sizeof(PyObject*) * len(use.recipe.args))
    cdef Py_ssize_t place
    fill_args(use, values, args)
    for place in range(len(use.recipe.args)):
        if is_refused(use.recipe.tenant, <object>args[place]):
            name_subject(use.recipe.name_of(place))
            return True
    return False


cdef tuple buffers_of(Follower follower, Snapshot snapshot):
    cdef list buffers = list(follower.fixed_buffers)
    cdef Packed* packed
    cdef Py_ssize_t i, j
    for i in range(len(follower.uses)):
        packed = &(<Prepared>snapshot.launches[i]).packed
        for j in range(packed.buffer_count):
            buffers.append(<object>packed.buffers[j])
    return tuple(buffers)


cdef inline int check_fits_node(Prepared launch, Prepared before) except -1:
    """An update changes a node's kernel and shape, and none of its attributes."""
    if ((launch.shape.kinds ^ before.shape.kinds) & (CLUSTERED | COOPERATIVE | OVERLAPPING) or (
            launch.shape.kinds & CLUSTERED
            and memcmp(launch.shape.cluster, before.shape.cluster, sizeof(before.shape.cluster)))):
        raise UnsupportedError(
            f"for these values, kernel {launch.function.signature.name!r} needs another cluster, "
            "or another kind of launch, than it was captured with. Capture a graph for them.")
    return 0


cdef Use new_use(Recipe recipe, Destination* destination):
    """Until it has a Follower, its indexes are into its own values."""
    cdef Use use = Use.__new__(Use)
    use.recipe = recipe
    use.indexes = <Py_ssize_t*>PyMem_Malloc(sizeof(Py_ssize_t) * recipe.place_count)
    if use.indexes == NULL:
        raise MemoryError
    use.values = {variable: value_of(variable) for variable in recipe.variables()}
    number_variables(use, {variable: index for index, variable in enumerate(use.values)})
    values = tuple(use.values.values())
    use.first = prepare(use, tuple_items(values), destination)
    return use


cdef int number_variables(Use use, dict indexes) except -1:
    cdef Py_ssize_t i
    for i, variable in enumerate(use.recipe.variables()):
        use.indexes[i] = indexes[variable]
    return 0


cdef Follower new_follower(list uses, tuple fixed_buffers):
    cdef Follower follower = Follower.__new__(Follower)
    cdef dict values = {}
    cdef Use use
    for use in uses:
        values.update(use.values)
    indexes = {variable: index for index, variable in enumerate(values)}
    follower.variables, follower.uses = tuple(values), tuple(uses)
    follower.fixed_buffers, follower.last = fixed_buffers, new_snapshot(follower)
    for value in values.values():
        append(follower.last, value)
    for use in uses:
        number_variables(use, indexes)
        append(follower.last, use.first)
        follower.last.kernels += not use.first.shape.kinds & EMPTY
        use.first = use.values = None  # or they would keep their buffers for good
    return follower


cdef Follower follow_recipe(Recipe recipe, Destination* destination):
    return new_follower([new_use(recipe, destination)], ())


cdef Follower follow_capture(list uses, tuple fixed_buffers):
    uses = [use for use in uses if (<Use>use).is_recorded]
    if any([(<Use>use).node == NULL for use in uses]):
        raise UnsupportedError("the capture went on after a launch with a Variable had failed")
    cdef Follower follower = new_follower(uses, fixed_buffers)
    follower.last.buffers = buffers_of(follower, follower.last)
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
        raise ended_mid_call()
    cdef Use use = new_use(recipe, &destination)
    cdef dict values = use.values
    cdef Prepared launch = use.first
    check_unchanged(use, capture.values)
    cdef Shape shape = launch.shape
    if shape.kinds & EMPTY:  # It needs a node all the same, which is disabled before any replay.
        for axis in range(3):
            shape.grid[axis] = shape.cluster[axis] if shape.kinds & CLUSTERED else 1
    cdef int kinds = kinds_in_graphs(launch.function, shape.kinds)
    recording.launch = Launch(launch.function.handle, &shape, launch.packed.params, kinds, kinds)
    recording.is_recorded, recording.node = &use.is_recorded, &use.node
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
        given = tuple(values.values())
        name_refused_in(use, tuple_items(given))
        raise
    capture.values.update(values)
    return 0


cdef int check_unchanged(Use use, dict earlier) except -1:
    from gpuiso._base.recall import is_same  # Only those who use Variables pay for the import.
    cdef Py_ssize_t i
    for i, variable in enumerate(use.recipe.variables()):
        if variable in earlier and not is_same(earlier[variable], use.values[variable]):
            raise ValueError(
                f"the Variable for {use.recipe.name_of(use.recipe.places[i])} has been set since "
                "an earlier launch in this capture, but a replay gives all its launches one value. "
                "Use two Variables.")
    return 0


gi_forbid_new(Use, "uses come from new_use()")
gi_forbid_new(Snapshot, "snapshots come from a Follower")
gi_forbid_new(Follower, "followers come from follow_recipe() and follow_capture()")
