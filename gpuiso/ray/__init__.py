"""Tenants and sandboxes on a Ray cluster. It needs the `ray` extra, and never starts Ray itself."""

try:
    import cloudpickle as _cloudpickle  # noqa: F401
    import ray as _ray  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"gpuiso.ray needs Ray and cloudpickle ({error}). Run: pip install 'gpuiso[ray]'"
    ) from error

from gpuiso.ray._pool import SandboxPool
from gpuiso.ray._share import tenant

__all__ = ["SandboxPool", "tenant"]
