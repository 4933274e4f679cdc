from ..streams.stream_state cimport StreamState
from .executable cimport Executable
from .prepared cimport Prepared

cdef enum:
    CHAIN_LENGTH = 50


cdef Executable chain_for(Prepared launch, Py_ssize_t length, StreamState stream)
