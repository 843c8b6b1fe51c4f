"""A patient's name, hospital number and birth date."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Identity:
    """From a DICOM header. It stays in memory."""

    number: str = field(repr=False)
    name: str = field(repr=False)
    born: str = field(default="", repr=False)

    @property
    def plain_number(self) -> str:
        """Archives differ in the zeros before a number."""
        return self.number.strip().casefold().lstrip("0")

    @property
    def plain_name(self) -> str:
        """They differ in the order and case of a name too."""
        return " ".join(sorted(self.name.casefold().replace("^", " ").replace(",", " ").split()))
