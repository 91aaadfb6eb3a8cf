"""The k nearest neighbours of each query, and their vote."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.compute.arrays import Flags, Floats, Ints

TIE = 1 + 1e-9
"""Distances within this factor of one another are equal."""

Weights = Literal["uniform", "distance"]


@dataclass(frozen=True)
class Neighbourhood:
    """The k nearest training rows of each query, sorted by distance and then by position.

    Millions of further rows can tie with the k-th, so those are counted instead of listed.
    """

    positions: Ints
    distances: Floats
    ties: Ints
    """Counts of the unlisted rows that tie with the k-th, queries by classes."""

    @classmethod
    def empty(cls, queries: int, k: int, n_classes: int) -> "Neighbourhood":
        return cls(
            np.zeros((queries, k), np.int64),
            np.full((queries, k), np.inf),
            np.zeros((queries, n_classes), np.int64),
        )

    def __getitem__(self, queries: slice) -> "Neighbourhood":
        return Neighbourhood(self.positions[queries], self.distances[queries], self.ties[queries])

    def __setitem__(self, queries: Flags, other: "Neighbourhood") -> None:
        self.positions[queries], self.distances[queries] = other.positions, other.distances
        self.ties[queries] = other.ties

    @property
    def radius(self) -> Floats:
        """For each query, the distance beyond which a row is neither a neighbour nor a tie."""
        return self.distances[:, -1] * TIE

    def fill(self, queries: Ints, positions: Ints, distances: Floats, labels: Ints) -> None:
        """As `merge`, where these are all the candidates, and each query has k or more, in order
        of position."""
        k = self.positions.shape[1]
        if len(queries) == self.positions.size:
            lines, firsts = distances.reshape(-1, k), np.arange(0, len(queries), k)
        else:
            firsts = (sizes := np.bincount(queries)).cumsum() - sizes
            lines = np.full((len(sizes), sizes.max()), np.nan)  # NaN is sorted last.
            lines[np.arange(lines.shape[1]) < sizes[:, None]] = distances
        nearest = lines.argsort(kind="stable")[:, :k] + firsts[:, None]
        self.positions[...], self.distances[...] = positions.take(nearest), distances.take(nearest)
        if len(queries) > nearest.size:
            tied = distances <= self.radius.take(queries)
            tied[nearest] = False
            self._count_ties(queries[tied], labels[positions[tied]])

    def merge(self, queries: Ints, positions: Ints, distances: Floats, labels: Ints) -> None:
        """Merge in candidates, which must be sorted by query."""
        kth = self.distances[queries, -1]
        nearer = distances < kth
        if (equal := distances == kth).any():
            nearer |= equal & (positions < self.positions[queries, -1])
        tied = ~nearer & (distances <= self.radius[queries])
        self._count_ties(queries[tied], labels[positions[tied]])
        if nearer.any():
            self._insert(queries[nearer], positions[nearer], distances[nearer], labels)

    def _insert(self, queries: Ints, positions: Ints, distances: Floats, labels: Ints) -> None:
        k = self.positions.shape[1]
        updated = (sizes := np.bincount(queries)).nonzero()[0]
        firsts = (sizes := sizes[updated]).cumsum() - sizes
        query_ids = np.repeat(np.arange(len(updated)), sizes)
        columns = k + np.arange(len(queries)) - firsts[query_ids]
        all_distances = np.full((len(updated), k + sizes.max()), np.inf)
        all_positions = np.zeros(all_distances.shape, np.int64)
        all_distances[:, :k] = self.distances[updated]
        all_positions[:, :k] = self.positions[updated]
        all_distances[query_ids, columns], all_positions[query_ids, columns] = distances, positions
        order = all_distances.argsort(kind="stable")
        order += np.arange(0, order.size, order.shape[1])[:, None]
        all_distances, all_positions = all_distances.take(order), all_positions.take(order)
        _order_equals(all_distances, all_positions)

        radius = all_distances[:, k - 1] * TIE
        self.ties[updated[self.distances[updated, -1] > radius]] = 0
        query_ids, columns = np.nonzero(all_distances[:, k:] <= radius[:, None])
        self._count_ties(updated[query_ids], labels[all_positions[query_ids, k + columns]])
        self.distances[updated] = all_distances[:, :k]
        self.positions[updated] = all_positions[:, :k]

    def _count_ties(self, queries: Ints, classes: Ints) -> None:
        if len(queries):
            cells = np.bincount(queries * self.ties.shape[1] + classes, minlength=self.ties.size)
            self.ties[...] += cells.reshape(self.ties.shape)

    def without(self, own: Ints, labels: Ints) -> "Neighbourhood":
        """Remove each query from its own neighbours, for leave-one-out.

        The queries are the training rows at the given positions. The result has k − 1 neighbours.
        """
        dropped, ties = self.positions == own[:, None], self.ties.copy()
        unlisted = np.flatnonzero(~dropped.any(axis=1))
        dropped[unlisted, -1] = True
        ties[unlisted, labels[self.positions[unlisted, -1]]] += 1
        ties[unlisted, labels[own[unlisted]]] -= 1
        shape = (len(own), self.positions.shape[1] - 1)
        return Neighbourhood(
            self.positions[~dropped].reshape(shape), self.distances[~dropped].reshape(shape), ties
        )

    def vote(self, k: int, weights: Weights, labels: Ints, counts: Ints) -> tuple[Floats, Ints]:
        """Return the vote shares and the winner among the k nearest rows and their ties."""
        distances, positions, ties = self.distances, self.positions, self.ties
        voting = None
        if k < distances.shape[1]:
            voting = distances <= distances[:, k - 1, None] * TIE
            width, ties = int(voting.sum(axis=1).max(initial=k)), ties * voting[:, -1:]
            distances, positions = distances[:, :width], positions[:, :width]
            voting = voting[:, :width]
        cells = labels.take(positions) + np.arange(0, ties.size, len(counts))[:, None]

        def sum_by_class(values: Floats) -> Floats:
            counted = values if voting is None else values * voting
            listed = np.bincount(cells.ravel(), counted.ravel(), ties.size)
            return listed.reshape(ties.shape) + ties * values[:, -1:]

        vote_weights = np.ones(distances.shape)
        if weights == "distance":
            np.divide(distances[:, :1], distances, out=vote_weights, where=distances > 0)
        votes = sum_by_class(vote_weights)
        leading = votes * TIE >= votes.max(axis=1, keepdims=True)
        if np.count_nonzero(leading) > len(leading):
            total = np.where(leading, sum_by_class(distances), np.inf)
            leading = total <= total.min(axis=1, keepdims=True) * TIE
        return votes / votes.sum(axis=1, keepdims=True), (leading * counts).argmax(axis=1)


def _order_equals(distances: Floats, positions: Ints) -> None:
    """In lines that are sorted by distance, put equally distant rows in order of position."""
    swapped = (distances[:, 1:] == distances[:, :-1]) & (positions[:, 1:] < positions[:, :-1])
    if swapped.any():
        lines = swapped.any(axis=1)
        order = np.lexsort((positions[lines], distances[lines]))
        positions[lines] = np.take_along_axis(positions[lines], order, axis=1)
