"""Fit one candidate to one subset of the rows, tuning its `auto` settings."""

from dataclasses import dataclass, replace

from app.classifiers.arrays import Flags
from app.classifiers.sample import Path
from app.classifiers.verdict import Verdict
from app.notices import Notice
from app.pipeline.batch import Batch
from app.pipeline.layout import Layout
from app.pipeline.preprocess import Preprocess
from app.pipeline.scorer import Scorer
from app.training.candidate import Candidate
from app.training.report import Tuning
from app.training.study import Part
from app.training.tuning import tuned


@dataclass(frozen=True)
class Fit:
    candidate: Candidate
    """The candidate with its tuned settings fixed at their chosen values."""
    scorer: Scorer
    present: Flags
    """A mask of the classes that occur in the training rows."""
    tuning: Tuning | None
    notices: list[Notice]

    def judge(self, batch: Batch) -> Verdict:
        """Predict over all classes of the table, including those absent from this fit."""
        return self.scorer.judge(batch).finite().widened(self.present)


def fit(candidate: Candidate, part: Part) -> Fit:
    """Fit the preprocessing and the classifier, using only the given rows."""
    tunings: list[Tuning] = []
    not_tuned: list[Notice] = []

    def choose(path: Path) -> float:
        if (tuning := tuned(path, candidate, part, sample)) is None:
            message = (
                f"There are too few rows to tune `{path.setting}`, so it is {path.fallback:g}."
            )
            not_tuned.append(Notice(code="not_tuned", message=message))
            return path.fallback
        tunings.append(tuning)
        return tuning.chosen

    encoder = part.encoder(candidate.layout(part.study))
    sample = candidate.sample(part, encoder, choose)
    classifier, notices = candidate.method.fit(sample, candidate.params)
    fixed = candidate.params.but(**{tuning.setting: tuning.chosen for tuning in tunings})
    return Fit(
        replace(candidate, params=fixed),
        Scorer(encoder, classifier),
        part.counts > 0,
        next(iter(tunings), None),
        notices + not_tuned + _warn_if_scale_ignored(encoder.layout, part.study.preprocess),
    )


def _warn_if_scale_ignored(layout: Layout, preprocess: Preprocess) -> list[Notice]:
    if layout.encoding.scale != "minmax" or preprocess.scale in ("auto", "minmax"):
        return []
    message = (
        f"Gower's distance divides each number by its range, so the scale `{preprocess.scale}` "
        "does not apply. Choose another `metric` to use it."
    )
    return [Notice(code="scale_ignored", message=message)]
