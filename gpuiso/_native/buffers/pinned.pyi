from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from gpuiso._native.tenant.state import TenantState

def pinned_array(
    tenant: TenantState, shape: tuple[int, ...], dtype: np.dtype[Any], nbytes: int
) -> NDArray[Any]: ...

@final
class PinnedPages: ...
