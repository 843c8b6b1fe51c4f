"""What a table's sidecar says of the covariates that a model was fitted to."""

from pydantic import Field

from bidsssm.core.records import Record


class ColumnCoding(Record):
    units: str = ""
    meanings: dict[str, str] = Field(default_factory=dict)  # of the codes that are numbers
