"""What every benchmark module returns from its `measure()`."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_limits

Value = TypeVar("Value")
ROOT = Path(__file__).parents[1]
DATA_VARIABLE = "BIDSSSM_TEST_DATA"
QUICK_VARIABLE = "BIDSSSM_QUICK_BENCHMARKS"


@dataclass(frozen=True)
class Measurement:
    what: str
    value: str
    target: str = ""
    met: bool | None = None
    column: str = ""  # in a table of several methods


def sized(full: Value, quick: Value) -> Value:
    """`--quick` only shows that a benchmark still runs. Worker processes inherit the choice."""
    return quick if os.environ.get(QUICK_VARIABLE) else full


def real_data() -> Path:
    return Path(os.environ[DATA_VARIABLE]).resolve()


def cpu_seconds(work: Callable[[], Value]) -> tuple[float, Value]:
    """Processor time of one call on one thread, and what the call returned."""
    with threadpool_limits(1):
        start = time.process_time()
        result = work()
        return time.process_time() - start, result
