"""Compiling hot loops with Numba.

Importing Numba takes a quarter of a second, so modules of kernels are imported by the function that first
needs them. Kernels check no bounds: their callers validate every offset first.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(*, nogil: bool = True, **options: Any) -> Callable[[F], F]:
    """Compile a function on its first call, and keep the result on disk where there is a place for it."""

    def decorate(function: F) -> F:
        compiled = numba.njit(nogil=nogil, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
            compiled.enable_caching()
        return cast(F, compiled)

    return decorate
