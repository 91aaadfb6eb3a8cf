"""Finding rows that are copies of one another, so that no copy is tested on its twin.

Coarse features make rows equal by chance, and those are independent observations. So, within each
class, the pairs of equal rows are counted and compared with three estimates of what chance gives.
The largest of these counts:

- Independent features: all pairs, times each feature's chance of agreeing.
- Correlated features: the pairs that differ in just one feature, times its odds of agreeing.
- Features that determine one another: the equal rows of different classes, which are no copies.
"""

from dataclasses import dataclass, replace

import numpy as np

from app.classifiers.sample import hash_keys, hash_uniform
from app.compute.arrays import Flags, Ints
from app.core.notices import Notice
from app.evaluation.fingerprints import hash_rows
from app.pipeline.batch import Batch
from app.pipeline.schema import Schema
from app.training.data.training_data import Examples
from app.training.folds import Splitter

FAR_MORE = 3
"""How many times the pairs that chance gives there must be."""
MIN_REPEATED_SHARE = 0.05
MIN_REPEATED_ROWS = 4
MAX_ODDS = 50
"""The most by which a pair within a class is taken to be likelier than one across classes."""


@dataclass(frozen=True)
class Copies:
    """Assigns equal rows to one fold. Those of the sample are spread evenly by class."""

    schema: Schema
    splitter: Splitter
    seed: int
    keys: Ints
    """The sample's distinct rows, as ascending hashes."""
    fold_ids: Ints
    share: float
    """The share of the sample's rows that repeat an earlier one."""

    @classmethod
    def find(
        cls, schema: Schema, sample: Examples, rows: int, splitter: Splitter, seed: int
    ) -> "Copies | None":
        """Return None unless, in this sample of so many `rows`, some class has copies."""
        # Equal rows have equal fingerprints, which cost far less than a hash of each cell.
        fingerprints = np.sort(hash_rows(schema, sample.batch))
        if np.count_nonzero(np.diff(fingerprints) == 0) < MIN_REPEATED_ROWS:
            return None
        cells = _hash_cells(schema, sample.batch)
        keys, firsts, sizes = np.unique(cells.sum(axis=1), return_index=True, return_counts=True)
        if len(sample) - len(keys) < MIN_REPEATED_ROWS or not any(
            _has_copies(cells, sample.y == k, len(sample) / rows) for k in np.unique(sample.y)
        ):
            return None
        order = np.lexsort((hash_uniform(keys + seed), -sizes, sample.y[firsts]))
        fold_ids = splitter.assign_folds(np.argsort(order))
        return cls(schema, splitter, seed, keys, fold_ids, 1 - len(keys) / len(sample))

    def regroup(self, examples: Examples) -> Examples:
        keys = _hash_cells(self.schema, examples.batch).sum(axis=1)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        hashed = self.splitter.assign_folds((hash_uniform(keys + self.seed) * 2**40).astype(int))
        fold_ids = np.where(self.keys[at] == keys, self.fold_ids[at], hashed)
        return replace(examples, fold_ids=fold_ids, groups=keys)

    def notice(self) -> Notice:
        message = (
            f"At least {max(self.share, 0.01):.0%} of the rows repeat another, far more than "
            "chance explains. The copies of a row were kept in one fold, so that they do not "
            "inflate the metrics. If they come from oversampling, remove them and set a "
            "`decision`. If they are separate observations, count them in a `weights` column."
        )
        return Notice(code="duplicate_rows", message=message)


def _hash_cells(schema: Schema, batch: Batch) -> Ints:
    """Hash each used cell, with all words as one more. A row's hash is the sum of these."""
    values = batch.values[:, [feature.used for feature in schema.features]]
    if batch.words is not None:
        # Whole numbers of this size add up exactly, in any order.
        codes = np.floor(hash_uniform(np.arange(batch.words.shape[1])) * 2**32)
        values = np.column_stack([values, batch.words @ codes])
    bits = np.ascontiguousarray(np.nan_to_num(values, nan=1e300) + 0.0).view(np.int64)
    return hash_keys(bits + hash_keys(np.arange(bits.shape[1])))


def _has_copies(cells: Ints, in_class: Flags, sampled: float) -> bool:
    """`sampled` is the share of the table in `cells`, and so of each row's copies."""
    own, others = cells[in_class], cells[~in_class]
    keys = own.sum(axis=1)
    sizes = np.unique(keys, return_counts=True)[1]
    repeated = np.count_nonzero(sizes > 1)
    if repeated < max(MIN_REPEATED_ROWS, MIN_REPEATED_SHARE * sampled * len(sizes)):
        return False
    equal, pairs = _count_pairs(keys), len(own) * (len(own) - 1) / 2
    agree = np.array([_count_pairs(column) for column in own.T]) / pairs
    near = np.array([_count_pairs(keys - column) for column in own.T]) - equal
    odds = np.divide(agree, 1 - agree, out=np.zeros_like(agree), where=agree < 1)
    chance = max(pairs * agree.prod(), (near * odds.clip(max=MAX_ODDS)).max())
    if conflicts := _count_pairs_between(keys, others.sum(axis=1)):
        across = np.array(list(map(_count_pairs_between, own.T, others.T)))
        pairs_across = len(own) * len(others)
        log_odds = np.log(pairs / pairs_across) + np.log(agree * pairs_across / across).sum()
        chance = max(chance, conflicts * np.exp(min(log_odds, np.log(MAX_ODDS))))
    return bool(equal > FAR_MORE * chance + 3 * np.sqrt(chance))


def _count_pairs(keys: Ints) -> float:
    sizes = np.unique(keys, return_counts=True)[1]
    return float(sizes @ (sizes - 1)) / 2


def _count_pairs_between(first: Ints, second: Ints) -> float:
    return _count_pairs(np.append(first, second)) - _count_pairs(first) - _count_pairs(second)
