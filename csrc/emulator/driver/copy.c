/* Copies and fills. Each returns as early as the driver's documentation lets it. */
#include "driver.h"

/* A pageable upload up to this size is staged, and the call returns before the data lands. */
enum { STAGING_SIZE = 64 * 1024 };

typedef enum { HOST, DEVICE, EITHER } Side;
typedef enum { SYNCHRONOUS, ASYNCHRONOUS } Form;

static CUresult find_place(Space space, uint64_t address, size_t size, Side side, Place *place) {
    const Region *region = region_seen_from(space, address);
    bool on_device = address >= DEVICE_BASE;
    REQUIRE(address != 0 && !(side == HOST && on_device), INVALID_VALUE);
    REQUIRE(region || (side != DEVICE && !on_device), INVALID_VALUE);
    REQUIRE(!region || size <= region->base + region->size - address, INVALID_VALUE);
    *place = (Place){address, on_device ? ON_DEVICE : region ? PINNED : PAGEABLE, space};
    return CUDA_SUCCESS;
}

static CUresult submit_and_wait(Stream *stream, Op *op) {
    CUresult result = stream_submit(stream, op_retain(op));
    if (result == CUDA_SUCCESS)
        result = queue_await(op);
    op_release(op);
    return result;
}

static Op *new_copy(Place to, Place from, size_t size, bool staged) {
    if (to.address - from.address < size || from.address - to.address < size)
        undefined_behaviour("the ranges at %p and %p overlap", (void *)to.address,
                            (void *)from.address);
    Op *op = op_new(OP_COPY, staged ? size : 0);
    if (staged)
        from.address = (uintptr_t)memcpy(op->payload, (void *)from.address, size);
    op->copy.to = to;
    op->copy.from = from;
    op->copy.size = size;
    return op;
}

static CUresult copy(uint64_t to_address, Side to_side, uint64_t from_address, Side from_side,
                     size_t size, CUstream stream_handle, Form form) {
    Stream *stream;
    TRY(stream_get_in_current(stream_handle, &stream));
    if (size == 0)
        return CUDA_SUCCESS;
    Place to, from;
    TRY(find_place(stream->space, to_address, size, to_side, &to));
    TRY(find_place(stream->space, from_address, size, from_side, &from));
    bool staged = from.residence == PAGEABLE && to.residence == ON_DEVICE &&
                  size <= STAGING_SIZE && !stream->capture;
    Op *op = new_copy(to, from, size, staged);

    bool pageable = to.residence == PAGEABLE || from.residence == PAGEABLE;
    bool involves_host = to.residence != ON_DEVICE || from.residence != ON_DEVICE;
    bool blocks = !staged && !stream->capture && (form == SYNCHRONOUS ? involves_host : pageable);
    Space space = stream->space;
    TRY(blocks ? submit_and_wait(stream, op) : stream_submit(stream, op));
    if (form == SYNCHRONOUS)
        output_flush_printf(space);
    return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    ENTER(cuMemcpy);
    return copy(to, EITHER, from, EITHER, size, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    ENTER(cuMemcpyHtoD_v2);
    return copy(to, DEVICE, (uintptr_t)from, HOST, size, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    ENTER(cuMemcpyDtoH_v2);
    return copy((uintptr_t)to, HOST, from, DEVICE, size, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    ENTER(cuMemcpyDtoD_v2);
    return copy(to, DEVICE, from, DEVICE, size, NULL, SYNCHRONOUS);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyAsync);
    return copy(to, EITHER, from, EITHER, size, stream, ASYNCHRONOUS);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER(cuMemcpyHtoDAsync_v2);
    return copy(to, DEVICE, (uintptr_t)from, HOST, size, stream, ASYNCHRONOUS);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyDtoHAsync_v2);
    return copy((uintptr_t)to, HOST, from, DEVICE, size, stream, ASYNCHRONOUS);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyDtoDAsync_v2);
    return copy(to, DEVICE, from, DEVICE, size, stream, ASYNCHRONOUS);
}

/* Each end must be device memory of the context that is named with it. */
static CUresult find_peer(CUcontext handle, uint64_t address, size_t size, Place *place) {
    Context *context;
    REQUIRE(handle, INVALID_CONTEXT);
    TRY(context_get(handle, &context));
    if (size == 0)
        return CUDA_SUCCESS;
    TRY(find_place(context->space, address, size, DEVICE, place));
    REQUIRE(place->residence == ON_DEVICE, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to_address, CUcontext to_context, CUdeviceptr from_address,
                           CUcontext from_context, size_t size, CUstream stream_handle) {
    ENTER(cuMemcpyPeerAsync);
    Stream *stream;
    Place to = {0}, from = {0};
    TRY(stream_get_in_current(stream_handle, &stream));
    TRY(find_peer(to_context, to_address, size, &to));
    TRY(find_peer(from_context, from_address, size, &from));
    if (size == 0)
        return CUDA_SUCCESS;
    return stream_submit(stream, new_copy(to, from, size, false));
}

/* ---- Fills ---- */

static CUresult fill(uint64_t address, uint32_t value, size_t width, size_t count,
                     CUstream stream_handle, Form form) {
    Stream *stream;
    TRY(stream_get_in_current(stream_handle, &stream));
    if (count == 0)
        return CUDA_SUCCESS;
    REQUIRE(address % width == 0 && count <= SIZE_MAX / width, INVALID_VALUE);
    Place to;
    TRY(find_place(stream->space, address, count * width, DEVICE, &to));
    Op *op = op_new(OP_FILL, 0);
    op->fill.to = to;
    op->fill.size = count * width;
    op->fill.pattern = value * (width == 1 ? 0x01010101u : width == 2 ? 0x00010001u : 1u);
    bool blocks = form == SYNCHRONOUS && to.residence == PINNED;
    return blocks ? submit_and_wait(stream, op) : stream_submit(stream, op);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    ENTER(cuMemsetD8_v2);
    return fill(to, value, sizeof value, count, NULL, SYNCHRONOUS);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    ENTER(cuMemsetD32_v2);
    return fill(to, value, sizeof value, count, NULL, SYNCHRONOUS);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    ENTER(cuMemsetD8Async);
    return fill(to, value, sizeof value, count, stream, ASYNCHRONOUS);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    ENTER(cuMemsetD16Async);
    return fill(to, value, sizeof value, count, stream, ASYNCHRONOUS);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    ENTER(cuMemsetD32Async);
    return fill(to, value, sizeof value, count, stream, ASYNCHRONOUS);
}
