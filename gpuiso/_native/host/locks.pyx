"""Locks that a signal handler, a finalizer or a callback can neither slip past nor deadlock on.

No lock is re-entrant, so nothing sees what one guards half changed. gpuiso takes them in ORDER. A
thread that asks for one out of order has therefore been interrupted, and may hold what the lock's
holder is waiting for. It gets a short wait, and then an error.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock
from libc.math cimport INFINITY

from .core cimport gi_clock, gi_clock_pause, gi_load, gi_now, gi_store
from .interpreter cimport gi_forbid_new, gi_interpreter_is_running
from .threads cimport refuse_reentry, this_thread

# "call" is no lock, but the place of being inside a tenant: see ContextGuard.
ORDER = (
    "sandbox", "stream pool", "operation queue", "tuning", "limits", "call", "closing", "cancel",
    "resources", "segments", "backlog", "stream", "worker process")

cdef dict RANKS = {name: rank for rank, name in enumerate(ORDER, 1)}
cdef int CALL = RANKS["call"]
cdef double SECONDS_OUT_OF_ORDER = 1
cdef long long MICROSECONDS_BETWEEN_SIGNAL_CHECKS = 20000


cdef PyThread_type_lock new_mutex() except NULL:
    cdef PyThread_type_lock mutex = PyThread_allocate_lock()
    if mutex == NULL:
        raise MemoryError
    return mutex


cdef bint may_wait_for_calls() noexcept:
    """Not if this thread may hold what they wait for, or if their threads will never run again."""
    cdef gi_thread* thread = this_thread()
    return thread.calls == 0 and thread.highest_rank < CALL and gi_interpreter_is_running()


@cython.final
@cython.no_gc
cdef class Lock:
    """Compiled code may use it in a `with`. Python code must use held() or if_free()."""

    def __cinit__(self, str name not None):
        self.name, self.rank = name, RANKS[name]
        self.mutex = new_mutex()

    def __dealloc__(self):
        if self.mutex != NULL:
            PyThread_free_lock(self.mutex)

    cdef bint in_order(self, gi_thread* thread) noexcept:
        # When the interpreter ends, daemon threads stop with whatever they hold.
        if self.rank <= thread.highest_rank or not gi_interpreter_is_running():
            return False
        return self.rank > CALL or not (thread.calls or thread.in_background)

    cdef void note_holder(self) noexcept:
        cdef gi_thread* thread = this_thread()
        gi_store(&self.holder, thread.id)
        self.outer_rank = thread.highest_rank
        thread.highest_rank = max(self.rank, self.outer_rank)

    cdef bint try_acquire(self) noexcept:
        if not acquire_within(self.mutex, 0, False):
            return False
        self.note_holder()
        return True

    cdef int acquire(self) except -1:
        cdef double deadline = INFINITY
        cdef bint acquired
        if self.try_acquire():
            return 0
        cdef const gi_clock* clock = this_thread().clock
        cdef long long microseconds = MICROSECONDS_BETWEEN_SIGNAL_CHECKS if clock == NULL else 0
        if not self.in_order(this_thread()):
            deadline = 0 if self.held_here() else gi_now() + SECONDS_OUT_OF_ORDER
        while gi_now() < deadline:
            with nogil:
                if clock != NULL:  # Its holder may be waiting for that clock to move.
                    gi_clock_pause(clock, 0)
                acquired = acquire_within(self.mutex, microseconds, False)
            if acquired:
                self.note_holder()
                return 0
            PyErr_CheckSignals()
        raise refuse_reentry(f"the {self.name} lock")

    cdef bint acquire_if_safe(self) except -1:
        """For work that can be left to whoever has the lock. It waits only if that is safe."""
        cdef gi_thread* thread = this_thread()
        if thread.in_background or not self.in_order(thread):
            return self.try_acquire()
        self.acquire()
        return True

    cdef void release(self) noexcept:
        this_thread().highest_rank = self.outer_rank
        gi_store(&self.holder, 0)
        PyThread_release_lock(self.mutex)

    def held_here(self):
        return gi_load(&self.holder) == this_thread().id

    def may_wait(self):
        """Whether this thread can wait for the lock's holder, at no risk to itself or to others."""
        return self.in_order(this_thread())

    def held(self):
        """A `with` block that Ctrl-C cannot leave holding the lock."""
        return new_guard(self, True)

    def if_free(self):
        """The same, but it never waits, and gives whether it got the lock."""
        return new_guard(self, False)

    def __enter__(self):
        self.acquire()

    def __exit__(self, kind, error, traceback):
        if gi_load(&self.holder) == this_thread().id:
            self.release()


@cython.final
@cython.no_gc
cdef class LockGuard:
    cdef Lock lock
    cdef bint waits, acquired

    def __enter__(self):
        if self.waits:
            self.lock.acquire()
        self.acquired = self.waits or self.lock.try_acquire()
        return self.acquired

    cdef void release(self) noexcept:
        if self.acquired:
            self.acquired = False
            self.lock.release()

    def __exit__(self, kind, error, traceback):
        self.release()

    def __dealloc__(self):
        # Python 3.14 answers a signal between __enter__ and the block, and then calls no __exit__.
        self.release()


cdef LockGuard new_guard(Lock lock, bint waits):
    cdef LockGuard guard = LockGuard.__new__(LockGuard)
    guard.lock, guard.waits = lock, waits
    return guard


gi_forbid_new(LockGuard, "guards come from Lock.held() and Lock.if_free()")
