"""The `gpuiso` command."""

from __future__ import annotations

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence

import gpuiso
from gpuiso.cli import _bench, _demo, _emulate, _info

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the process's own, and returns its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    if options.command == "emulate":
        program = options.program[options.program[:1] == ["--"] :]
        if not program:
            parser.error("give a command to run, as in: gpuiso emulate -- python app.py")
        return _emulate.run(program)
    try:
        with warnings.catch_warnings():
            # Each command says in its own words when it runs on the emulator.
            warnings.filterwarnings("ignore", "no NVIDIA driver", RuntimeWarning)
            if options.command == "info":
                return _info.run(options.driver, as_json=options.json)
            with gpuiso.Runtime(options.device, driver=options.driver) as runtime:
                if options.command == "demo":
                    return _demo.run(runtime)
                return _bench.run(runtime, options.runs)
    except (gpuiso.GpuIsoError, ValueError, OverflowError) as error:
        print(f"gpuiso {options.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpuiso", description=gpuiso.__doc__)
    parser.add_argument("--version", action="version", version=f"gpuiso {gpuiso.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = add(
        "demo", "compute at each isolation level, and show two refusals and a caught overrun"
    )
    info = add("info", "describe the driver, the devices, and the features that they allow")
    bench = add("bench", "measure this machine's launch latency")
    emulate = add("emulate", "run any driver-API program on the emulator")
    for command in (demo, info, bench):
        command.add_argument(
            "--driver",
            help="cuda, emulator, auto or a library's path (default: $GPUISO_DRIVER, else auto)",
        )
    for command in (demo, bench):
        command.add_argument("--device", type=int, default=0, help="its ordinal (default: 0)")
    info.add_argument("--json", action="store_true", help="print the report as JSON")
    bench.add_argument("--runs", type=int, default=1000, help="timed launches (default: 1000)")
    emulate.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    return parser
