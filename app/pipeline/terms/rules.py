"""Rules: conjunctions of a few conditions, each of which adds its points to a row that meets it.

They are stored as oblivious trees. A tree tests the same conditions, column > threshold, for every
row, and its answers are the bits of the index of a leaf. The leaves of a tree have a mean of 0 over
the training rows. All trees add up to one term for each weight vector.

A tree adds nothing for a row that lacks one of its features, unless training had such rows too.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np

from app.classifiers.design import TermKind
from app.compute.arrays import Bytes, Flags, Floats, Ints, any_true
from app.pipeline.layout import TermLayout
from app.pipeline.steps import Names, StepBuilder, input_name
from app.pipeline.terms.base import Expansion, Rows, Shares, Term, WeightedTerms
from app.pipeline.terms.calendar import LABELS
from app.pipeline.terms.categories import describe_lookup
from app.pipeline.terms.rule_columns import RuleColumns

if TYPE_CHECKING:
    from app.pipeline.encoder import Encoder

MAX_DEPTH = 7
TREES_AT_ONCE = 250
"""An export sums the trees in groups, since a query can hold only so many columns at a time."""


@dataclass(frozen=True, eq=False)
class Rules(Expansion):
    name = "rules"

    columns: RuleColumns
    tested: Annotated[Ints, "depth", "trees"]
    """The column of each condition. The first condition is the lowest bit."""
    thresholds: Annotated[Floats, "depth", "trees"]
    leaves: Annotated[Floats, "trees", "leaves", "vectors"]
    shares: Annotated[Floats, "trees", "leaves"]
    """Each leaf's share of the training rows."""
    needs: Annotated[Flags, "features", "trees"]
    """The features without which a tree adds nothing."""

    def size(self, layout: TermLayout) -> int:
        return int(self.leaves.shape[2])

    def work(self, layout: TermLayout) -> int:
        return int(self.tested.size // 4 + self.leaves[:, 0].size)

    def terms(self, encoder: "Encoder") -> list[Term]:
        """The sum of the trees belongs to no one feature, and is listed under the first."""
        first = self.columns.owners(encoder.layout)[0][:1]
        return [
            Term(f"(rules):{k + 1}", first, TermKind.BASIS) for k in range(self.leaves.shape[2])
        ]

    @cached_property
    def _conditions(self) -> tuple[Ints, Floats, Ints]:
        """The distinct conditions' columns and thresholds, and which of them each tree tests."""
        pairs = np.column_stack([self.tested.ravel(), self.thresholds.ravel()])
        _, firsts, at = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        tested: Ints = np.reshape(at, self.tested.shape)
        return self.tested.take(firsts), self.thresholds.take(firsts)[:, None], tested

    @cached_property
    def _indexing(self) -> tuple[Bytes, Ints, Floats]:
        """The value of each bit, where each tree's leaves start, and all leaves and then zeros."""
        trees, leaves, vectors = self.leaves.shape
        entries = np.vstack([self.leaves.reshape(-1, vectors), np.zeros(vectors)])
        bits = (1 << np.arange(len(self.tested))).astype(np.uint8)
        return bits, leaves * np.arange(trees)[:, None], entries

    def find_leaves(self, rows: Rows) -> Ints:
        """Return each tree's leaf, among all trees' leaves, as trees by rows. −1 is none."""
        (columns, thresholds, tested), (bits, starts, _) = self._conditions, self._indexing
        holds = (self.columns(rows).take(columns, 0) > thresholds).view(np.uint8)
        leaves: Ints = np.einsum("d,dtr->tr", bits, holds.take(tested, 0)) + starts
        if any_true(missing := np.isnan(rows.values.take(self._needed, 1))):
            leaves[self.needs[self._needed].T.astype(np.float32) @ missing.T > 0] = -1
        return leaves

    @cached_property
    def _needed(self) -> Ints:
        return np.flatnonzero(self.needs.any(axis=1))

    def encode(self, rows: Rows) -> Floats:
        return np.asarray(self._indexing[2].take(self.find_leaves(rows), 0).sum(axis=0))

    def weigh(self, encoder: "Encoder", slopes: Floats, centres: Floats) -> "WeightedRules":
        return WeightedRules(self, encoder, slopes, centres)

    def describe(self, encoder: "Encoder", build: StepBuilder) -> Names:
        sums = []
        for group, leaves in self.describe_leaves(encoder, build):
            tables = np.pad(self.leaves[group], [(0, 0), (0, 1), (0, 0)])
            found = [build.lookup("rule", *each) for each in zip(leaves, tables, strict=True)]
            sums.append([build.total("rules", list(each))[0] for each in zip(*found, strict=True)])
        return build.apply("rules", "add", *sums)

    def describe_leaves(
        self, encoder: "Encoder", build: StepBuilder
    ) -> Iterator[tuple[range, Names]]:
        """Yield some trees at a time, with each one's leaf. One past its last leaf is none."""
        columns = self.columns.describe(encoder, build)
        trees, n_leaves, _ = self.leaves.shape
        missing = {at: self._describe_missing(encoder, build, at) for at in self._needed.tolist()}
        for start in range(0, trees, TREES_AT_ONCE):
            group = range(trees)[start : start + TREES_AT_ONCE]
            bits = [
                build.apply(
                    "bit", "if_less", limits[group], [columns[c] for c in at[group]], 1 << d, 0
                )
                for d, (at, limits) in enumerate(zip(self.tested, self.thresholds, strict=True))
            ]
            indices = build.apply("leaf", "add", *bits)
            for at, tree in enumerate(group):
                if lacks := [missing[feature] for feature in np.flatnonzero(self.needs[:, tree])]:
                    [indices[at]] = build.total("leaf", [indices[at], *lacks])
            yield group, build.apply("leaf", "if_less", indices, n_leaves, indices, n_leaves)

    def _describe_missing(self, encoder: "Encoder", build: StepBuilder, feature: int) -> str:
        """Return a value that takes a tree's index past its leaves if the feature is missing."""
        layout, past = encoder.layout, self.leaves.shape[1]
        for category in layout.categories + layout.sparse_categories:
            if category.feature == feature:
                table = past * np.eye(len(category.slots), 1)
                return describe_lookup(build, "is_missing", feature, table)[0]
        return build.is_missing(input_name(feature), past)

    def check(self, encoder: "Encoder") -> None:
        self.columns.check(encoder.layout)
        if (
            not 0 < len(self.tested) <= MAX_DEPTH
            or self.leaves.shape[1] != 1 << len(self.tested)
            or len(self.needs) != len(encoder.layout.schema.features)
            or not 0
            <= self.tested.min()
            <= self.tested.max()
            < len(self.columns.owners(encoder.layout))
        ):
            raise ValueError("its rules do not fit the features")


class WeightedRules(WeightedTerms):
    """A tree's points are split along the row's path: each condition gets the change that it makes
    to the mean of the leaves that are still possible, and shares that among its features."""

    def __init__(self, rules: Rules, encoder: "Encoder", slopes: Floats, centres: Floats) -> None:
        super().__init__(rules, encoder, slopes, centres)
        self.trees = rules

    @cached_property
    def _changes(self) -> Floats:
        """For all trees' leaves and then for none, as leaves by conditions by vectors."""
        leaves, shares = self.trees.leaves, self.trees.shares[:, :, None] + 1e-12
        trees, n_leaves, vectors = leaves.shape
        means = [np.zeros(leaves.shape)]
        for depth in range(1, len(self.trees.tested) + 1):
            sums, totals = (
                each.reshape(trees, -1, 1 << depth, each.shape[2]).sum(axis=1)
                for each in (leaves * shares, shares)
            )
            means.append(np.tile(sums / totals, (1, n_leaves >> depth, 1)))
        changes = np.diff(np.stack(means, axis=2), axis=2).reshape(trees * n_leaves, -1, vectors)
        return np.pad(changes, [(0, 1), (0, 0), (0, 0)])

    @cached_property
    def _feature_shares(self) -> Floats:
        """The conditions of all trees, by features."""
        owners = self.trees.columns.owners(self._encoder.layout)
        shares = np.zeros((len(owners), len(self.trees.needs)))
        for column, features in enumerate(owners):
            shares[column, list(features)] = 1 / len(features)
        return shares[self.trees.tested.T.ravel()]

    def explain(self, rows: Rows, contrast: Floats, by_feature: Floats) -> None:
        changes = self._changes.take(self.trees.find_leaves(rows).T, 0)
        by_vector = changes.reshape(len(contrast), len(self._feature_shares), len(self._slopes))
        by_condition = np.einsum("rcv,rv->rc", by_vector, contrast.dot(self._slopes.T))
        by_feature += by_condition @ self._feature_shares

    def describe_shares(self, build: StepBuilder) -> Shares:
        trees, n_leaves, vectors = self.trees.leaves.shape
        changes = self._changes[:-1].reshape(trees, n_leaves, -1, vectors)
        shares = self._feature_shares.reshape(trees, len(self.trees.tested), -1)
        for group, leaves in self.trees.describe_leaves(self._encoder, build):
            found = defaultdict(list)
            for tree, leaf in zip(group, leaves, strict=True):
                for feature in np.flatnonzero(shares[tree].any(axis=0)).tolist():
                    table = np.pad(shares[tree, :, feature] @ changes[tree], [(0, 1), (0, 0)])
                    found[feature].append(build.lookup("rule", leaf, table))
            sums = {at: build.apply("rules", "add", *each) for at, each in found.items()}
            yield from ((at, build.linear("share", of, self._slopes)) for at, of in sums.items())

    def feature_sizes(self) -> Floats:
        """Return how far each feature's conditions move the points, summed over the trees."""
        rules = self.trees
        changes = np.abs(self._changes[:-1]).sum(axis=2).reshape(*rules.shares.shape, -1)
        return np.asarray(
            np.einsum("tl,tld->td", rules.shares, changes).ravel() @ self._feature_shares
        )

    def feature_dependence(self, feature: int, rows: Rows) -> Floats:
        """Return the mean scores of the training rows, were the feature as it is in each row."""
        layout = self._encoder.layout
        parts = self.trees.columns.calendar_columns(layout)
        owners = enumerate(self.trees.columns.owners(layout))
        own = [at for at, features in owners if features == (feature,) and at not in parts]
        return self._find_dependence(own, self.trees.columns(rows)[own])

    def part_dependence(self, index: int) -> Floats:
        """The same for each value of a calendar part, and then for a missing date."""
        layout = self._encoder.layout
        values = np.append(np.arange(len(LABELS[layout.calendar[index][1]])), -1.0)
        column = self.trees.columns.calendar_columns(layout)[index]
        return self._find_dependence([column], values[None])

    def _find_dependence(self, columns: list[int], values: Floats) -> Floats:
        """Answer the conditions on these columns by the values, and the others as in training."""
        rules, total = self.trees, np.zeros((values.shape[1], len(self._slopes)))
        is_own, leaves = np.isin(rules.tested, columns), np.arange(rules.leaves.shape[1])
        for tree in np.flatnonzero(is_own.any(axis=0)):
            depths = np.flatnonzero(is_own[:, tree])
            tested = values[np.searchsorted(columns, rules.tested[depths, tree])]
            answers = (1 << depths) @ (tested > rules.thresholds[depths, tree, None])
            reached = leaves[:, None] | (leaves & ~(1 << depths).sum())
            total += (rules.shares[tree] @ rules.leaves[tree, reached])[answers]
        return total @ self._slopes
