"""From a table and a request to a validated pipeline and its report."""

from dataclasses import replace
from functools import partial

from app.classifiers.catalogue import CLASSIFIERS
from app.limits import Limits
from app.partitions import IN_PROCESS, Runner, unwatched
from app.pipeline.drift import Reference
from app.pipeline.encoder import scale_for
from app.pipeline.model import Pipeline
from app.tables.table import Table
from app.training.cautions import cautions
from app.training.contest import Contest, Standings
from app.training.deciding import Decider
from app.training.entrants import contest_for, sole_candidate
from app.training.fitting import Fit, fit
from app.training.glance import Glance
from app.training.intake import study_of
from app.training.pieces import Pieces
from app.training.progress import Meter, OnProgress
from app.training.report import Report
from app.training.request import Decision, TrainingSpec
from app.training.study import Part, Study
from app.training.validation import Findings, Validator

MAX_NESTED_ROWS = 1_000
NESTED_COST = 4
"""About how many times longer a contest takes when it is repeated in every fold."""


def train(
    table: Table,
    spec: TrainingSpec,
    limits: Limits,
    progress: OnProgress,
    runner: Runner = IN_PROCESS,
) -> tuple[Pipeline, Report]:
    meter, pieces = Meter(progress), len(table.partitions)
    meter.begin("profiling", 0.2, 2 * pieces)
    study, notices = study_of(Pieces(table, runner, meter.tick), spec, limits)
    probabilistic = spec.algorithm == "auto" or CLASSIFIERS[spec.algorithm].probabilistic
    decider = Decider.of(spec, study.classes, probabilistic=probabilistic)

    standings = None
    if contest := contest_for(spec, study, decider.rule, limits):
        meter.begin("choosing", 0.5, len(contest.candidates))
        standings = _standings(contest, study, runner, meter)
    candidate = standings.winner.candidate if standings else sole_candidate(spec, study, limits)
    meter.begin("fitting", 0.65, candidate.method.passes * pieces)
    final = fit(candidate, study.whole)

    folds = len(study.whole.splits())
    meter.begin("validating", 0.98, folds * (candidate.method.passes + 1) * pieces)
    glance = Glance.at(study)
    findings = _validator(study, spec, decider, final, standings).findings(glance)
    notices += [*final.notices, *final.scorer.classifier.review(), *findings.notices]
    trades = decider.has_rule or candidate.params.reweighs
    notices += cautions(study, glance, findings.metrics, trades_accuracy=trades)
    report = Report(
        algorithm=candidate.method.name,
        params=final.scorer.classifier.params.model_dump(mode="json"),
        preprocess=spec.preprocess.model_copy(
            update={
                "scale": scale_for(final.scorer.encoder.layout, spec.preprocess),
                "expand": candidate.expand,
            }
        ),
        target=study.schema.target,
        classes=list(study.classes),
        positive_class=None if (k := findings.rule.positive) is None else study.classes[k],
        decision=Decision(threshold=findings.rule.threshold) if decider.goal else spec.decision,
        calibration=spec.calibration,
        features=study.schema.features,
        metrics=findings.metrics,
        tuning=final.tuning,
        leaderboard=standings.leaderboard() if standings else None,
        warnings=notices,
        rows=study.whole.n_rows,
        checksum=table.checksum,
        description=spec.description,
        tags=spec.tags,
    )
    return _pipeline(study, final, findings), report


def _is_small(study: Study) -> bool:
    return study.whole.n_rows <= MAX_NESTED_ROWS


def _standings(contest: Contest, study: Study, runner: Runner, meter: Meter) -> Standings:
    """`auto` runs on a sample, which can be sent whole to wherever a candidate is tried."""
    if not contest.prefers_simple:
        return contest.run(study.watched(unwatched).whole, IN_PROCESS, meter.tick)
    seconds = contest.seconds / (NESTED_COST if _is_small(study) else 1)
    return replace(contest, seconds=seconds).run(study.sampled().whole, runner, meter.tick)


def _validator(
    study: Study, spec: TrainingSpec, decider: Decider, final: Fit, standings: Standings | None
) -> Validator:
    validator = partial(Validator, study, spec.validation, decider)
    if standings is None and final.tuning is None:
        return validator(partial(fit, final.candidate), "none")
    if spec.validation is None or not _is_small(study):
        return validator(partial(fit, final.candidate), "same_folds")
    if standings is None:
        return validator(partial(fit, replace(final.candidate, params=spec.params)), "nested")
    return validator(partial(_chosen_afresh, standings.rematch()), "nested")


def _chosen_afresh(contest: Contest, part: Part) -> Fit:
    return fit(contest.run(part).winner.candidate, part)


def _pipeline(study: Study, final: Fit, findings: Findings) -> Pipeline:
    """It goes through its stored form, so that one which could not be loaded is refused now."""
    reference = Reference.of(study.schema, study.survey.some.batch)
    pipeline = Pipeline(
        study.classes,
        final.scorer,
        findings.rule,
        reference,
        findings.calibrator,
        findings.conformal,
    )
    return Pipeline.restore(*pipeline.save())
