from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from gpuiso._native.streams.timeline import Timeline

def pinned_array(
    timeline: Timeline, shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int
) -> NDArray[Any]: ...

@final
class PinnedPages: ...
