"""Fitting one candidate to one part."""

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
    """With what was tuned now fixed."""
    scorer: Scorer
    present: Flags
    """The classes that it was shown."""
    tuning: Tuning | None
    notices: list[Notice]

    def judge(self, batch: Batch) -> Verdict:
        return self.scorer.judge(batch).finite().widened(self.present)


def fit(candidate: Candidate, part: Part) -> Fit:
    tunings: list[Tuning] = []
    guesses: list[Notice] = []

    def choose(path: Path) -> float:
        if (tuning := tuned(path, candidate, part, sample)) is None:
            message = (
                f"The rows are too few to choose `{path.setting}`, so it is {path.fallback:g}."
            )
            guesses.append(Notice(code="not_tuned", message=message))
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
        notices + guesses + _scale_notices(encoder.layout, part.study.preprocess),
    )


def _scale_notices(layout: Layout, preprocess: Preprocess) -> list[Notice]:
    if layout.encoding.scale != "minmax" or preprocess.scale in ("auto", "minmax"):
        return []
    message = (
        f"Gower's distance divides each number by its range, so the scale `{preprocess.scale}` "
        "does not apply. Choose another `metric` to use it."
    )
    return [Notice(code="scale_ignored", message=message)]
