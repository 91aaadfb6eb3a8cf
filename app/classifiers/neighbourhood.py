"""Each query's nearest rows, and their vote."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.classifiers.arrays import Flags, Floats, Ints

TIE = 1 + 1e-9
"""Distances within this factor of one another are equal."""

Weights = Literal["uniform", "distance"]


@dataclass(frozen=True)
class Neighbourhood:
    """The nearest rows of each query, by distance and then by position.

    Further rows that tie with the last one can be millions, so they are counted, not listed.
    """

    positions: Ints
    distances: Floats
    ties: Ints
    """Queries by classes."""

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
    def reach(self) -> Floats:
        """The distance past which a row no longer matters."""
        return self.distances[:, -1] * TIE

    def absorb(self, queries: Ints, positions: Ints, distances: Floats, labels: Ints) -> None:
        """Take in candidates, sorted by query and position, that all follow the rows seen."""
        nearer = distances < self.distances[queries, -1]
        tied = ~nearer & (distances <= self.reach[queries])
        self._count(queries[tied], labels[positions[tied]])
        if nearer.any():
            self._insert(queries[nearer], positions[nearer], distances[nearer], labels)

    def _insert(self, queries: Ints, positions: Ints, distances: Floats, labels: Ints) -> None:
        k = self.positions.shape[1]
        touched, firsts, sizes = np.unique(queries, return_index=True, return_counts=True)
        lines = np.repeat(np.arange(len(touched)), sizes)
        slots = k + np.arange(len(queries)) - firsts[lines]
        all_distances = np.full((len(touched), k + sizes.max()), np.inf)
        all_positions = np.zeros(all_distances.shape, np.int64)
        all_distances[:, :k], all_positions[:, :k] = (
            self.distances[touched],
            self.positions[touched],
        )
        all_distances[lines, slots], all_positions[lines, slots] = distances, positions
        order = np.argsort(all_distances, axis=1, kind="stable")
        all_distances = np.take_along_axis(all_distances, order, axis=1)
        all_positions = np.take_along_axis(all_positions, order, axis=1)

        reach = all_distances[:, k - 1] * TIE
        self.ties[touched[self.distances[touched, -1] > reach]] = 0
        lines, slots = np.nonzero(all_distances[:, k:] <= reach[:, None])
        self._count(touched[lines], labels[all_positions[lines, k + slots]])
        self.distances[touched], self.positions[touched] = (
            all_distances[:, :k],
            all_positions[:, :k],
        )

    def _count(self, queries: Ints, classes: Ints) -> None:
        if len(queries):
            cells = np.bincount(queries * self.ties.shape[1] + classes, minlength=self.ties.size)
            self.ties[...] += cells.reshape(self.ties.shape)

    def without(self, own: Ints, labels: Ints) -> "Neighbourhood":
        """For queries that are the training rows at `own`: one row fewer, and not themselves."""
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
        """The vote shares and the winner among the k nearest rows and all that tie with them."""
        voting = self.distances <= self.distances[:, k - 1, None] * TIE
        width = int(voting.sum(axis=1).max(initial=k))
        distances, ties = self.distances[:, :width], self.ties * voting[:, -1:]
        cells = labels[self.positions[:, :width]] + np.arange(len(ties))[:, None] * len(counts)

        def summed(values: Floats) -> Floats:
            listed = np.bincount(cells.ravel(), (values * voting[:, :width]).ravel(), ties.size)
            return listed.reshape(ties.shape) + ties * values[:, -1:]

        strength = np.ones_like(distances)
        if weights == "distance":
            np.divide(distances[:, :1], distances, out=strength, where=distances > 0)
        votes = summed(strength)
        leading = votes * TIE >= votes.max(axis=1, keepdims=True)
        if leading.sum() > len(leading):
            total = np.where(leading, summed(distances), np.inf)
            leading = total <= total.min(axis=1, keepdims=True) * TIE
        return votes / votes.sum(axis=1, keepdims=True), (leading * counts).argmax(axis=1)
