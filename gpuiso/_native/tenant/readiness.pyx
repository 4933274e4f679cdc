"""Whether a tenant's next launch would wait, for those who must not."""

cimport cython

from ..host.core cimport gi_load, gi_store
from ..host.threads cimport stop_holding
from ..streams.fence cimport MARK_THE_WORK, begin_wait
from ..streams.turns cimport gi_request, gi_turn_has_news, new_request
from .state cimport TenantState


@cython.final
@cython.no_gc_clear
cdef class Readiness:
    """One waiter's place in the queue for a turn. Only has_news() may be on another thread."""

    cdef TenantState tenant
    cdef gi_request request

    def __cinit__(self, TenantState tenant not None, /):
        self.tenant, self.request = tenant, new_request(NULL, 1)

    def __dealloc__(self):
        if self.tenant is not None:
            self.tenant.turns.withdraw(&self.request)

    cdef bint is_cancelling(self) except -1:
        return begin_wait(self.tenant.fence) & 1 and not self.tenant.fence.advance()

    def book(self):
        """If this is true, the tenant's next launch does not wait."""
        cdef TenantState tenant = self.tenant
        with tenant.context.guard():
            if tenant.captures.current() is not None:
                return True
            if not tenant.throttle.has_room() or self.is_cancelling():
                tenant.turns.withdraw(&self.request)
            elif tenant.turns.book(&self.request):
                gi_store(&tenant.booked_launch, gi_load(&tenant.context.launch_count) + 1)
                return True
        stop_holding()
        return False

    def follows_unused_booking(self):
        return gi_load(&self.tenant.booked_launch) > gi_load(&self.tenant.context.launch_count)

    def has_news(self):
        """Whether book() may now give another answer, or raise."""
        cdef TenantState tenant = self.tenant
        if self.request.asked:
            return (
                gi_turn_has_news(&tenant.turns.taker, &self.request) or tenant.context.closed
                or gi_load(&tenant.context.driver.failure) != 0)
        try:
            with tenant.context.guard():
                if self.is_cancelling():  # The background may not mark an adopted stream.
                    return tenant.fence.step == MARK_THE_WORK
                return tenant.throttle.has_room()
        except Exception:
            return True

    def withdraw(self):
        self.tenant.turns.withdraw(&self.request)
