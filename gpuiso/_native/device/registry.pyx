"""Owns the C registry, which maps handles to the buffers and kernels that they name."""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.ref cimport Py_DECREF

from ..host cimport core
from ..host.interpreter cimport gi_allow_try_retain, gi_try_retain


@cython.final
cdef class Registry:
    """Holds no reference to its entries: each leaves the registry before it is deallocated."""

    def __cinit__(self):
        self.core = core.gi_registry_create()
        if self.core == NULL:
            raise MemoryError

    def __dealloc__(self):
        core.gi_registry_destroy(self.core)

    cdef gi_slot* insert(
        self, uint64_t owner, gi_kind kind, PyObject* entry, uint64_t* handle
    ) except NULL:
        gi_allow_try_retain(entry)
        cdef gi_slot* slot = core.gi_registry_insert(self.core, owner, kind, entry, handle)
        if slot == NULL:
            raise MemoryError("the registry cannot grow: out of host memory or of handles")
        return slot

    cdef void recycle(self, gi_slot* slot) noexcept:
        core.gi_registry_recycle(self.core, slot)

    cdef object find(self, handle, owner, gi_kind kind):
        cdef void* found
        handle, owner = PyNumber_Index(handle), PyNumber_Index(owner)
        try:
            found = core.gi_registry_find(self.core, handle, owner, kind, <void*>gi_try_retain)
        except OverflowError:
            return None
        if found == NULL:
            return None
        entry = <object>found
        Py_DECREF(entry)
        return entry

    def buffer(self, handle, owner):
        """Returns `owner`'s live buffer with this handle, or None."""
        return self.find(handle, owner, core.GI_BUFFER)

    def kernel(self, kernel_id, owner):
        """Returns `owner`'s registered kernel with this id, or None."""
        return self.find(kernel_id, owner, core.GI_KERNEL)
