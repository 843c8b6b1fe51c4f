"""The one place that says how solvers are compiled, and where their machine code is kept."""

import functools
import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use and keep the machine code on disk.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    compile_: Any = numba.njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
    solver = compile_(function)
    # With `cache=True`, numba ignores a read-only cache, and fails if it has nowhere to write.
    solver._cache = _Cache(function)
    return solver


@functools.cache
def _solvers_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(s for s in sources if b"@compiled" in s)).hexdigest()[:12]


class _MayBeReadOnly:
    def ensure_cache_path(self) -> None:
        """Accept the folder as it is."""


class _GivenFolder(_MayBeReadOnly, caching.UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR, which the container image fills when it is built."""


class _PackageFolder(_MayBeReadOnly, caching.InTreeCacheLocator):
    """The last resort of an installation that can write nowhere."""


class _Files(caching.CompileResultCacheImpl):
    _locator_classes = (
        _GivenFolder,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
        _PackageFolder,
    )

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # A solver holds copies of those it calls, but numba watches only the solver's own file.
        return super().get_filename_base(f"{fullname}-{_solvers_digest()}", abiflags)


class _Cache(caching.FunctionCache):
    _impl_class = _Files

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            Path(self.cache_path).mkdir(parents=True, exist_ok=True)
            super().save_overload(sig, data)
        except OSError:
            _warn_once()


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "The solvers were compiled again and cannot be kept. To save that time, set "
        "NUMBA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )
