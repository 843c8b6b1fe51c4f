"""Bases of the immutable values that users type (settings) and that models store (records)."""

from collections.abc import Callable
from typing import Annotated, Self, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
)
from pydantic.alias_generators import to_pascal

from bidsssm.estimators.types import AnyArray

Item = TypeVar("Item")


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_label(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _as_keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def locate(path: str, info: ValidationInfo) -> str:
    """Resolve a path with the `locate` function that the study's reader supplies."""
    find: Callable[[str], str] = (info.context or {}).get("locate", str)
    return find(path)


OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
Keyword = Annotated[Item, BeforeValidator(_as_keyword)]
Label = Annotated[str, BeforeValidator(_as_label)]
FileName = Annotated[str, AfterValidator(locate)]


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_pascal,
        populate_by_name=True,
        defer_build=True,
    )

    def changed(self, **fields: object) -> Self:
        """A copy with other values, which is validated as a new record is."""
        current = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**current | fields)


def _as_array(value: object) -> AnyArray:
    if not isinstance(value, np.ndarray):
        raise ValueError("must be an array")
    return value


# In a model file an array is a file of its own, which the manifest refers to.
Array = Annotated[AnyArray, PlainValidator(_as_array)]
