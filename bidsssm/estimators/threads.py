"""Array work that one step shares among threads, with the same results for any number of them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
_THREADS = ContextVar("threads", default=1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let `in_threads` use `count` threads inside the block."""
    token = _THREADS.set(count)
    try:
        yield
    finally:
        _THREADS.reset(token)


def in_threads(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Like `map`. Only a few items are taken ahead, as each may be a block of voxels."""
    count = _THREADS.get()
    if count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(count) as pool:
        started: deque[Future[Value]] = deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * count:
                yield started.popleft().result()
        yield from (future.result() for future in started)
