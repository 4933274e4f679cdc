"""Threads that do work for their callers, and the one among them that does all deferred work."""

cimport cython
from cpython.pythread cimport PyThread_free_lock, PyThread_release_lock, PyThread_type_lock
from cpython.ref cimport Py_INCREF
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from .core cimport GI_LONGEST_NAP, gi_nap_seconds, gi_now
from .interpreter cimport gi_interpreter_is_running
from .locks cimport acquire_within, new_mutex
from .threads cimport clock_now, deadline_after, pause, this_thread

import atexit
import os
from _thread import start_new_thread  # threading.Thread takes locks that a finalizer may not
from functools import partial
from weakref import WeakSet

from gpuiso._base import log

cdef double SECONDS_TO_LINGER = 1
cdef double SHORTEST_NAP = 10e-6
cdef int MOST_FAILURES = 3  # of one step, which is then given up


@cython.final
cdef class Job:
    cdef object step
    cdef double since, due
    cdef uint64_t requests
    cdef int failures
    cdef bint delayed, finished


@cython.final
@cython.no_gc_clear
cdef class Worker:
    """A thread that calls each submitted step until it returns true, and ends when it has none.

    A step that would have to wait returns false, so that it holds up no other. Between its turns
    lies a sixteenth of its age, or `longest_nap`. On a `background` worker, gpuiso's calls know
    that they are on a thread which serves every tenant.
    """

    cdef double longest_nap
    cdef bint background
    cdef PyThread_type_lock bell  # released to wake the thread
    # The rest changes only in critical sections, which allocate nothing that is collected.
    cdef dict jobs  # step -> Job
    cdef bint running, rung, stepping, stopped
    cdef uint64_t thread_id
    cdef object __weakref__

    def __cinit__(self, *, bint background=False, double longest_nap=GI_LONGEST_NAP):
        self.background, self.longest_nap = background, longest_nap
        self.reset()

    def __dealloc__(self):
        if self.bell != NULL:
            PyThread_free_lock(self.bell)

    def reset(self):
        """Forgets the thread and its jobs, as a forked child must."""
        self.bell = new_mutex()
        self.running = self.stepping = False
        self.rung = True
        if self.jobs:
            Py_INCREF(self.jobs)  # Dropping the parent's could run finalizers.
        self.jobs = {}

    cpdef bint submit(self, step, double delay=0) except -1:
        """It runs no Python and never waits. A step that is here already gets one more turn.

        False if the worker has stopped for good.
        """
        cdef Job fresh = Job.__new__(Job), job
        cdef double since = gi_now() + delay
        cdef bint start
        if self.stopped or not gi_interpreter_is_running():
            return False  # The process's end returns everything.
        fresh.step, fresh.due, fresh.delayed = step, INFINITY, delay > 0
        run = self._run
        with cython.critical_section(self):
            job = self.jobs.setdefault(step, fresh)
            job.requests += 1
            job.delayed &= delay > 0
            job.since = since
            if since < job.due:
                job.due = since
                if not self.rung:
                    self.rung = True
                    PyThread_release_lock(self.bell)
            start, self.running = not self.running, True
        if start:
            try:
                start_new_thread(run, ())
            except BaseException:
                self.running = False
                raise
        return True

    def _run(self):
        cdef double idle_until = 0, due = INFINITY, nap
        cdef bint woken
        self.thread_id = this_thread().id
        this_thread().in_background = self.background
        while not self.stopped:
            if self.jobs:
                due = self.take_turns()
                idle_until = gi_now() + SECONDS_TO_LINGER
            with cython.critical_section(self):
                if not self.jobs and gi_now() >= idle_until:
                    self.running = False
                    return
            nap = max(min(due, idle_until) - gi_now(), 0)
            with nogil:
                woken = acquire_within(self.bell, <long long>(1e6 * nap), False)
            if woken:
                with cython.critical_section(self):
                    self.rung = False

    cdef double take_turns(self) except? -1:
        """Returns when the next one is due."""
        cdef double due = INFINITY
        cdef Job job
        for job in list(self.jobs.values()):
            if job.due <= gi_now() and not self.stopped:
                self.take_turn(job)
            if not job.finished:
                due = min(due, job.due)
        return due

    cdef int take_turn(self, Job job) except -1:
        cdef uint64_t requests = job.requests
        cdef bint done
        cdef double now
        self.stepping = True
        try:
            done = job.step()
        except BaseException:
            log.exception("work in the background failed")
            job.failures += 1
            done = job.failures >= MOST_FAILURES
        self.stepping = False
        now = gi_now()
        with cython.critical_section(self):
            if job.requests != requests:
                job.due = job.since
            elif done:
                del self.jobs[job.step]
                job.finished = True
            else:
                job.due = max(
                    job.since,
                    now + max(gi_nap_seconds(now - job.since, self.longest_nap), SHORTEST_NAP))
        return 0

    def is_this_thread(self):
        return self.thread_id == this_thread().id

    def wait(self, timeout=None):
        """Waits for the steps submitted so far without a delay. Returns whether they are done."""
        cdef double start = clock_now(), deadline = deadline_after(timeout)
        cdef Job job
        for job in list(self.jobs.values()):
            while not (job.finished or job.delayed):
                if (clock_now() >= deadline or not self.running or self.is_this_thread()
                        or not gi_interpreter_is_running()):
                    return job.finished
                pause(start)
        return True

    def stop(self):
        """Gives the steps a moment to finish, and then takes no more turns."""
        self.wait(1)
        self.stopped = True
        cdef double start = clock_now()
        while self.stepping and clock_now() < start + 1:
            pause(start)


cdef object background_workers = WeakSet()


def background_worker():
    """Returns a worker that a fork resets, and that stops when Python exits."""
    cdef Worker worker = Worker(background=True, longest_nap=0.05)
    background_workers.add(worker)
    worker.stopped = deferred_worker is not None and deferred_worker.stopped
    return worker


def _for_each_background_worker(method):
    for worker in list(background_workers):
        method(worker)


cdef Worker deferred_worker = None
deferred = deferred_worker = background_worker()
os.register_at_fork(after_in_child=partial(_for_each_background_worker, Worker.reset))
# They must be out of the driver when the driver's exit handlers run.
atexit.register(_for_each_background_worker, Worker.stop)


cpdef int defer(step, double delay) except -1:
    """Has the worker do what a finalizer, or a call in the middle of another, may not."""
    try:
        deferred_worker.submit(step, delay)
    except RuntimeError:
        pass  # No thread can be started now. The step stays, for the next that is.
    return 0
