"""The linear classifiers that a discriminant pattern and a differential diagnosis choose among."""

from collections.abc import Callable

from bidsssm.estimators.discriminant.paths import Classifier, pca_logistic, pca_svm, svm
from bidsssm.estimators.discriminant.tuning import Discriminant
from bidsssm.estimators.robust.procedures import RobustDiscriminant
from bidsssm.model.stages import Transform
from bidsssm.validation.task import Task

UNIT_LENGTH = Transform(log=False, unit_length=True)
_CLASSIFIERS: dict[str, Callable[[], Classifier]] = {
    "pca-lr": pca_logistic,
    "pca-svm": pca_svm,
    "svm": svm,
}


def tuned(name: str, task: Task, *, balanced: bool = True) -> Discriminant | RobustDiscriminant:
    """The classifier of this name, which tunes itself in the task's inner folds."""
    kind = _CLASSIFIERS[name]()._replace(is_balanced=balanced)
    classifier = Discriminant(task.rows, task.target.families, kind, task.inner_folds, task.seed)
    return classifier if task.scanner is None else RobustDiscriminant(classifier, task.scanner)
