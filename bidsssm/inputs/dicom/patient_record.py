"""Whom a study is of. This stays in memory, unless a report is to be filed under their name."""

import re
import unicodedata
from dataclasses import dataclass, field

from pydicom import Dataset

from bidsssm.inputs.ages import years_of
from bidsssm.inputs.dicom.name_and_number import Identity
from bidsssm.inputs.dicom.tag_values import date_in, text_of

# What an archive files a document under.
FILING_TAGS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "StudyDescription"),
)
# What anonymisers write for everyone alike: a word, or digits that number nobody.
_NOBODY = re.compile(r"\D*(0*|9{3,}|1{4,}|12345?6?7?8?9?0?)")
_COUNTED = re.compile(r"anon\D*\d{1,3}")  # by an anonymiser, which may start again with each export
_NUMBER_OR_DATE = re.compile(r"\d{4}|\d[./-]\d\d?[./-]\d|\d[ ./-]?[A-Za-z]{3,9}[ ./-]?\d\d\b")
_CUT_SHORT = 6  # letters of a name, which a console's field may have no room for
_SHORTEST_TELLING = 3
_OLDEST = 110


@dataclass(frozen=True)
class PatientRecord:
    filing: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, tags: Dataset) -> "PatientRecord":
        return cls({keyword: text_of(tags, keyword) for keyword in FILING_TAGS})

    @property
    def identity(self) -> Identity:
        born = self.filing["PatientBirthDate"]
        if born.endswith("0101"):  # which stands for a date that is unknown or hidden
            born = ""
        return Identity(self.filing["PatientID"], self.filing["PatientName"], born)

    @property
    def name(self) -> str:
        """As in "Family, Given", in each script that it is recorded in."""
        spellings = []
        for written in self.filing["PatientName"].split("="):
            family, *others = written.split("^")
            spellings.append(", ".join(filter(None, [family, " ".join(filter(None, others))])))
        return " / ".join(filter(None, spellings))

    @property
    def heading(self) -> dict[str, str]:
        """For the top of a report."""
        born = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", self.filing["PatientBirthDate"])
        stated = {
            "Name": self.name,
            "Patient ID": self.filing["PatientID"],
            "Born": born,
            "Accession number": self.filing["AccessionNumber"],
        }
        return {label: text for label, text in stated.items() if text}

    def is_the_person_of(self, other: "PatientRecord") -> bool:
        """By a real number, and by a name or a birth date, where nothing contradicts that."""
        ours = self.filing
        theirs = other.filing
        number = re.sub(r"[\W_]", "", ours["PatientID"].casefold())
        if _NOBODY.fullmatch(number) or self.identity.plain_number != other.identity.plain_number:
            return False
        for keyword in ("IssuerOfPatientID", "PatientBirthDate", "PatientSex"):
            if ours[keyword] and theirs[keyword] and ours[keyword] != theirs[keyword]:
                return False
        names = [set(each.identity.plain_name.split()) for each in (self, other)]
        if all(names) and names[0].isdisjoint(names[1]):  # a marriage keeps the given name
            return False
        if _are_of_siblings(ours["PatientName"], theirs["PatientName"]):
            return False
        has_one_birth_date = bool(self.identity.born and other.identity.born)
        if _COUNTED.fullmatch(number):
            return has_one_birth_date
        return has_one_birth_date or self.identity.plain_name == other.identity.plain_name

    def is_named_in(self, text: str) -> bool:
        """Staff type names and numbers into any free text."""
        telling = ("PatientName", "PatientID", "PatientBirthDate", "AccessionNumber")
        stated = " ".join(self.filing[each] for each in telling)
        return any(_is_in(word, _skeleton(text)) for word in re.findall(r"[^\W_]+", stated))

    def may_be_told_by(self, text: str) -> bool:
        """Also by any long number or date, as those are typed in many ways."""
        return self.is_named_in(text) or bool(_NUMBER_OR_DATE.search(text))


def _is_in(word: str, typed: str) -> bool:
    """A short word counts only as a whole one."""
    if len(word) < _SHORTEST_TELLING and word.isascii():
        return len(word) > 1 and word.casefold() in re.findall(r"[^\W_]+", typed)
    plain = _skeleton(word)
    return (plain[:_CUT_SHORT] if word.isalpha() else plain) in typed


def _are_of_siblings(*names: str) -> bool:
    """One family name, with given names that begin differently. Twins share a birth date."""
    ours, theirs = (re.findall(r"[^\W_]+", _skeleton(name)) for name in names)
    our_initials = {word[0] for word in ours if word not in theirs}
    their_initials = {word[0] for word in theirs if word not in ours}
    do_both_differ = bool(our_initials and their_initials)
    return ours[:1] == theirs[:1] and do_both_differ and our_initials.isdisjoint(their_initials)


def _skeleton(text: str) -> str:
    """The same for Müller, Muller and MUELLER."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub("(?<=[aou])e", "", plain)


def scan_date(tags: Dataset) -> str:
    return date_in(tags, "AcquisitionDate", "AcquisitionDateTime", "SeriesDate", "StudyDate")


def _age_by_birth(tags: Dataset, scanned: str) -> int | None:
    """In whole years. The first of January stands for a birth date that is hidden."""
    born = date_in(tags, "PatientBirthDate")
    if not (born and scanned) or born.endswith("-01-01"):
        return None
    years = int(scanned[:4]) - int(born[:4]) - (scanned[4:] < born[4:])
    return years if 0 < years <= _OLDEST else None


def facts_of(tags: Dataset) -> dict[str, str]:
    """The date of the scan, the age in years and the sex, where the header has them."""
    facts = {}
    if date := scan_date(tags):
        facts["scan_date"] = date
    written = text_of(tags, "PatientAge")
    if (years := years_of(written)) > 0:  # which is NaN for a placeholder such as 999Y
        facts["age"] = f"{years:.3g}"
    elif age := _age_by_birth(tags, date):
        facts["age"] = str(age)
    if (sex := text_of(tags, "PatientSex")) in ("F", "M"):
        facts["sex"] = sex
    return facts
