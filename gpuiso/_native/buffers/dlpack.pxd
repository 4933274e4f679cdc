from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    DL_CUDA = 2
    DL_COMPLEX = 5
    LEGACY_STREAM = 1  # as the array interface spells it too

cdef struct Tensor:
    void* data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct Versioned:
    uint32_t major, minor
    void* context
    void (*deleter)(Versioned*) noexcept nogil
    uint64_t flags
    Tensor tensor

# What a type's __dlpack_c_exchange_api__ points to. None of it orders any stream.
cdef struct ExchangeTable:
    uint32_t major, minor
    ExchangeTable* older
    void* allocate
    int (*export_tensor)(PyObject* array, Versioned** managed) except -1
    void* import_tensor
    int (*describe)(PyObject* array, Tensor* tensor) except -1  # may be NULL
    int (*current_stream)(int device_type, int32_t device_id, void** stream) except -1


cdef inline uint32_t item_code_of(Tensor* tensor) noexcept:
    """Its type as one number, which is never 0."""
    return tensor.code | tensor.bits << 8 | <uint32_t>tensor.lanes << 16


cdef inline bint is_contiguous(Tensor* tensor, int64_t* count) noexcept:
    """If so, `count` is how many items it has."""
    cdef int axis
    cdef bint in_order = True
    count[0] = 1
    for axis in range(tensor.ndim - 1, -1, -1):
        if tensor.strides != NULL and tensor.shape[axis] != 1:
            in_order &= tensor.strides[axis] == count[0]
        count[0] *= tensor.shape[axis]
    return in_order


cdef inline int64_t reach_of(Tensor* tensor) noexcept:
    """The bytes from its first item to the end of its last, or -1 if it runs backwards."""
    cdef int64_t items = 1, reach = 1
    cdef int axis
    for axis in range(tensor.ndim):
        items *= tensor.shape[axis]
        if tensor.strides != NULL and tensor.shape[axis] > 1:
            if tensor.strides[axis] < 0:
                return -1
            reach += (tensor.shape[axis] - 1) * tensor.strides[axis]
    if tensor.strides == NULL or items == 0:
        reach = items
    return (reach * tensor.bits * tensor.lanes + 7) // 8


cdef inline bint is_host(int device_type) noexcept:
    return device_type in (1, 3)  # plain memory, and pinned


cdef uint32_t item_code_for(dtype) except 0
cdef object dtype_of(Tensor* tensor)
cdef tuple layout_of(Tensor* tensor)
cdef object take_over(Versioned* managed)
cdef object make_capsule(
    owner, size_t address, tuple shape, dtype, int device, bint versioned, bint read_only)
