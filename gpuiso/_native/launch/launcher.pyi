from typing import final

from gpuiso._native.launch.bound import BoundLaunch
from gpuiso._native.tenant.stream import Stream

def launch_on(launcher: Launcher, stream: Stream | None, args: tuple[object, ...]) -> None: ...

@final
class Launcher:
    def __call__(self, *args: object) -> None: ...
    def bind(self, *args: object) -> BoundLaunch: ...
