"""The administrator's copy between tenants, which may be in different contexts or on two devices.

It runs on the target tenant's stream, and events order it with every stream that has used either
buffer. The source's tenant thus needs to know nothing of it: its streams end after the copy, so
freeing, reuse and closing already wait.

A weighted tenant's stream must not wait for another tenant, or its turn would keep the device from
every weighted tenant meanwhile. The host waits in its place.
"""

from cpython.object cimport PyObject
from libc.math cimport INFINITY

from ..device.context cimport CLOSING
from ..host.core cimport gi_gate_enter, gi_gate_leave
from ..streams.events cimport Marker
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState
from ..tenant.submit cimport claimed
from .exports cimport is_variable
from .transfer cimport check_copy, copy_from_peer

from gpuiso._base import arrays
from gpuiso.errors import UnsupportedError


def copy_between_tenants(Allocation target not None, Allocation source not None):
    cdef TenantState receiver = target.tenant, sender = source.tenant
    cdef PyObject* held_target = <PyObject*>target
    cdef PyObject* held_source = <PyObject*>source
    cdef Marker marker
    if not check_request(target, source):
        return
    with claimed(sender, sender.home, &held_source, 1):
        sender.home.refuse_if_captured()
        markers = [(<StreamState>user).mark() for user in users_of(source)]
        with claimed(receiver, receiver.home, &held_target, 1):
            receiver.home.refuse_if_captured()
            for marker in filter(None, markers):
                if receiver.turns.weighted:
                    marker.wait(INFINITY)
                else:
                    receiver.home.follow_marker(marker)
            for user in users_of(target):
                receiver.home.follow(user)
            try:
                copy_from_peer(target, source, receiver.home)
                if sender.turns.weighted and sender is not receiver:
                    receiver.home.wait(INFINITY)
                order_later_work(target, source)
            except BaseException:
                # The copy may be queued, and the source must not be reused under it.
                order_later_work(target, source)
                raise


cdef list users_of(Allocation buffer):
    """A kernel on any stream can use a module's variable by its name."""
    return list(buffer.tenant.streams.members) if is_variable(buffer.root()) else buffer.users()


cdef bint check_request(Allocation target, Allocation source) except -1:
    """Returns whether there is anything to move."""
    for buffer in (target, source):
        (<Allocation>buffer).check_live()
        (<Allocation>buffer).tenant.captures.refuse("take part in runtime.copy()")
    if target.tenant.context.driver is not source.tenant.context.driver:
        raise UnsupportedError(
            f"{target.tenant.context.who} and {source.tenant.context.who} use different driver "
            "libraries, so copy through the host: dst.copy_from(src.to_numpy())")
    arrays.check_fit(target.item_type, target.byte_count, source.item_type, source.byte_count)
    return check_copy(target, source)


cdef int order_later_work(Allocation target, Allocation source) except -1:
    """Needs both tenants claimed, the target's last."""
    cdef Marker copied = target.tenant.home.mark()
    if copied is not None:
        hold_back_users(target, copied)
        # The claim keeps the tenant, so this goes on even if another thread has begun to close it.
        with source.tenant.context.guard(CLOSING):
            hold_back_users(source, copied)
    return 0


cdef int hold_back_users(Allocation buffer, Marker copied) except -1:
    cdef StreamState stream, home = buffer.tenant.home
    for stream in users_of(buffer):
        if stream.id == copied.stream_id:
            continue
        if not stream.sealed and gi_gate_enter(&stream.gate):
            try:
                stream.follow_marker(copied)
            finally:
                gi_gate_leave(&stream.gate)
        elif stream is not buffer.origin:
            continue
        elif buffer.read_only:  # A share's origin is closed, and only its lifetime needs ordering.
            home.follow_marker(copied)
            buffer.note_user(home)
        else:  # A stream that is new to the buffer would wait only for that closed origin.
            copied.wait(INFINITY)
    return 0
