"""Samples as kernels take them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def read_only(values: ArrayLike) -> NDArray[np.float32]:
    """A contiguous float32 view that cannot be written to, so one compiled kernel serves mapped and other arrays."""
    view = np.ascontiguousarray(values, np.float32).view()
    view.flags.writeable = False
    return view
