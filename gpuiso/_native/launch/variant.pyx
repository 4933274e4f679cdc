"""One compiled variant of a Triton kernel, and how one form of call reaches its parameters."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyTypeObject
from libc.limits cimport INT_MAX

from ..buffers.buffer cimport Buffer
from ..buffers.loans cimport Arrays
from ..device cimport cuda
from ..device.registry cimport KernelTable, RegisteredKernel
from .arguments cimport Signature, convert, describe_param
from .bounds cimport note_address, note_reach
from .function cimport CLUSTERED, EMPTY, read_extents, read_plain_dimensions
from .kinds cimport blocks_at_once
from .launcher cimport Launcher

from gpuiso.errors import LaunchConfigError, UnsupportedError

cdef unsigned int[3] MOST_PROGRAMS = [INT_MAX, INT_MAX, INT_MAX]
cdef unsigned int SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10


def prepare(Launcher launcher not None, names, positions):
    """Gives a kernel the hints that Triton's own launcher would, and its parameters' names and
    places in the function as it is written.
    """
    cdef Function function = launcher.function
    function.signature.labels = tuple(names)
    if function.bounds is not None:
        subjects = function.bounds.suspect.subjects
        for i, position in enumerate(positions):
            text = describe_param(function.signature, i)
            subjects[i] = subjects[i]._replace(argument=position, text=text)
    with function.tenant.context.guard():
        if launcher.shape.shared_bytes > SHARED_BYTES_WITHOUT_OPT_IN:
            function.set_attribute(
                cuda.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                cuda.CU_SHAREDMEM_CARVEOUT_MAX_SHARED)
        if launcher.shape.kinds & CLUSTERED:
            function.set_attribute(
                cuda.CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                cuda.CU_CLUSTER_SCHEDULING_POLICY_SPREAD)


@cython.final
@cython.no_gc_clear
cdef class Registration:
    """Keeps a kernel in its tenant's table for as long as it lives."""

    cdef KernelTable table
    cdef RegisteredKernel kernel

    def __cinit__(self, KernelTable table not None, RegisteredKernel kernel not None, /):
        self.table, self.kernel = table, kernel
        table.insert(kernel)

    def __dealloc__(self):
        if self.kernel is not None:
            self.table.remove(self.kernel)


cdef int read_grid(grid, unsigned int* programs) except -1:
    """Unlike a CUDA grid, Triton's may be empty."""
    if read_plain_dimensions(<PyObject*>grid, MOST_PROGRAMS, programs):
        return 0
    extents = read_extents("grid", grid)
    if not (1 <= len(extents) <= 3 and 0 <= min(extents) and max(extents) <= INT_MAX):
        raise LaunchConfigError(
            f"grid={grid!r}: it must have one to three dimensions, each from 0 to {INT_MAX}")
    programs[0], programs[1], programs[2] = (extents + [1, 1])[:3]
    return 0


@cython.no_gc_clear
cdef class Route:
    """Where the calls that have one form and one key go."""

    def __cinit__(self, dict meta not None, tuple meta_names not None, *_):
        self.meta, self.meta_names = meta, meta_names

    cdef dict meta_with(self, PyObject** args):
        cdef dict meta = self.meta.copy()
        cdef Py_ssize_t i
        for i in range(len(self.meta_names)):
            if self.meta_names[i] is not None:
                meta[self.meta_names[i]] = <object>args[i]
        return meta


@cython.final
@cython.no_gc_clear
cdef class Variant(Route):
    """`launcher` is for one program. `sources` has an item for each parameter but the two scratch
    pointers: the index of a leaf and whether it needs converting, or -1 and a constant.
    """

    def __cinit__(self, meta, names, Launcher launcher not None, sources, size_t scratch_bytes, /):
        cdef Signature signature = launcher.function.signature
        cdef Py_ssize_t i
        self.function, self.shape = launcher.function, launcher.shape
        self.scratch_bytes = scratch_bytes
        self.most_programs = self.function.tenant.context.device.max_grid
        self.most_programs[0] //= self.shape.grid[0]
        if self.shape.kinds & COOPERATIVE:
            self.most_blocks = blocks_at_once(self.function, &self.shape)
        if signature.count > MOST_WORDS:
            raise UnsupportedError(f"kernel {signature.name!r} has over {MOST_WORDS} parameters")
        self.sources = <Source*>PyMem_Calloc(signature.count, sizeof(Source))
        if self.sources == NULL:
            raise MemoryError
        sources = [*sources, (-1, None), (-1, None)]
        for i in range(signature.count):
            self.sources[i].leaf, detail = sources[i]
            if self.sources[i].leaf < 0:
                store(signature, i, detail, &self.sources[i].constant)
            elif detail:
                self.sources[i].converts = self.converts = True

    def __dealloc__(self):
        PyMem_Free(self.sources)

    cdef int convert_leaves(self, Leaves* leaves) except -1:
        cdef Py_ssize_t i, leaf
        for i in range(self.function.signature.count):
            if self.sources[i].converts:
                leaf = self.sources[i].leaf
                store(
                    self.function.signature, i, <object>leaves.objects[leaf], &leaves.values[leaf])
        return 0

    cdef void add_reaches(self, Leaves* leaves, void** params, uint64_t* room) noexcept:
        """Lays out the parameters that the fence bounds. `room` has three words for each."""
        cdef Py_ssize_t i, leaf
        cdef PyObject* given
        for i in range(self.function.signature.count):
            if not self.function.signature.meanings[i].block_bytes:
                continue
            leaf = self.sources[i].leaf
            given = NULL if leaf < 0 else leaves.objects[leaf]
            if given != NULL and given.ob_type == <PyTypeObject*>Buffer:
                params[i] = &(<Buffer>given).address
            elif given != NULL or params[i] == &self.sources[i].constant:  # not scratch memory
                room[3 * i], params[i] = (<uint64_t*>params[i])[0], &room[3 * i]
                if given == NULL or type(<object>given) in (int, float, bool, type(None)):
                    note_address(self.function.bounds.fence, <char*>params[i], 8)
                else:
                    note_reach(<char*>params[i], 8, leaves.reaches[leaf], 0)

    cdef int finish_shape(self, Shape* shape, unsigned int* programs) except -1:
        """For a grid that is empty, cooperative or too large."""
        grid = programs[0], programs[1], programs[2]
        if 0 in grid:
            shape.kinds |= EMPTY
            return 0
        for axis in range(3):
            if programs[axis] > self.most_programs[axis]:
                raise self.function.refusal(
                    f"grid={grid}: on this device its {'xyz'[axis]} must be at most "
                    f"{self.most_programs[axis]}")
        if <double>shape.grid[0] * shape.grid[1] * shape.grid[2] > self.most_blocks:
            raise self.function.refusal(
                f"grid={grid}: a cooperative launch runs all its programs at once, and the "
                f"tenant's SMs hold {self.most_blocks // self.shape.grid[0]} of them")
        return 0


cdef int store(Signature signature, Py_ssize_t index, number, uint64_t* value) except -1:
    """No pointer parameter is ever given an array this way."""
    cdef Arrays arrays = Arrays(NULL, NULL, NULL, False)
    cdef uint64_t room[3]  # for its bounds too
    room[0] = value[0]
    convert(signature, index, number, <char*>room, NULL, 0, &arrays)
    value[0] = room[0]
    return 0
