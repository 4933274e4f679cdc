cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..device.cuda cimport CUDA_KERNEL_NODE_PARAMS, CUgraphExec, CUgraphNode
from ..streams.resources cimport Lease
from ..streams.stream_state cimport StreamState
from ..tenant.state cimport TenantState


# Python's own lock reads the clock each time that it is taken.
cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass

    int pthread_mutex_init(pthread_mutex_t* mutex, const void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)

# A node that can change, and what the driver has for it now.
cdef struct Node:
    CUgraphNode handle
    uint64_t serial  # a Prepared's, or 0
    bint enabled

cdef struct Replay:
    PyObject* executable
    PyObject** launches  # a Prepared for each of its nodes
    PyObject** buffers
    Py_ssize_t buffer_count
    Py_ssize_t kernels, times
    bint hold_gil


@cython.final
cdef class Executable:
    cdef CUgraphExec handle
    cdef pthread_mutex_t mutex  # The driver does not synchronise calls on one graph.
    cdef Node* nodes  # The mutex guards these too.
    cdef Py_ssize_t node_count
    cdef Lease lease


cdef Executable new_executable(Lease lease, Py_ssize_t node_count)
cdef int submit_replay(TenantState tenant, StreamState stream, Replay* replay) except -1
cdef void fill_node_params(CUDA_KERNEL_NODE_PARAMS* params, PyObject* launch) noexcept nogil
