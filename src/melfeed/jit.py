"""Compiling hot loops with Numba, and keeping them on disk.

Importing Numba takes a tenth of a second or more, so modules of kernels are imported by the function that first
needs them. Kernels check no bounds: their callers validate every offset first.
"""

import pickle
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


@cache
def _stamp(module: str) -> bytes:
    """A digest of a module's source and of ours that it imports, since their kernels and constants are compiled in."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = re.findall(rb"^from (melfeed\S*) import", source, re.MULTILINE)
    return sha256(numba.__version__.encode() + source + b"".join(_stamp(name.decode()) for name in imported)).digest()


class _Cache(FunctionCache):  # type: ignore[misc]
    """A file for each signature, in the folder that Numba chooses. One that is stale or damaged is compiled again.

    Numba's own cache raises on a cut file or a full disk. It also writes its index before the code, so that a
    failed save, or two at once, can leave the index naming other code.
    """

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{key}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            saved, stamp = self._path(signature, context.codegen()).read_bytes(), _stamp(self._py_func.__module__)
            if saved.startswith(stamp):
                # Compiled code needs only the allocator. Numba would import its whole compiler here, and SciPy.
                rtsys.initialize(context)
                return self._impl.rebuild(context, pickle.loads(zlib.decompress(saved[len(stamp) :])))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if self._impl.check_cachable(result):
            with suppress(OSError), self._cache_file._open_for_write(self._path(signature, result.codegen)) as file:
                code = zlib.compress(dumps(self._impl.reduce(result)), 1)  # for its checksum
                file.write(_stamp(self._py_func.__module__) + code)


def kernel[F: Callable[..., Any]](*, nogil: bool = True, **options: Any) -> Callable[[F], F]:
    """Compile a function on its first call, and keep the result on disk where there is a place for it."""

    def decorate(function: F) -> F:
        compiled = numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        with suppress(RuntimeError):  # neither the package's folder nor the user's cache is writable
            compiled._cache = _Cache(function)
        return cast(F, compiled)

    return decorate
