cdef enum:
    DL_CUDA = 2

cdef object make_capsule(
    owner, size_t address, tuple shape, dtype, int device, bint versioned, bint read_only)
