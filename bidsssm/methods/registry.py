"""What a method consists of, and the one place where methods are found by their names."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.features import Recipe
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.locked import LockedScores
from bidsssm.derivation.method_fit import Details
from bidsssm.derivation.patterns import Prepared
from bidsssm.derivation.settings import AnalysisSettings, Context
from bidsssm.estimators.types import Floats, Ints
from bidsssm.inputs.designs import Roster, by_groups
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.timeline import Timeline
from bidsssm.model.schema import FittedModel, LegacyPattern
from bidsssm.report.parts import ReportPart
from bidsssm.validation.blocks import Loop, LoopResults

# What the command's flags and the API stand for where no method is named.
METHOD_FOR_GROUPS = "ssm"
METHOD_FOR_A_NUMBER = "outcome"
METHOD_FOR_CONTROLS = "norms"
_ENTRY_POINTS = "bidsssm.methods"

Settings = TypeVar("Settings", bound=AnalysisSettings)


class Plan(Protocol[Details]):
    """An analysis that is fitted to everyone, and whose resampling has still to run."""

    @property
    def loops(self) -> Sequence[Loop[Any]]:
        """Each has a name of its own. Any number of workers may share them."""

    def finish(self, results: LoopResults) -> AnalysisResult[Details]: ...


@runtime_checkable
class PatternPlan(Protocol):
    """A plan whose pattern another analysis can be `independent_of`."""

    prepared: Prepared | None
    refit: Callable[[Ints], Floats]  # from training rows, to weights of the compact rows


class Applied(NamedTuple):
    """What an analysis makes of a locked model's scores."""

    report: ReportPart
    model: FittedModel | None = None  # a new one, which builds on the locked one


def if_adjusted(cohort: Cohort) -> bool:
    """With covariates or sites, permutations can share none of their work."""
    return bool(cohort.covariates or cohort.sites.names)


def always(cohort: Cohort) -> bool:
    return True


def never(cohort: Cohort) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class Method(Generic[Settings, Details]):
    """All that the rest of the program knows of a method."""

    name: str
    settings: type[Settings]
    # How it derives a model, and how it reports on that. One that only applies a model has neither.
    plan: Callable[[Settings, Cohort, Measurements, Context], Plan[Details]] | None = None
    describe: Callable[[AnalysisResult[Details], Settings], ReportPart] | None = None
    # What it does in their place with the scores of a locked model, if its settings name one.
    apply: Callable[[Settings, Cohort, LockedScores, Context], Applied] | None = None
    # Who plays which role, given the scans in order of time.
    design: Callable[[Settings, list[Key], Facts, Timeline], Roster] = by_groups
    # Whether its resampling takes long enough to be shared among workers.
    is_costly: Callable[[Cohort], bool] = if_adjusted
    # The existing pattern that it starts from, if any, and the recipe of local scans for that.
    read_origin: (
        Callable[[str, Settings, Recipe], tuple[FittedModel | LegacyPattern, Recipe]] | None
    ) = None
    # The columns that name a site or scanner to that pattern, whatever they are called.
    origin_site_columns: Callable[[Settings], list[str]] | None = None


_registered: dict[str, Method[Any, Any]] = {}


def register_method(method: Method[Any, Any]) -> None:
    """Add a method in this process. A package adds one by an entry point in `bidsssm.methods`."""
    if method.name in _built_in():
        raise ValueError(f"bidsssm has a method named {method.name} already")
    _registered[method.name] = method


def method_names() -> list[str]:
    installed = entry_points(group=_ENTRY_POINTS).names
    return sorted({*_built_in(), *_registered, *installed})


def method_named(name: str) -> Method[Any, Any] | None:
    """Each is imported when it is first asked for, as some take a second to load."""
    if name in _registered:
        return _registered[name]
    if package := _built_in().get(name):
        method = importlib.import_module(package).METHOD
    elif installed := entry_points(group=_ENTRY_POINTS, name=name):
        method = installed[name].load()
    else:
        return None
    if not isinstance(method, Method):
        raise TypeError(f"What is installed as the method {name} is no Method")
    return method


def _built_in() -> dict[str, str]:
    """The package of each method in this folder."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return {
        module.name.replace("_", "-"): f"{__package__}.{module.name}"
        for module in modules
        if module.ispkg
    }
