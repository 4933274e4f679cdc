"""Works out, for each launch of a fenced kernel, the limits that its checks compare with."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport UINT64_MAX

from ..host.interpreter cimport gi_forbid_new
from ..tenant.allocation cimport Allocation

cdef object Cause


cdef Bounds new_bounds(Fence fence, Lease module, suspect, tuple params, unsigned int shared_bytes):
    global Cause
    from gpuiso._base.fencing import Cause  # Only fenced tenants pay for the import.
    cdef Bounds bounds = Bounds.__new__(Bounds)
    cdef Rule* rule
    bounds.fence, bounds.module, bounds.suspect, bounds.tags = fence, module, suspect, {}
    bounds.count, bounds.shared_bytes = len(suspect.limits), shared_bytes
    bounds.rules = rule = <Rule*>PyMem_Calloc(bounds.count, sizeof(Rule))
    if rule == NULL:
        raise MemoryError
    for limit in suspect.limits:
        rule.param, rule.offset = limit.param, limit.offset
        rule.block_bytes = (params[limit.param].size + 7) // 8 * 8
        rule.denied = BARE | (READ_ONLY if limit.writes else 0)
        rule.span, rule.misaligned, rule.most = limit.span, limit.alignment - 1, limit.most
        rule.added = UINT64_MAX if limit.is_address else 0
        if limit.stride.bit_count() == 1:
            rule.shift = limit.stride.bit_length() - 1
        else:
            rule.stride = limit.stride
        rule += 1
    bounds.settings = Settings(
        fence.mailbox_on_device, fence.cancel_word, fence.register(suspect, module),
        fence.reserved_start, fence.reserved_bytes)
    return bounds


@cython.final
@cython.no_gc_clear
cdef class Bounds:
    def __dealloc__(self):
        PyMem_Free(self.rules)

    cdef uint64_t tag_of_denials(self, void** params) except 0:
        """A kernel knows only that a limit was passed. This tag tells the report why it was 0."""
        cdef Rule* rule
        cdef Py_ssize_t i
        found = []
        for i in range(self.count):
            rule = &self.rules[i]
            if rule.span and flags_at(rule, params) & rule.denied:
                found.append((i, None if flags_at(rule, params) & BARE else Cause.READ_ONLY))
            elif rule.span and address_at(rule, params) & rule.misaligned:
                found.append((i, Cause.MISALIGNED))
        denied = tuple(found)
        if denied not in self.tags:
            suspect = self.suspect._replace(denied=denied)
            self.tags[denied] = self.fence.register(suspect, self.module)
        return self.tags[denied]


cdef int check_layout() except -1:
    cdef Allocation sample = None  # Only the fields' addresses are taken.
    cdef char* address = <char*>&sample.address
    if <char*>&sample.reach != address + 8 or <char*>&sample.unfit != address + 16:
        raise ImportError("an Allocation is not laid out as a bounded parameter")
    return 0


check_layout()
gi_forbid_new(Bounds, "bounds come from new_bounds()")
