"""What the group level's steps do."""

import pickle
from pathlib import Path
from typing import Any

from bidsssm.analyses.registry import method
from bidsssm.analyses.settings import AnalysisSettings, Context
from bidsssm.core.cohort import Cohort
from bidsssm.core.result import Account
from bidsssm.inputs.features.extraction import assemble
from bidsssm.inputs.features.feature_set import FeatureSet, uris_by_scan
from bidsssm.inputs.study_file import COMPARISON
from bidsssm.outputs.model_file import reloaded
from bidsssm.outputs.naming import Names
from bidsssm.outputs.writer import model_sidecar, write_result, write_sections
from bidsssm.report.chapters import chapter_of
from bidsssm.workflow.job import FILES


def save(value: object, folder: Path, name: str) -> None:
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


def load(folder: Path, name: str) -> Any:
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


def analyse(
    folder: Path,
    upstream: list[list[Path]],
    name: str,
    settings: AnalysisSettings,
    cohort: Cohort,
    sets: list[FeatureSet],
    seed: int,
    compared: bool,
) -> None:
    context = Context(name, seed, compared, reloaded)
    result = method(settings.method).derive(settings, cohort, assemble(sets, upstream), context)
    model = write_result(folder / FILES, result, uris_by_scan(sets))
    save((name, result.account, model_sidecar(model)), folder, "account")
    save(result.comparable, folder, "comparable")


def compare_analyses(folder: Path, upstream: list[list[Path]], seed: int) -> None:
    from bidsssm.analyses.tell.comparison import compare

    account: Account = compare([load(analysis, "comparable") for analysis in upstream[0]], seed)
    write_sections(folder / FILES, Names(COMPARISON), account.sections, None)
    save((COMPARISON, account, {}), folder, "account")


def draw(folder: Path, upstream: list[list[Path]]) -> None:
    save(chapter_of(*load(upstream[0][0], "account")), folder, "chapter")
