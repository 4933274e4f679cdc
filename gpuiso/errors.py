"""The exceptions and the warning that gpuiso raises. All of them survive pickling."""

from __future__ import annotations


class GpuIsoError(Exception):
    """The base of every error that gpuiso defines."""


class DriverNotFoundError(GpuIsoError):
    """There is no usable driver library, or it has no device."""


class DriverError(GpuIsoError):
    """A driver call failed. `code` is its CUresult, and `name` the constant's name."""

    def __init__(self, message: str, code: int = 0, name: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name


class DeviceFaultError(GpuIsoError):
    """A kernel faulted, which ends CUDA for the process. `code` and `name` give the first fault.

    It is not a DriverError, so code that skips a failed candidate cannot swallow it.
    """

    def __init__(self, message: str, code: int = 0, name: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = name


class KernelFaultError(GpuIsoError):
    """The fence stopped a kernel's bad access, trap or assert. The tenant can carry on.

    `kind` is "out_of_bounds", "misaligned", "read_only", "trap" or "assert". `line` is in the
    source, and `argument` is an index from 0; either may be None.
    """

    def __init__(
        self,
        message: str,
        kernel: str = "",
        kind: str = "",
        line: int | None = None,
        argument: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kernel = kernel
        self.kind = kind
        self.line = line
        self.argument = argument


class KernelCancelledError(GpuIsoError):
    """The tenant's kernels were cancelled during this call."""


class CompileError(GpuIsoError):
    """An image or CUDA source could not be compiled or loaded. `log` is the compiler's output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class LaunchConfigError(GpuIsoError):
    """The grid, block, cluster or shared memory is beyond what the device or the kernel allows."""


class QuotaExceededError(GpuIsoError, MemoryError):
    """The request would pass a limit of the tenant or the runtime."""


class OwnershipError(GpuIsoError):
    """The object belongs to another tenant."""


class InvalidHandleError(GpuIsoError):
    """The handle or id is freed or unknown."""


class ClosedError(GpuIsoError):
    """The runtime, tenant, stream or sandbox is closed."""


class StreamFullError(GpuIsoError):
    """A stream manager is at its limit of streams, or of unfinished operations."""


class UnsupportedError(GpuIsoError):
    """The driver, the device or the isolation level cannot do what was asked."""


class WorkerCrashedError(GpuIsoError):
    """A sandbox's worker died. `signal` is the signal that killed it, or None if it exited."""

    def __init__(self, message: str, signal: int | None = None) -> None:
        super().__init__(message)
        self.signal = signal


class TypeMismatchWarning(UserWarning):
    """An argument is not what the kernel's parameter means, so the result is probably wrong."""
