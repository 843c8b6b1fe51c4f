"""Whose scans each array of a fitted model is made of, and with what weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidsssm.core.cohort import SITE, Cohort, Measurements, scan_names
from bidsssm.core.features import TemplateRecipe
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.gram import Compact, is_valid, row_products
from bidsssm.estimators.types import Bools, Floats, Ints
from bidsssm.model.covariates import instruments, usable_controls
from bidsssm.model.exposure import PATTERN_FIELDS, Sources
from bidsssm.model.stages import Preparation, ProfileStage
from bidsssm.validation.targets import Target
from bidsssm.validation.task import Harmoniser

_FEWEST_TELLING_COLUMNS = 20  # in fewer, every direction is near someone's by chance
_OF_EVERYONE = (
    "ProfileStage.typical",
    "ProfileStage.probe_typical",
    "RobustWeights.contrast",
    "AcquisitionCheck.probes",  # also of the patterns, which are stored themselves
    "MeasureStage.means",
    "MeasureStage.sd",
    "RadialDecision.means",
    "RadialDecision.scales",
)


class Mixture(NamedTuple):
    """A pattern as a weighted sum of scans."""

    weights: Floats  # of the target's rows
    rest: float  # the weight of what no row explains


@dataclass(frozen=True)
class Ingredients:
    """What a method made its patterns from."""

    rows: Floats  # of the target, centred and corrected
    compact: Compact
    harmoniser: Harmoniser | None
    centred_on: Sequence[Ints]  # for each pattern, the rows whose mean is its profile
    units: Floats | float = 1  # of the rows' columns, in those of the features

    def mixture(self, pattern: Floats, target: Target) -> Mixture:
        """The rows' weights in a pattern, and the weight of the rest, which no row explains."""
        pattern = pattern * self.units
        weights = np.zeros(len(self.rows))
        if len(pattern) < min(_FEWEST_TELLING_COLUMNS, target.people):
            return Mixture(weights, 0)
        mixing = self.compact.mixing
        if mixing is None:
            rows = self.compact.rows[target.train]
            weights[target.train] = np.linalg.lstsq(rows.T, pattern, rcond=1e-6)[0]
            explained = weights[target.train] @ rows
        else:
            explained = mixing @ row_products(self.rows, pattern)
            weights = explained @ mixing
        rest = float(pattern @ pattern - explained @ explained)
        if rest < 1e-6 * (pattern @ pattern):  # rounding
            return Mixture(weights, 0)
        return Mixture(weights, float(np.sqrt(rest / (self.compact.rows**2).sum(axis=1).mean())))


class SourceBuilder:
    """Weights have a column for each scan of the cohort, and then one for each pattern's rest."""

    def __init__(self, cohort: Cohort, patterns: int) -> None:
        self.cohort = cohort
        self.people = np.array([*cohort.participants, *[""] * patterns])

    def placed(self, weights: Floats, rows: Ints | Bools) -> Floats:
        """Weights (k, m) of some rows of the cohort."""
        at = np.arange(len(self.cohort.scans))[rows]
        whole = np.zeros((len(weights), len(self.people)))
        whole[:, at] = weights
        return whole

    def mean_of(self, rows: Ints | Bools) -> Floats:
        return self.placed(np.ones((1, 1)), rows)

    def design_of(self, rows: Bools) -> Floats:
        """A regression of these rows on the covariates and sites."""
        facts = self.cohort.adjusters[rows]
        design = instruments(facts)
        design[:, 1:] -= design[:, 1:].mean(axis=0)
        return self.placed(design.T, rows)

    def of_scans(self, data: Measurements, stage: Preparation, learnt_from: Bools) -> Sources:
        """The means of everyone, and the mean image that scans are aligned to."""
        features = dict.fromkeys(_OF_EVERYONE, self.mean_of(learnt_from))
        templates = [
            recipe.template
            for recipe in self.cohort.recipes
            if isinstance(recipe, TemplateRecipe) and recipe.template
        ]
        means = self._by_name([template.mean_weights for template in templates])
        features["Template.mean"] = means
        features["Template.spread"] = means
        features["Template.sides"] = self._by_name(
            [template.side_weights for template in templates]
        )
        return Sources(self.people, features, gaps=self._gaps(data, stage, learnt_from))

    def _by_name(self, weights: list[dict[str, float]]) -> Floats:
        names = scan_names(self.cohort.scans)
        listed = [[by_name.get(name, 0) for name in names] for by_name in weights]
        return self.placed(np.reshape(listed, (-1, len(names))), np.arange(len(names)))

    def _gaps(self, data: Measurements, stage: Preparation, rows: Bools) -> Bools | None:
        if not isinstance(data.space, MeasureSpace):
            return None
        lacking = np.isnan(data.values)
        if isinstance(stage, ProfileStage):
            lacking = ~is_valid(data.values, signed=stage.signed)
        lacking = lacking[rows].T
        return self.placed(np.unique(lacking[lacking.any(axis=1)], axis=0), rows) > 0

    def of_correction(self, harmoniser: Harmoniser | None, target: Target) -> Sources:
        """The effects of sites and the slopes of covariates that are taken out of a scan."""
        if harmoniser is None:
            return Sources(self.people)
        rows = target.rows[target.train]
        effects = harmoniser.effects
        features = {"SiteEffect.shift": self.placed(effects.offset_weights, rows)}
        covariates = {}
        if target.sites is not None:
            sites = np.equal.outer(np.unique(target.sites), target.sites[target.train])
            features["SiteEffect.gain"] = self.placed(sites.astype(float), rows)
        if harmoniser.slopes is not None and target.covariates is not None:
            slopes = effects.slope_weights[len(effects.slopes) - len(harmoniser.slopes) :]
            features["Correction.slopes"] = self.placed(slopes, rows)
            is_complete = ~np.isnan(target.covariates[target.train]).any(axis=1)
            covariates["Correction.means"] = self.mean_of(rows[is_complete])
        return Sources(self.people, features, of_covariates=covariates)

    def of_patterns(
        self, mixtures: Sequence[Mixture], centred_on: Sequence[Ints], target: Target
    ) -> Sources:
        """Each pattern's weights, then any robust ones, and the profile that it is centred on."""
        patterns = len(self.people) - len(self.cohort.scans)
        weights = np.zeros((len(mixtures), len(self.people)))
        for number, (of_rows, rest) in enumerate(mixtures):
            weights[number, target.rows] = of_rows
            weights[number, len(self.cohort.scans) + number % patterns] = rest
        published, robust = PATTERN_FIELDS
        by_field: dict[str, Floats] = {published: weights[:patterns], robust: weights[patterns:]}
        profiles = [self.mean_of(target.rows[rows]) for rows in centred_on]
        by_field["LinearDecision.profile"] = np.reshape(profiles, (-1, len(self.people)))
        return Sources(self.people, by_field)

    def of_reference(self) -> Sources:
        """The controls' mean score, overall and at each site, and its regression."""
        cohort = self.cohort
        controls = cohort.references
        sites = cohort.facts[SITE].to_numpy() if cohort.sites.names else np.zeros(len(controls))
        by_site = [self.mean_of(controls & (sites == site)) for site in set(sites[controls])]
        scores = {
            "ControlReference.mean": self.mean_of(controls),
            "SiteReference.mean": np.vstack(by_site),
        }
        if not cohort.covariates:
            return Sources(self.people, of_scores=scores)
        adjusted = controls.copy()
        adjusted[controls] = usable_controls(cohort.adjusters[controls])
        scores["Adjustment.coefficients"] = self.design_of(adjusted)
        covariates = {"Adjustment.inverse_gram": self.mean_of(adjusted)}
        return Sources(self.people, of_scores=scores, of_covariates=covariates)

    def of_norms(self, controls: Bools) -> Sources:
        """What is kept of these controls for deviation maps and for each region's contribution."""
        mean = self.mean_of(controls)
        features = dict.fromkeys(
            ("ControlReference.mean_values", "Norms.profile", "Norms.sd"), mean
        )
        # Ratios within everyone's mean image, times the controls' profile.
        features["ScannerSpread.columns"] = mean
        features["Norms.coefficients"] = self.design_of(controls)
        # Without covariates, the Gram matrix only counts the controls at each site.
        gram = mean if self.cohort.covariates else 0 * mean
        return Sources(self.people, features, of_covariates={"Norms.inverse_gram": gram})
