"""Jobs for the sandbox's tests, in a module that a worker imports quickly."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
from support.kernels import PROBES, REPORTING


class Picky(Exception):
    def __init__(self, left, right):
        super().__init__(f"{left} and {right}")
        self.left = left


def pid(tenant):
    return os.getpid()


def evaluate(tenant, expression):
    return eval(expression, globals(), {"tenant": tenant})


def count_to(tenant, times):
    counter = tenant.zeros((), "u4")
    tenant.load_kernel(PROBES, "increment").configure(1, 1).bind(counter).repeat(times)
    return int(counter.to_numpy())


def launch_and_leave(tenant, entry, *args):
    tenant.load_kernel(PROBES, entry).launch(*(args or [tenant.alloc(8)]), grid=1, block=1)


def print_and_leave(tenant):
    tenant.load_kernel(REPORTING, "print_threads").launch(grid=1, block=1)


def fault_and_hide_it(tenant):
    launch_and_leave(tenant, "out_of_bounds")
    tenant.close()
    raise ValueError("nothing to see")


def raise_picky(tenant, unpicklable):
    error = Picky(1, 2)
    if unpicklable:
        error.lock = threading.Lock()
    raise error


def start_a_child_and_die(tenant, report):
    child = os.fork()
    if child == 0:
        signal.pause()
    report.write_text(str(child))
    os.kill(os.getpid(), signal.SIGKILL)


def hang_with_the_gil(tenant):
    subprocess.run(["echo", str(os.getpid())], stdout=sys.stdout)
    ctypes.PyDLL(None).pause()


def read_back_late(tenant, fail):
    """Ends while its pinned array has yet to be written."""
    host, seven = tenant.pinned((), "u4"), tenant.to_device(np.uint32(7))
    launch_and_leave(tenant, "spin", 200)
    seven.copy_to(host, blocking=False)
    if fail:
        raise ValueError(host)
    return host


def wait_for(tenant, path):
    while not path.exists():
        time.sleep(0.001)


def overrun(tenant, and_close):
    tenant.load_kernel(PROBES, "increment").launch(tenant.zeros(0, "u4"), grid=1, block=1)
    if and_close:
        tenant.close()


def log_and_do(tenant, log, number, behaviour):
    """Notes that it has begun, and where. Then it counts to `number`, or goes wrong."""
    actor = os.getppid()
    with open(f"/proc/{actor}/stat") as status, log.open("a") as file:
        print(number, status.read().rpartition(")")[2].split()[1], actor, file=file)
    match behaviour:
        case "wait":
            wait_for(tenant, log.with_name("go"))
        case "raise":
            raise Picky(number, 0)
        case "fault":
            launch_and_leave(tenant, "misaligned")
        case "hang":
            launch_and_leave(tenant, "spin", 100_000)
        case "crash":
            os._exit(3)
        case "hoard":
            tenant.alloc("3GiB")
    return count_to(tenant, number)
