"""The one place that says how solvers are compiled, and where their machine code is kept."""

import functools
import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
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
    solver._cache = _Cache(function)  # type: ignore[no-untyped-call]
    return solver


@functools.cache
def _solvers_digest() -> str:
    sources = sorted(f.read_bytes() for f in files(__package__).iterdir() if f.name.endswith(".py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


class _MayBeReadOnly(caching._CacheLocator):
    def ensure_cache_path(self) -> None:
        with suppress(OSError):
            super().ensure_cache_path()  # type: ignore[no-untyped-call]


class _GivenFolder(_MayBeReadOnly, caching.UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR, which the container image fills when it is built."""


class _PackageFolder(_MayBeReadOnly, caching.InTreeCacheLocator):
    """The last resort of an installation that can write nowhere."""


class _Files(caching.CompileResultCacheImpl):
    _locator_classes = [  # noqa: RUF012
        _GivenFolder,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
        _PackageFolder,
    ]

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # A solver holds copies of those it calls, but numba watches only the solver's own file.
        name = f"{fullname}-{_solvers_digest()}"
        return super().get_filename_base(name, abiflags)  # type: ignore[no-untyped-call]


class _Cache(caching.FunctionCache):
    _impl_class = _Files

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except OSError:
            _warn_once()


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "The solvers were compiled again and cannot be kept. To save that time, set "
        "NUMBA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )
