"""From a table and a request to a validated pipeline and its report."""

from app.classifiers.catalogue import CLASSIFIERS
from app.limits import Limits
from app.notices import Notice
from app.partitions import IN_PROCESS, Runner
from app.pipeline.drift import Reference
from app.pipeline.encoder import scale_for
from app.pipeline.model import Pipeline
from app.tables.table import Table
from app.training.cautions import cautions
from app.training.choosing import Choice
from app.training.deciding import Decider
from app.training.entrants import check_stored_rows
from app.training.fitting import Fit, fit
from app.training.glance import Glance
from app.training.intake import study_of
from app.training.pieces import Pieces
from app.training.progress import Meter, OnProgress
from app.training.report import Report
from app.training.request import Decision, TrainingSpec
from app.training.study import Study
from app.training.validation import Findings, Validator


def train(
    table: Table,
    spec: TrainingSpec,
    limits: Limits,
    progress: OnProgress,
    runner: Runner = IN_PROCESS,
) -> tuple[Pipeline, Report]:
    check_stored_rows(spec, table, limits)
    meter, pieces = Meter(progress), len(table.partitions)
    meter.begin("profiling", 0.2, 2 * pieces)
    study, notices = study_of(Pieces(table, runner, meter.tick), spec, limits)
    probabilistic = spec.algorithm == "auto" or CLASSIFIERS[spec.algorithm].probabilistic
    decider = Decider.of(spec, study.classes, probabilistic=probabilistic)

    choice = Choice.of(spec, study, decider.rule, limits, runner, meter)
    passes = choice.candidate.method.passes
    meter.begin("fitting", 0.65, passes * pieces)
    final = fit(choice.candidate, study.whole)

    meter.begin("validating", 0.98, len(study.whole.splits()) * (passes + 1) * pieces)
    glance = Glance.at(study)
    findings = Validator(study, spec.validation, decider, *choice.in_folds(final)).findings(glance)

    trades = decider.has_rule or choice.candidate.params.reweighs
    notices += [*final.notices, *final.scorer.classifier.review(), *findings.notices]
    notices += cautions(study, glance, findings.metrics, trades_accuracy=trades)
    report = _report(spec, study, choice, final, findings, notices, table.checksum)
    return _pipeline(study, final, findings), report


def _report(
    spec: TrainingSpec,
    study: Study,
    choice: Choice,
    final: Fit,
    findings: Findings,
    notices: list[Notice],
    checksum: str,
) -> Report:
    layout, classifier, rule = final.scorer.encoder.layout, final.scorer.classifier, findings.rule
    resolved = {"scale": scale_for(layout, spec.preprocess), "expand": layout.expand}
    return Report(
        algorithm=classifier.name,
        params=classifier.params.model_dump(mode="json"),
        preprocess=spec.preprocess.model_copy(update=resolved),
        target=study.schema.target,
        classes=list(study.classes),
        positive_class=None if rule.positive is None else study.classes[rule.positive],
        decision=spec.decision if rule.threshold is None else Decision(threshold=rule.threshold),
        calibration=spec.calibration,
        features=study.schema.features,
        missing_values=study.schema.missing_values,
        metrics=findings.metrics,
        tuning=final.tuning,
        leaderboard=choice.standings.leaderboard() if choice.standings else None,
        warnings=notices,
        rows=study.whole.n_rows,
        checksum=checksum,
        description=spec.description,
        tags=spec.tags,
    )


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
