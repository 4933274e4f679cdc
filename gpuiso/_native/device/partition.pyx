"""Divides a device's SMs among green contexts."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_free_lock, PyThread_release_lock)

from ..host.locks cimport new_mutex
from . cimport cuda
from .cuda cimport CUdevResourceDesc, gi_api

from gpuiso._base.options import not_granted
from gpuiso.errors import UnsupportedError

cdef dict pools = {}  # Device -> SmPool, which every runtime on the device shares


cdef SmPool sm_pool_of(Device device):
    return pools.get(device) or pools.setdefault(device, SmPool(device))


cdef CUdevResource* new_resources(size_t count) except NULL:
    cdef CUdevResource* resources = <CUdevResource*>PyMem_Calloc(count, sizeof(CUdevResource))
    if resources == NULL:
        raise MemoryError
    return resources


@cython.final
cdef class SmPool:
    """The device, split once into the smallest groups that it allows.

    Only the groups of one split are sure to be disjoint, and only they can be combined. The
    split's remainder is left out, since the driver makes no promises for it.
    """

    def __cinit__(self, Device device not None):
        cdef gi_api* api = &device.driver.api
        cdef CUdevResource* whole = new_resources(1)
        cdef CUresult status
        self.device = device
        try:
            with nogil:
                status = api.cuDeviceGetDevResource(
                    device.handle, whole, cuda.CU_DEV_RESOURCE_TYPE_SM)
            if status == cuda.CUDA_ERROR_NOT_SUPPORTED:
                raise UnsupportedError(
                    f"the driver does not support green contexts on {device.name}, so it cannot "
                    "give an SM share; use a CONTEXT_ISOLATED tenant under MPS")
            device.driver.check(status, "cuDeviceGetDevResource")
            self.split(whole)  # with no room for the groups, it only counts them
            self.groups = new_resources(self.group_count)
            self.split(whole)
        finally:
            PyMem_Free(whole)
        self.vacant, self.spared = list(range(self.group_count)), []
        self.mutex = new_mutex()

    def __dealloc__(self):
        PyMem_Free(self.groups)
        if self.mutex != NULL:
            PyThread_free_lock(self.mutex)

    cdef int split(self, const CUdevResource* whole) except -1:
        cdef CUresult status
        with nogil:
            status = self.device.driver.api.cuDevSmResourceSplitByCount(
                self.groups, &self.group_count, whole, NULL, 0, 1)
        return self.device.driver.check(status, "cuDevSmResourceSplitByCount")

    cdef list take(self, sm_count, str who):
        """Takes the fewest groups that hold `sm_count` SMs."""
        cdef list taken = []
        cdef Py_ssize_t wanted = sm_count
        with cython.critical_section(self):
            self.vacant.sort()  # The last go first, since spare SMs come from the front.
            available = self.sm_count(self.vacant[max(self.spared, default=0):])
            while self.sm_count(taken) < wanted <= available:
                taken.append(self.vacant.pop())
        if not taken:
            raise not_granted(
                who, f"{sm_count} SMs",
                f"{available} of the device's {self.device.sm_count} are left to share out, in "
                f"groups of {self.groups[0].sm_count}. Ask for fewer, or close a tenant that has "
                "some.")
        return taken

    cdef void give_back(self, list groups) noexcept:
        with cython.critical_section(self):
            self.vacant.extend(groups)

    cdef int sm_count(self, list groups) noexcept:
        return len(groups) * self.groups[0].sm_count

    cdef CUgreenCtx create_context(self, list groups, str who) except NULL:
        cdef gi_api* api = &self.device.driver.api
        cdef CUdevResource* share = new_resources(len(groups))
        cdef CUdevResourceDesc description = NULL
        cdef CUgreenCtx context = NULL
        cdef CUresult status
        cdef Py_ssize_t count = len(groups), i
        for i in range(count):
            share[i] = self.groups[<int>groups[i]]
        try:
            with nogil:
                status = api.cuDevResourceGenerateDesc(&description, share, count)
            self.device.driver.check(status, f"{who}: cuDevResourceGenerateDesc")
            with nogil:
                status = api.cuGreenCtxCreate(
                    &context, description, self.device.handle, cuda.CU_GREEN_CTX_DEFAULT_STREAM)
            self.device.driver.check(status, f"{who}: cuGreenCtxCreate")
        finally:
            PyMem_Free(share)
        return context

    cdef CUresult create_stream(
        self, CUgreenCtx context, unsigned int flags, int priority, CUstream* stream
    ) noexcept:
        cdef CUresult status
        with nogil:
            # The driver does not synchronise calls that name a green context.
            PyThread_acquire_lock(self.mutex, WAIT_LOCK)
            status = self.device.driver.api.cuGreenCtxStreamCreate(stream, context, flags, priority)
            PyThread_release_lock(self.mutex)
        return status


@cython.final
@cython.no_gc_clear
cdef class SpareSms:
    """SMs that no green context gets: the split's remainder, and the first groups.

    So runtimes on one device keep the same ones clear.
    """

    def __cinit__(self, Device device not None, Py_ssize_t count, /):
        who, asked = "the runtime", f"{count} spare SMs"
        if missing := device.green_contexts_missing():
            raise not_granted(who, asked, missing)
        device.primary_context()
        cdef SmPool pool = sm_pool_of(device)
        cdef int size = pool.groups[0].sm_count
        cdef Py_ssize_t others = (device.sm_count - count) // size
        if others < 1:
            raise not_granted(
                who, asked,
                f"the device has {device.sm_count}, and the other tenants need at least {size} of "
                f"them. Ask for at most {device.sm_count - size}.")
        self.pool, self.group_count = pool, max(<int>pool.group_count - others, 0)
        wanted = list(range(self.group_count))
        with cython.critical_section(pool):
            pool.vacant.sort()
            if pool.vacant[:self.group_count] == wanted:
                pool.spared.append(self.group_count)
                self.held = True
        if not self.held:
            raise not_granted(
                who, asked, "some of them are in the sm_count of another runtime's tenant")

    def __dealloc__(self):
        if self.held:
            self.release()

    cdef list other_groups(self):
        return list(range(self.group_count, self.pool.group_count))

    cpdef void release(self) noexcept:
        with cython.critical_section(self.pool):
            if self.held:
                self.held = False
                self.pool.spared.remove(self.group_count)
