"""Occupancy queries, checked against NVIDIA's own calculator in cuda_occupancy.h."""

import ctypes
import itertools

import pytest
from bindings_client import HAZARDS, fails
from support.toolchain import run_c

pytestmark = pytest.mark.emulator

REGISTERS, MAX_DYNAMIC, CARVEOUT = 4, 8, 9
CALCULATOR = """
#include <stdio.h>
#include <cuda_occupancy.h>
int main(void) {
    cudaOccDeviceProp device = {.computeMajor = 9, .warpSize = 32, .numSms = 132, %s};
    int cases[][6] = {%s};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int *c = cases[i], grid, block;
        cudaOccFuncAttributes function = {
            .maxThreadsPerBlock = 1024, .numRegs = c[0], .sharedSizeBytes = c[1],
            .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, .maxDynamicSharedSizeBytes = c[2],
            .numBlockBarriers = 1};
        cudaOccDeviceState state = {.carveoutConfig = c[3]};
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, c[4], c[5])
            || cudaOccMaxPotentialOccupancyBlockSize(
                &grid, &block, &device, &function, &state, NULL, c[5]))
            return 1;
        printf("%%d %%d %%d\\n", result.activeBlocksPerMultiprocessor, grid, block);
    }
}
"""
PROPERTIES = {
    "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
    "maxThreadsPerMultiprocessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
    "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
}


def hungry(registers, shared=4):
    """Give the body of a kernel that uses about so many registers, and static shared memory."""
    moves = "".join(f"mov.u32 r{i}, s;" for i in range(registers))
    return f".reg .b32 r<{registers}>; .shared .b8 s[{shared}]; {moves}"


def test_occupancy_agrees_with_nvidias_calculator(cuda):
    cases, ours = [], []
    for registers, static, carveout in itertools.product((1, 31, 45, 99), (4, 9000), (-1, 0, 40)):
        function = cuda.empty_kernel(body=hungry(registers, static))
        cuda.set(function, MAX_DYNAMIC, 200_000)
        cuda.set(function, CARVEOUT, carveout)
        sizes = (0, 6268, 6269, 40_000, 120_000, 200_000, 200_001)
        for block, dynamic in itertools.product((1, 33, 96, 160, 256, 700, 1024, 1025), sizes):
            cases.append((cuda.get(function, REGISTERS), static, 200_000, carveout, block, dynamic))
            blocks = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, block, dynamic)
            ours.append((blocks, *cuda.cuOccupancyMaxPotentialBlockSize(function, 0, dynamic, 0)))
    device = ", ".join(f".{field} = {cuda.attribute(name)}" for field, name in PROPERTIES.items())
    table = ", ".join("{" + str(case)[1:-1] + "}" for case in cases)
    lines = run_c(CALCULATOR % (device, table)).splitlines()
    assert ours == [tuple(map(int, line.split())) for line in lines]
    assert len({blocks for blocks, _, _ in ours}) > 15


def test_launch_bounds_limit_the_block_and_the_registers(cuda):
    def blocks(directives, block=256):
        function = cuda.empty_kernel(directives, hungry(99))
        return cuda.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(function, block, 0, 1)

    assert blocks("") == 4
    assert blocks(".maxnreg 32") == 8
    assert blocks(".maxntid 256 .minnctapersm 6") == 6
    assert blocks(".maxntid 256", 257) == 0


def test_the_available_shared_memory_is_the_most_that_fits(cuda):
    function = cuda.empty_kernel(body=hungry(1, 100))
    assert cuda.cuOccupancyAvailableDynamicSMemPerBlock(function, 1, 64) == 48 * 1024 - 100
    size = cuda.cuOccupancyAvailableDynamicSMemPerBlock(function, 7, 64)
    assert cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 64, size) == 7
    assert cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 64, size + 1) == 6
    with fails(1):
        cuda.cuOccupancyAvailableDynamicSMemPerBlock(function, 33, 64)


def test_a_suggested_block_respects_the_limit_and_the_callback(cuda):
    function = cuda.empty_kernel()
    assert cuda.cuOccupancyMaxPotentialBlockSizeWithFlags(function, 0, 0, 300, 0) == (8 * 132, 256)
    too_much_above_128 = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(lambda n: (n > 128) << 20)
    callback = ctypes.cast(too_much_above_128, ctypes.c_void_p).value
    assert cuda.cuOccupancyMaxPotentialBlockSize(function, callback, 0, 0) == (16 * 132, 128)


def test_a_query_takes_a_librarys_kernel_but_no_bad_argument(cuda):
    library = cuda.cuLibraryLoadData(HAZARDS, [], [], 0, [], [], 0)
    kernel = int(cuda.cuLibraryGetKernel(library, b"store"))
    assert cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel, 128, 0) == 16
    function = cuda.function("store")
    for block, flags in ((0, 0), (-1, 0), (32, 2)):
        with fails(1):
            cuda.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(function, block, 0, flags)
    cuda.cuCtxCreate(None, 0, 0)
    with fails(400):
        cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 32, 0)
