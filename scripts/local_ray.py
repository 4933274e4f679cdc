"""Runs a command where Ray can reach nothing but this machine: python -m scripts.local_ray COMMAND

Ray contacts cloud metadata addresses and a usage server as it starts, even with usage statistics
off. So the command gets a network namespace that has loopback alone, and every switch that Ray
has against that. With --cluster first, a cluster of two nodes is running there too.
"""

from __future__ import annotations

import contextlib
import fcntl
import http.server
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_INSIDE = "--inside"
_UNSHARE = (["unshare", "--net"], ["unshare", "--net", "--map-root-user"])
GPUS_OF_THE_NODES = 1, 2


def unshare_command() -> list[str]:
    """Raises OSError, with the reason, where no namespace can be made."""
    for command in _UNSHARE:
        trial = subprocess.run([*command, "true"], capture_output=True, text=True)
        if trial.returncode == 0:
            return command
    raise OSError(f"Ray needs a network namespace, and none can be made: {trial.stderr.strip()}")


def is_confined() -> bool:
    return _interfaces() == ["lo"] and "RAY_USAGE_STATS_REPORT_URL" in os.environ


def _interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]


@contextlib.contextmanager
def cluster() -> Iterator[Any]:
    """Two nodes whose GPUs are only declared: each process has an emulated one of its own."""
    if not is_confined():
        raise RuntimeError("start Ray only through python -m scripts.local_ray")
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    try:
        for gpus in GPUS_OF_THE_NODES:
            add_node(nodes, gpus)
        os.environ["RAY_ADDRESS"] = nodes.address
        yield nodes
    finally:
        nodes.shutdown()  # `ray stop` would kill every Ray on the machine, by name.


def add_node(nodes: Any, gpus: int) -> Any:
    return nodes.add_node(
        num_cpus=1, num_gpus=gpus, object_store_memory=100 << 20, include_dashboard=False
    )


class _UsageServer(http.server.BaseHTTPRequestHandler):
    """Stands in for Ray's, which is sent one report even when reports are off."""

    def do_POST(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args: Any) -> None:
        pass


def _run_inside(command: list[str]) -> int:
    if _interfaces() != ["lo"]:
        raise OSError(f"the new namespace has more than loopback: {_interfaces()}")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    server = http.server.HTTPServer(("127.0.0.1", 0), _UsageServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with contextlib.ExitStack() as stack:
        # Its name is short, since the paths of Ray's sockets must be.
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Ray then detects no cloud.
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On Linux too, it ends the search for an IP.
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{server.server_port}",
            RAY_ENABLE_AUTO_CONNECT="0",
            GPUISO_DRIVER="emulator",
        )
        if command[0] == "--cluster":
            stack.enter_context(cluster())
            command = command[1:]
        return subprocess.call(command)


def main(arguments: list[str]) -> int | str:
    if arguments in ([], ["--cluster"]):
        return __doc__
    try:
        if arguments[0] == _INSIDE:
            return _run_inside(arguments[1:])
        command = [*unshare_command(), sys.executable, __file__, _INSIDE, *arguments]
        os.execvp(command[0], command)
    except OSError as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
