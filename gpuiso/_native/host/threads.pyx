"""The calling thread's state, and the way that it waits."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from .core cimport (
    GI_OPENED_EARLY, gi_add, gi_clock_now, gi_clock_pause, gi_latch, gi_latch_open, gi_word)

from gpuiso.errors import UnsupportedError


cdef extern from "binding/thread_state.h":
    gi_thread* gi_thread_storage()

cdef double SECONDS_IN_BACKGROUND = 1
cdef gi_word thread_ids


cdef gi_thread* this_thread() noexcept:
    cdef gi_thread* thread = gi_thread_storage()
    if thread.id == 0:
        thread.id = gi_add(&thread_ids, 1)
    return thread


def in_background():
    """Whether this is one of the threads that serve every tenant."""
    return this_thread().in_background


def use_clock(uintptr_t address):
    """Has this thread's waits go by a gi_clock, which must never be freed. 0 is the system's."""
    this_thread().clock = <gi_clock*>address


cdef double clock_now() noexcept:
    """The time for this thread's waits and deadlines."""
    return gi_clock_now(this_thread().clock)


cdef double deadline_after(timeout) except? -1:
    if timeout is None:
        return INFINITY
    cdef double seconds
    try:
        seconds = timeout
    except TypeError:
        raise TypeError(f"timeout must be None or a number, not {type(timeout).__name__}") from None
    if not seconds >= 0:
        raise ValueError(f"timeout must be None or at least 0 seconds, not {timeout!r}")
    return clock_now() + seconds


cdef int limit_background_wait(double waiting_since) except -1:
    """gpuiso itself never waits there, but a finalizer may run on any thread."""
    if this_thread().in_background and clock_now() > waiting_since + SECONDS_IN_BACKGROUND:
        raise UnsupportedError(
            "a finalizer cannot wait this long on gpuiso's own thread, which serves every tenant. "
            "Dropping or closing an object needs no wait first.")
    return 0


cdef void stop_holding() noexcept:
    """Before a wait, which might be for a stream that this thread holds to time its work."""
    cdef gi_latch* latch = <gi_latch*>this_thread().latch
    if latch != NULL:
        gi_latch_open(latch, GI_OPENED_EARLY)


cdef int pause(double waiting_since) except -1:
    """One turn of a polled wait: it releases the GIL, and runs signal handlers."""
    cdef const gi_clock* clock = this_thread().clock
    stop_holding()
    with nogil:
        gi_clock_pause(clock, gi_clock_now(clock) - waiting_since)
    limit_background_wait(waiting_since)
    return PyErr_CheckSignals()


cdef object refuse_reentry(str what):
    return UnsupportedError(
        f"this call would have to wait for {what}, but it comes from a signal handler, finalizer "
        "or callback in the middle of another gpuiso call, and might wait for ever. Make it after "
        "that call has ended, or from another thread.")
