"""The two kinds of argument that gpuiso adds to numbers and arrays."""

cimport cython

from ..buffers.buffer cimport Buffer
from ..buffers.loans cimport is_device_array
from ..host.core cimport gi_add, gi_load, gi_word

from contextvars import ContextVar
from numbers import Number
from types import GenericAlias

import numpy as np

from gpuiso._base.records import build_record

cdef str MISPLACED = "a Variable stands only for a kernel's argument; use its .value here"
cdef gi_word watchers
cdef object variables_read = ContextVar("variables_read", default=None)


@cython.final
cdef class Struct:
    """A struct argument whose pointer fields are Buffers, which each launch checks.

    `Struct(dtype, **fields)` takes a structured numpy dtype with the C layout (align=True), and a
    value for every field. A Buffer or None goes in an 8-byte integer field.
    """

    def __cinit__(self, dtype, /, **fields):
        self.dtype, self.content, self.buffers, self.offsets = build_record(dtype, fields, Buffer)

    def __repr__(self):
        return f"<Struct of {len(self.content)} bytes: {', '.join(self.dtype.names)}>"


@cython.final
cdef class Variable:
    """An argument of a captured or bound launch that can change between replays.

    Setting `value` changes the next replay, and no queued one.
    """

    def __init__(self, value):
        self.value = value

    @property
    def value(self):
        """A scalar, a Buffer or another library's device array. Each launch checks it."""
        value = value_of(self)
        if gi_load(&watchers) and (read := variables_read.get()) is not None:
            read[self] = value
        return value

    @value.setter
    def value(self, value):
        if not (type(value) is float or type(value) is int or type(value) is Buffer):
            check_value(value)
        with cython.critical_section(self):
            self.held, value = value, self.held

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    def __bool__(self):
        raise TypeError(MISPLACED)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(MISPLACED)

    def __repr__(self):
        return f"Variable({value_of(self)!r})"


cdef int check_value(value) except -1:
    """Launches find changes by identity, so they would miss one made in place."""
    if isinstance(value, tuple):
        for item in value:
            check_value(item)
    elif not (
        value is None or isinstance(value, (Number, Struct, bytes, str, Buffer))
        or (isinstance(value, np.generic) and not isinstance(value, np.void))
        or is_device_array(value)
    ):
        raise TypeError(
            "a Variable holds a number, a Buffer, a device array, a Struct, None or a tuple of "
            f"those, not {type(value).__name__}")
    return 0


def watch(rule, meta):
    """Returns `rule(meta)`, and the value of each Variable that it read."""
    read = {}
    token = variables_read.set(read)
    gi_add(&watchers, 1)
    try:
        return rule(meta), read
    finally:
        gi_add(&watchers, -1)
        variables_read.reset(token)
