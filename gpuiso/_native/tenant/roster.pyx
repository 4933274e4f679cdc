"""A runtime's tenants. It is compiled so that no signal handler or finalizer sees it mid-change."""

cimport cython

from ..host.core cimport gi_gate_is_shut, gi_load

from gpuiso.errors import ClosedError


@cython.final
cdef class Roster:
    """A name is taken exactly while its tenant can be found: from its opening until close()."""

    def __cinit__(self):
        self.tenants, self.by_id, self.by_name = {}, {}, {}

    def check_open(self):
        if self.closed:
            raise ClosedError("the runtime is closed")

    cdef bint is_taken(self, str name) except -1:
        cdef TenantContext holder = self.by_name.get(name)
        return holder is not None and not gi_gate_is_shut(&holder.gate)

    def check_name(self, str name not None):
        """Raises unless a tenant of this name could be added now."""
        self.check_open()
        if self.is_taken(name):
            raise ValueError(f"there is already a tenant named {name!r}")

    def add(self, TenantContext context not None, tenant):
        while True:
            with cython.critical_section(self):
                if not (self.closed or self.is_taken(context.name)):
                    self.tenants[context] = tenant
                    self.by_id[context.owner] = self.by_name[context.name] = context
                    return
            self.check_name(context.name)

    cdef int remove(self, TenantContext context, uint64_t faults, gpu_seconds) except -1:
        with cython.critical_section(self):
            tenant = self.tenants.pop(context, None)  # Held, since dropping it may run Python.
            if tenant is not None:
                del self.by_id[context.owner]
                if self.by_name.get(context.name) is context:
                    del self.by_name[context.name]
                self.past_launches += gi_load(&context.launch_count)
                self.past_rejections += gi_load(&context.rejection_count)
                self.past_faults += faults
                if gpu_seconds is not None:
                    self.past_gpu_seconds = (self.past_gpu_seconds or 0) + gpu_seconds
        return 0

    cdef object tenant_if_open(self, TenantContext context):
        self.check_open()
        if context is None or gi_gate_is_shut(&context.gate):
            return None
        return self.tenants.get(context)

    def with_id(self, tenant_id):
        """Returns the open tenant with this id, or None."""
        return self.tenant_if_open(self.by_id.get(tenant_id))

    def with_name(self, name):
        """Returns the open tenant with this name, or None."""
        return self.tenant_if_open(self.by_name.get(name))

    def snapshot(self):
        """Returns the tenants, closing ones too, and the totals of the past ones' counters."""
        with cython.critical_section(self):
            return (
                list(self.tenants.values()), self.past_launches, self.past_rejections,
                self.past_faults, self.past_gpu_seconds)

    def close(self):
        """Admits no more tenants. True for the one caller that closed it."""
        with cython.critical_section(self):
            was_closed, self.closed = self.closed, True
        return not was_closed
