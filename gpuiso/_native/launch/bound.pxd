from ..streams.stream_state cimport StreamState
from .function cimport Function, Shape
from .prepared cimport Recipe


cdef object bind(Recipe recipe, stream, StreamState state, bint hold_gil)
cdef str describe_launch(Function function, Shape* shape)
