from typing import SupportsIndex, final

from gpuiso._native.buffers.buffer import Buffer
from gpuiso._native.launch.kernel import KernelHandle

@final
class Registry:
    def buffer(self, handle: SupportsIndex, owner: SupportsIndex) -> Buffer | None: ...
    def kernel(self, kernel_id: SupportsIndex, owner: SupportsIndex) -> KernelHandle | None: ...
