"""Ridge logistic regression of two classes, within bounds on the weights."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from app.classifiers.constraints import Constraints
from app.classifiers.logistic.loss import LogisticLoss
from app.classifiers.optimisers import LossEvaluation, Solution, lbfgs, newton
from app.compute.arrays import Floats

MAX_NEWTON_SIZE = 500


def solve_path_within(
    constraints: Constraints, loss: LogisticLoss, strengths: Iterable[float], *, rough: bool
) -> Iterator[Solution]:
    """Yield the minimum at each strength. The solvers work on the steps, and not the weights."""
    from scipy import sparse

    basis = sparse.block_diag([[[1.0]], constraints.basis], format="csr")
    steps, bounded = loss.start(), np.append(False, constraints.bounded)
    for strength in strengths:
        objective = partial(_evaluate, penalised := replace(loss, l2=strength), basis)
        if loss.size <= MAX_NEWTON_SIZE:
            found = newton(objective, steps, tolerance=0.03 if rough else 1e-4, bounded=bounded)
        else:
            curvatures = basis.power(2).T @ penalised.curvatures()
            tolerance = 1e-4 if rough else 1e-7
            found = lbfgs(objective, steps, curvatures, tolerance=tolerance, bounded=bounded)
        steps = np.where(bounded, found.theta.clip(0), found.theta)
        yield replace(found, theta=basis @ steps, converged=found.converged or found.flat)


def _evaluate(loss: LogisticLoss, basis: Any, steps: Floats, with_hessian: bool) -> LossEvaluation:
    found = loss(basis @ steps, with_hessian)
    hessian = None if found.hessian is None else basis.T @ found.hessian @ basis
    return LossEvaluation(found.value, basis.T @ found.gradient, hessian)
