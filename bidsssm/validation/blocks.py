"""Loops whose turns are independent, so that any number of workers can each run a block of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from bidsssm.estimators.types import CannotFitError, NotConvergedError

Value = TypeVar("Value")
# The results of one block: by the name of the loop, and then by the position of the item.
Block: TypeAlias = dict[str, dict[int, Any]]


@dataclass(frozen=True)
class Loop(Generic[Value]):
    """`function` of each item, in order, until the results so far are `enough`.

    With `may_fail`, an item that cannot be fitted, as a resample of a tiny cohort, gives None.
    A loop may be sent to another machine, so its functions are those of a module, or partials.
    """

    name: str
    function: Callable[[Any], Value]
    items: Sequence[Any]
    may_fail: bool = True
    enough: Callable[[list[Value | None]], bool] | None = None


def run_block(loops: Sequence[Loop[Any]], number: int = 0, blocks: int = 1) -> Block:
    """Every `blocks`-th turn of each loop, from the turn `number` on."""
    if len({loop.name for loop in loops}) < len(loops):
        raise ValueError("two loops have one name")
    return {loop.name: _turns(loop, range(number, len(loop.items), blocks)) for loop in loops}


def _turns(loop: Loop[Value], positions: range) -> dict[int, Value | None]:
    results: dict[int, Value | None] = {}
    for position in positions:
        try:
            results[position] = loop.function(loop.items[position])
        except (CannotFitError, NotConvergedError):
            if not loop.may_fail:
                raise
            results[position] = None
        # If one block's results are enough, so are those of all blocks up to there.
        if loop.enough and loop.enough(list(results.values())):
            break
    return results


class LoopResults:
    """The blocks joined. The results are the same for any number of blocks."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._by_name: Block = defaultdict(dict)
        for block in blocks:
            for name, turns in block.items():
                self._by_name[name] |= turns

    def of(self, loop: Loop[Value]) -> list[Value | None]:
        """In the order of the items, with None for each that could not be fitted."""
        results: list[Value | None] = []
        for position in range(len(loop.items)):
            results.append(self._by_name[loop.name][position])
            if loop.enough and loop.enough(results):
                break
        return results

    def successes(self, loop: Loop[Value]) -> list[Value]:
        return [result for result in self.of(loop) if result is not None]


def run_loops(loops: Sequence[Loop[Any]]) -> LoopResults:
    """As one block, here and now."""
    return LoopResults([run_block(loops)])
