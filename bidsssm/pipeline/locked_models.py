"""The existing models that an analysis names. They score as at the participant level."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import ExitCode, InputError, refusal
from bidsssm.core.features import (
    Features,
    FreeSurferFeatures,
    FreeSurferRecipe,
    ImageFeatures,
    Recipe,
    RegionFeatures,
    TableFeatures,
    TableRecipe,
)
from bidsssm.derivation.locked import LockedScores
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.inputs.exclusions import Exclusions
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.scan_table import ScanTable
from bidsssm.model.file import only_model, read_model
from bidsssm.model.rewriting import rewritten
from bidsssm.model.schema import FittedModel
from bidsssm.pipeline.new_scans import NewScans, find_new_scans, with_window
from bidsssm.pipeline.score import ScoredScans
from bidsssm.pipeline.study_file import Study


@dataclass(frozen=True)
class LockedModel:
    model: FittedModel  # as its file has it
    scans: NewScans  # whose model reads the study's own tables and minutes

    def scores_of(self, cohort: Cohort, scored: ScoredScans) -> LockedScores:
        """Joined to the cohort's scans by key. One that the model never got counts as declined."""
        by = ["participant_id", "session_id"]
        scores = cohort.scans[by].merge(scored.scores, how="left", on=by, validate="one_to_one")
        scores = scores.fillna({"status": "declined"}).assign(group=cohort.scans["group"])
        lacking = {"z", "z_adjusted", "z_adjusted_limit", "normal_limit"} - set(scores.columns)
        return LockedScores(self.model, scores.assign(**dict.fromkeys(lacking, np.nan)))


def needs_of(study: Study) -> Needs:
    """Those of its features, and of its locked models."""
    needs = Needs.of_features(study.used_features)
    for name, settings in study.analyses.items():
        for file in _files_of(settings):
            model = _for_the_study(_read(file), _features_of(name, study), file)
            needs = needs.joined(Needs.of_recipes(model.recipes))
    return needs


def locked_models(
    name: str, study: Study, table: ScanTable, excluded: Exclusions
) -> list[LockedModel]:
    """A model has its own recipe, so the analysis's features only choose among the files."""
    settings = study.analyses[name]
    features = _features_of(name, study)
    select = features.select if isinstance(features, ImageFeatures) else {}
    locked = []
    for file in _files_of(settings):
        model = _read(file)
        if not (model.has_z or settings.other_model):
            cause = f"is of the method {model.method}, and gives no single z"
            raise refusal(file, cause, "Give the model of one pattern.", ExitCode.USAGE)
        local = _for_the_study(model, features, file)
        locked.append(LockedModel(model, find_new_scans(table, local, lambda _: select, excluded)))
    return locked


def _files_of(settings: AnalysisSettings) -> tuple[str, ...]:
    return (settings.other_model,) if settings.other_model else settings.locked_models


def _features_of(name: str, study: Study) -> Features | None:
    named = study.analyses[name].features
    return study.features[named[0]] if named else None


def _read(file: str) -> FittedModel:
    model = read_model(only_model(Path(file)))
    # A new model may hold its arrays. If they cannot be made safe to send, that one gets no file.
    with suppress(InputError):
        safe = rewritten(model).model
        return safe.changed(checksum=model.checksum, known_scans=model.known_scans)
    return model


def _for_the_study(model: FittedModel, features: Features | None, file: str) -> FittedModel:
    # Only its z is wanted, and not the risk of whatever event it was once tested on.
    if model.prognosis and model.prognosis.pattern:
        model = model.changed(prognosis=None)
    if isinstance(features, ImageFeatures):
        model = with_window(model, features.window, file)
    if len(model.recipes) > 1:
        return model
    return model.changed(recipes=(_from_local_tables(model.recipes[0], features),))


def _from_local_tables(recipe: Recipe, features: Features | None) -> Recipe:
    """A table that the study names is read in place of the one that the model does."""
    names: tuple[str, ...] = ()
    if isinstance(recipe, FreeSurferRecipe) and isinstance(features, FreeSurferFeatures):
        names = features.files
    if isinstance(recipe, TableRecipe) and isinstance(features, TableFeatures | RegionFeatures):
        names = (features.file,) if features.file else ()
    return recipe.changed(table_names=names) if names else recipe
