cimport cython
from libc.stdint cimport uint32_t, uint64_t

from ..streams.fence cimport Fence
from ..streams.resources cimport Lease

# Behind the pointer to a bounded parameter's value lie two more blocks of the value's size. At the
# place of each address they have its reach in bytes, and these flags. An Allocation is laid out so.
cdef enum:
    READ_ONLY = 1  # elements.WRITTEN
    BARE = 1 << 30  # an integer, and not in the tenant's reservation

# The start of a fenced kernel's last parameter, as gpuiso/_base/fencing.py has it.
cdef struct Settings:
    uint64_t mailbox, cancel_word, tag, reserved_start, reserved_bytes

# A Limit, in the form that is quickest to work out.
cdef struct Rule:
    uint32_t param, offset, block_bytes
    uint32_t denied  # flags
    uint32_t stride, shift  # the stride is 0 if it is 1 << shift
    uint64_t span  # 0 for a size with its read-only bit
    uint64_t misaligned, most
    uint64_t added  # the bits of the address that are added to the limit: all, or none


@cython.final
cdef class Bounds:
    cdef Settings settings
    cdef Rule* rules
    cdef Py_ssize_t count
    cdef unsigned int shared_bytes  # that its checks take for granted
    cdef Fence fence
    cdef Lease module
    cdef object suspect
    cdef dict tags  # by Suspect.denied

    cdef uint64_t tag_of_denials(self, void** params) except 0


cdef Bounds new_bounds(Fence fence, Lease module, suspect, tuple params, unsigned int shared_bytes)


cdef inline uint32_t flags_at(Rule* rule, void** params) noexcept:
    return (<uint32_t*>(<char*>params[rule.param] + rule.offset + 2 * rule.block_bytes))[0]


cdef inline uint64_t address_at(Rule* rule, void** params) noexcept:
    return (<uint64_t*>(<char*>params[rule.param] + rule.offset))[0]


cdef inline int fill_bounds(Bounds bounds, void** params, Settings* settings) except -1:
    """Writes the settings, and the limits after them."""
    cdef uint64_t* limits = <uint64_t*>(settings + 1)
    cdef uint64_t reach, limit
    cdef bint any_denied = False
    cdef Rule* rule = bounds.rules
    cdef Py_ssize_t i
    settings[0] = bounds.settings
    for i in range(bounds.count):
        reach = (<uint64_t*>(<char*>params[rule.param] + rule.offset + rule.block_bytes))[0]
        if rule.span == 0:
            limit = reach | <uint64_t>(flags_at(rule, params) & READ_ONLY) << 63
        elif flags_at(rule, params) & rule.denied | address_at(rule, params) & rule.misaligned:
            limit, any_denied = 0, True
        elif reach < rule.span:
            limit = 0
        else:
            limit = reach - rule.span
            limit = limit // rule.stride if rule.stride else limit >> rule.shift
            limit = min(limit + 1, rule.most)
        limits[i] = limit + (address_at(rule, params) & rule.added)
        rule += 1
    if any_denied:
        settings.tag = bounds.tag_of_denials(params)
    return 0


cdef inline void note_address(Fence fence, char* value, size_t block_bytes) noexcept:
    """Bounds an address that came as a number: it reaches to the end of the reservation, if any."""
    cdef uint64_t address = (<uint64_t*>value)[0], distance = address - fence.reserved_start
    if distance < fence.reserved_bytes:
        note_reach(value, block_bytes, fence.reserved_bytes - distance, 0)
    else:
        note_reach(value, block_bytes, 0, BARE if address else 0)


cdef inline void note_reach(
    char* value, size_t block_bytes, uint64_t reach, uint32_t flags
) noexcept:
    (<uint64_t*>(value + block_bytes))[0] = reach
    (<uint32_t*>(value + 2 * block_bytes))[0] = flags
