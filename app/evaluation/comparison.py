"""Whether the second of two versions should replace the first, on a labelled table.

There are three questions. Is the new data sound? Is the second version better on it? Are its
decisions no worse?
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.compute.arrays import Ints
from app.compute.partitions import Partitions
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label
from app.evaluation.decisions import cost_matrix, decision_test, find_rule_change, positive_class
from app.evaluation.definitions import METRICS
from app.evaluation.difference import MIN_ROWS, MIN_UNITS, PairedRows, PairedTest
from app.evaluation.new_rows import NewRows, find_new_rows
from app.evaluation.pairing import ComparedVersion, HeldOutPredictions, Keys, Pairing
from app.evaluation.periods import SourceRows
from app.evaluation.soundness import Findings, check_sources
from app.evaluation.verdict import ComparedMetric, ComparisonResult, Difference
from app.pipeline.cells import ClassMatcher
from app.tables.reader import TableReader
from app.tables.table import Column

PASSES = 5
"""Over the table, or fewer if little of it is new."""


@dataclass(frozen=True)
class Comparer:
    first: ComparedVersion
    second: ComparedVersion
    reader: TableReader
    target: Column
    label_map: Mapping[str, Label]
    keys: Keys
    metric: ComparedMetric | None = None
    margin: float | None = None

    @cached_property
    def new_to_first(self) -> NewRows:
        return self._find_new_rows(self.first)

    @property
    def have_same_classes(self) -> bool:
        old, new = self.first.pipeline.classes, self.second.pipeline.classes
        positions = list(map(ClassMatcher(old).find, new))
        return len(new) == len(old) and set(positions) == set(range(len(old)))

    def check(self, sources: Sequence[SourceRows]) -> Findings:
        """The first question."""
        return check_sources(
            self.first, sources, self.reader, self.keys, self.target, self.label_map
        )

    def compare(
        self, held_out: HeldOutPredictions | None = None, newest: Ints | None = None
    ) -> ComparisonResult:
        """The other two questions.

        With `held_out`, those predictions stand for the second version. If the `newest` rows give
        a clear verdict of their own, it holds: earlier rows say nothing about a recent change.
        """
        if not self.have_same_classes:
            return ComparisonResult.inconclusive("The versions have different classes.")
        versions = self.first, replace(self.second, held_out=held_out)
        new_rows = [self.new_to_first, *([] if held_out else [self._find_new_rows(self.second)])]
        pairing = Pairing(versions, self.keys, new_rows)
        test = self._choose_test(pairing, held_out.candidates if held_out else 1)
        rows, warnings = pairing.choose_rows(self.reader)
        pairs = self._read(pairing, rows)
        difference = test.run(pairs)
        if unknown := [v.name for v in versions if not (v.seen.fitted_on or v.held_out)]:
            return _with_unknown_overlap(unknown, difference, warnings)
        if difference is None:
            groups = f" in {MIN_UNITS} groups" if self.keys.group else ""
            reason = (
                f"A verdict needs {MIN_ROWS} labelled rows{groups} that neither version was fitted "
                "on, and the data has fewer, or they are all of one class."
            )
            return ComparisonResult.inconclusive(reason, warnings)
        if newest is not None and len(newest := np.intersect1d(newest, rows)) < len(rows):
            # A second look at the data gets half the error rate of the first.
            recent_pairs = self._read(pairing, newest)
            recent = replace(test, candidates=2 * test.candidates).run(recent_pairs)
            if recent and recent.verdict in {"better", "worse"} - {difference.verdict}:
                pairs, difference = recent_pairs, recent
        result = ComparisonResult.of(difference, warnings)
        if (change := find_rule_change(*versions)) is None:
            return result
        decisions = decision_test(self.first, pairing.class_positions, change)
        decisions = replace(decisions, ordered=test.ordered, class_weights=test.class_weights)
        found = decisions.run(pairs)
        return result.with_decisions(found, needs_proof=change == "replaced") if found else result

    def _find_new_rows(self, version: ComparedVersion) -> NewRows:
        relabel = version.relabel(self.label_map)
        return find_new_rows(version.pipeline, version.seen, self.reader, self.target, relabel)

    def _read(self, pairing: Pairing, rows: Ints) -> Partitions[PairedRows]:
        return pairing.read(self.reader.select(rows), self.target, self.label_map)

    def _choose_test(self, pairing: Pairing, candidates: int) -> PairedTest:
        """The costs and the positive class are the newer version's, or else the older one's."""
        old, new, positions = self.first.pipeline, self.second.pipeline, pairing.class_positions
        costs = cost_matrix(old, positions) if new.rule.costs is None else new.rule.cost_matrix
        positive = new.rule.positive
        if positive is None:
            positive = positive_class(old, positions)
        probabilistic = old.probabilistic and new.probabilistic
        usual: ComparedMetric = "log_loss" if probabilistic else "accuracy"
        metric = self.metric or (usual if costs is None else "mean_cost")
        needs = None
        if METRICS[metric].needs_probabilities and not probabilistic:
            needs = "probabilities from both versions. Compare by `accuracy`"
        elif metric == "mean_cost" and costs is None:
            needs = "a version whose `decision` has `costs`"
        elif metric in ("f1", "recall") and positive is None:
            needs = "a version with a `positive_class`"
        if needs:
            raise Invalid.at(["metric"], "not_supported", f"`{metric}` needs {needs}.")
        test = PairedTest(metric, self.margin, costs, bool(self.keys.time), candidates, positive)
        sampling = self.reader.sampling
        return replace(test, class_weights=sampling.weights(new.classes)) if sampling else test


def _with_unknown_overlap(
    names: Sequence[str], difference: Difference | None, warnings: Sequence[Notice]
) -> ComparisonResult:
    reason = (
        f"Release 0.1.0 kept no record of the rows that {' and '.join(names)} saw in "
        "training, so their overlap with this data is unknown. If you know that the data is "
        "new, read the difference and move the alias yourself."
    )
    notice = Notice(code="overlap_unknown", message=reason)
    return ComparisonResult("inconclusive", difference, reason, [*warnings, notice])
