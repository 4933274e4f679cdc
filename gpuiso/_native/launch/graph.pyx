"""Captures a thread's launches, copies and fills, and replays them with one launch call."""

cimport cython
from cpython.object cimport PyObject

from ..host.core cimport gi_add, gi_gate_is_drained
from ..host.interpreter cimport gi_forbid_new, tuple_items
from ..streams.captures cimport Capture, ended_mid_call
from ..streams.resources cimport Lease
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState, may_be_capturing
from ..tenant.stream cimport state_of_stream
from .executable cimport Executable, Node, Replay, new_executable, submit_replay
from .prepared cimport Destination, Prepared
from .varying cimport Follower, Snapshot, Use, follow_capture

from gpuiso.errors import ClosedError, DeviceFaultError


def new_graph(TenantState tenant not None):
    cdef Graph graph = Graph.__new__(Graph)
    tenant.context.check_open()
    graph.tenant = tenant
    return graph


@cython.final
@cython.no_gc_clear
cdef class Graph:
    """The work recorded in a `with tenant.capture()` block. It keeps what that work uses."""

    cdef Executable executable  # None until the capture has ended well
    cdef Capture capture
    cdef Follower follower
    cdef TenantState tenant
    cdef object __weakref__

    def __dealloc__(self):
        if self.capture is not None and self.stop_capturing():
            self.capture.forget_arguments()
            self.tenant.captures.abandon(self.capture)

    def __enter__(self):
        if self.capture is not None:
            raise ValueError("a graph is captured once; call tenant.capture() for another")
        with self.tenant.guard("start another capture"):
            self.capture = self.tenant.captures.begin()
            gi_add(&self.tenant.hook_count, 1)
        return self

    cdef bint stop_capturing(self) except -1:
        if not self.tenant.captures.detach(self.capture):
            return False
        gi_add(&self.tenant.hook_count, -1)
        return True

    def __exit__(self, kind, error, traceback):
        if self.capture is None or not self.stop_capturing():
            raise ValueError("this graph is not being captured; use `with tenant.capture()`")
        try:
            self.end_capture(kind is None)
        except (ClosedError, DeviceFaultError):
            # Closing the tenant ends the capture. The block's own exception says more.
            if kind is None:
                raise
        finally:
            self.capture.forget_arguments()
            if self.executable is None:
                self.capture.needs.clear()

    cdef int end_capture(self, bint keep) except -1:
        cdef Lease lease
        cdef Py_ssize_t i
        if not gi_gate_is_drained(&self.capture.stream.gate):
            self.tenant.captures.abandon(self.capture)
            raise ended_mid_call()
        with self.tenant.context.guard():
            lease = self.tenant.captures.end(self.capture, keep)
        if lease is None:
            return 0
        self.follower = follow_capture(self.capture.varying, tuple(self.capture.buffers.values()))
        cdef Executable executable = new_executable(lease, len(self.follower.uses))
        for i in range(executable.node_count):
            launch = <Prepared>self.follower.last.launches[i]
            executable.nodes[i] = Node((<Use>self.follower.uses[i]).node, launch.serial, True)
        self.executable = executable
        return 0

    def launch(self, stream=None):
        """Replays the work on `stream`, with the values that its Variables have now.

        Raises if any buffer that it uses has been freed.
        """
        cdef StreamState state = (
            self.tenant.home if stream is None else state_of_stream(self.tenant, stream))
        if may_be_capturing(self.tenant):
            self.tenant.captures.refuse("replay a graph")
        if self.executable is None:
            self.tenant.context.check_open()
            raise ValueError("this graph has nothing to replay: its capture has not ended well")
        cdef Destination destination = Destination(<PyObject*>stream, <PyObject*>state, True)
        cdef Snapshot snapshot = self.follower.current(&destination)
        cdef Replay replay = Replay(
            executable=<PyObject*>self.executable, launches=snapshot.launches,
            buffers=tuple_items(snapshot.buffers), buffer_count=len(snapshot.buffers),
            kernels=self.capture.launches + snapshot.kernels, times=1, hold_gil=False)
        cdef bint failed = True
        try:  # Unlike `except`, this costs nothing while nothing is raised.
            submit_replay(self.tenant, state, &replay)
            failed = False
        finally:
            if failed:
                self.follower.name_refused(snapshot)

    def __repr__(self):
        state = "not captured"
        if self.executable is not None:
            launches = self.capture.launches + len(self.follower.uses)
            buffers = {(<Allocation>each).key for each in self.follower.latest().buffers}
            state = f"{launches} launch(es) on {len(buffers)} buffer(s)"
        return f"<Graph of {self.tenant.context.who}: {state}>"


def tenant_of(Graph graph not None):
    return graph.tenant


gi_forbid_new(Graph, "graphs come from tenant.capture()")
