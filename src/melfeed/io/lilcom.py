"""Arrays that lilcom compressed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, OptionError
from melfeed.io.files import check_expansion


def decompress(data: bytes, name: str) -> NDArray[Any]:
    """The float32 array in `data`, which came from the file `name`."""
    try:
        import lilcom
    except ImportError:
        raise OptionError(f"{name}: reading it needs lilcom: pip install 'melfeed[lilcom]'.") from None
    try:
        shape = lilcom.get_shape(data)
        check_expansion(name, 4 * int(np.prod(shape, dtype=object)), len(data))
        array: NDArray[Any] = lilcom.decompress(data)
    except (RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"{name}: it is damaged, or not lilcom's ({error!s:.80}). Copy it again.") from None
    return array
