cimport cython
from cpython.object cimport PyObject

from ..device.cuda cimport CUgraphNode
from ..streams.stream_state cimport StreamState
from .prepared cimport Destination, Prepared, Recipe


@cython.final
cdef class Use:
    cdef Recipe recipe
    cdef Py_ssize_t* indexes  # for each of the recipe's places, that of its Variable in a Snapshot
    # Until it has a Follower: what it was first prepared from, by Variable, and the result.
    cdef dict values
    cdef Prepared first
    # Of one in a capture.
    cdef bint is_recorded
    cdef CUgraphNode node


@cython.final
cdef class Snapshot:
    cdef PyObject** values  # one for each Variable
    cdef PyObject** launches  # a Prepared for each Use, right after those
    cdef Py_ssize_t size  # of both, whose references it owns
    cdef tuple buffers  # all that a replay needs
    cdef Py_ssize_t kernels  # how many of the launches have a grid


@cython.final
cdef class Follower:
    cdef tuple variables, uses, fixed_buffers
    cdef Snapshot last

    cdef Snapshot latest(self)
    cdef Snapshot current(self, Destination* destination)
    cdef Snapshot follow(self, Snapshot last, Destination* destination)
    cdef int name_refused(self, Snapshot snapshot) except -1


cdef Follower follow_recipe(Recipe recipe, Destination* destination)
cdef Follower follow_capture(list uses, tuple fixed_buffers)
cdef int record_varying(Recipe recipe, PyObject* stream, StreamState state) except -1
