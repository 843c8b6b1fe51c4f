"""The one place that says how solvers are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use and keep the machine code on disk.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    compile_: Any = numba.njit(
        cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy"
    )
    return compile_(function)
