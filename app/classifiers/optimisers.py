"""Newton and L-BFGS solvers for a smooth convex function plus Σ l1ᵢ|θᵢ|.

The coordinates that are `bounded` stay at 0 or above.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.compute.arrays import Flags, Floats


@dataclass(frozen=True)
class LossEvaluation:
    """The value, gradient and optionally the Hessian of a function at one point."""

    value: float
    gradient: Floats
    hessian: Floats | None = None

    def __add__(self, other: "LossEvaluation") -> "LossEvaluation":
        hessian = None
        if self.hessian is not None and other.hessian is not None:
            hessian = self.hessian + other.hessian
        return LossEvaluation(self.value + other.value, self.gradient + other.gradient, hessian)


Objective = Callable[[Floats, bool], LossEvaluation]
"""Evaluates a function at a point. The flag says whether to compute the Hessian."""


@dataclass(frozen=True)
class Solution:
    theta: Floats
    evaluation: LossEvaluation
    iterations: int
    converged: bool
    flat: bool = False
    """True if the value stopped decreasing while steps stayed large: the minimum is at infinity
    or poorly determined."""


def newton(
    objective: Objective,
    start: Floats,
    *,
    tolerance: float,
    l1: Floats | None = None,
    bounded: Flags | None = None,
    max_iterations: int = 100,
    floor: float = -np.inf,
) -> Solution:
    """Minimise by (proximal) Newton steps with a backtracking line search.

    The solver converges when the relative step is at most `tolerance`. It stops early, without
    converging, if the value drops below `floor`.
    """
    weights = np.zeros_like(start) if l1 is None else l1
    theta, current, last_length = start, objective(start, True), np.inf
    for iteration in range(1, max_iterations + 1):
        step = compute_newton_step(current, theta, weights, bounded)
        length = (np.abs(step) / np.maximum(1, np.abs(theta))).max()
        if length <= tolerance:
            return Solution(theta + step, current, iteration, converged=True)
        before = current.value + float(weights @ np.abs(theta))
        expected_decrease = (
            weights @ (np.abs(theta) - np.abs(theta + step)) - current.gradient @ step
        )
        if current.value < floor or (expected_decrease < 1e-13 and length > last_length / 2):
            return Solution(theta, current, iteration, converged=False, flat=True)
        for step_size in 0.5 ** np.arange(40):
            trial = objective(theta + step_size * step, True)
            after = trial.value + weights @ np.abs(theta + step_size * step)
            if after <= before - 1e-4 * step_size * expected_decrease + 1e-14 * max(1, abs(before)):
                break
        else:
            return Solution(theta, current, iteration, converged=False)
        theta, current, last_length = theta + step_size * step, trial, length
    return Solution(theta, current, max_iterations, converged=False)


def compute_newton_step(
    current: LossEvaluation, theta: Floats, l1: Floats, bounded: Flags | None = None
) -> Floats:
    assert current.hessian is not None
    damping = 1e-10 if l1.any() else 1e-15
    hessian = current.hessian.copy()
    hessian.flat[:: len(theta) + 1] += damping * max(1, hessian.max())
    if l1.any() or bounded is not None:
        linear, bounded = current.gradient - hessian @ theta, l1 < 0 if bounded is None else bounded
        return _solve_quadratic(hessian, linear, l1, bounded, theta) - theta
    try:
        return np.asarray(-np.linalg.solve(hessian, current.gradient), np.float64)
    except np.linalg.LinAlgError:
        return np.asarray(-np.linalg.lstsq(hessian, current.gradient)[0], np.float64)


def _solve_quadratic(
    hessian: Floats, linear: Floats, l1: Floats, bounded: Flags, start: Floats
) -> Floats:
    """Minimise zᵀHz/2 + linearᵀz + Σ l1ᵢ|zᵢ| exactly, by an active-set method.

    With the signs fixed, the minimum solves a linear system. Each iteration moves towards that
    solution and drops the first coordinate that reaches 0. If none does, the inactive coordinate
    with the largest gradient is added.
    """
    stops_at_zero, tolerance = (l1 > 0) | bounded, 1e-9 * (l1.max() or 1e-3)
    z, signs, active = start.copy(), np.sign(start), (start != 0) | ~stops_at_zero
    for _ in range(20 * len(z)):
        target = np.zeros_like(z)
        right = -(linear + l1 * signs)[active]
        target[active] = np.linalg.solve(hessian[np.ix_(active, active)], right)
        crossing = np.flatnonzero(stops_at_zero & (target * signs < 0))
        if len(crossing):
            step_sizes = z[crossing] / (z[crossing] - target[crossing])
            z += step_sizes.min() * (target - z)
            first = crossing[step_sizes.argmin()]
            z[first], signs[first], active[first] = 0, 0, False
            continue
        z, gradient = target, hessian @ target + linear
        violations = np.where(active, 0, np.where(bounded, -gradient, np.abs(gradient)) - l1)
        if violations.max() <= tolerance:
            break
        steepest = violations.argmax()
        signs[steepest], active[steepest] = -np.sign(gradient[steepest]), True
    return z


def lbfgs(
    objective: Objective,
    start: Floats,
    curvatures: Floats,
    *,
    tolerance: float,
    l1: Floats | None = None,
    bounded: Flags | None = None,
    max_iterations: int = 2_000,
) -> Solution:
    """Minimise by L-BFGS-B, until no component of the gradient exceeds `tolerance`.

    The variables are preconditioned by `curvatures`, an approximate diagonal of the Hessian. Each
    L1-penalised coordinate is written as the difference of two non-negative ones.
    """
    from scipy.optimize import Bounds, minimize

    scales = np.sqrt(curvatures[0] / curvatures)
    start, weights = start / scales, np.zeros_like(start) if l1 is None else l1 * scales
    split = weights > 0
    penalties = np.concatenate([weights, weights[split]])

    def to_theta(parts: Floats) -> Floats:
        theta = parts[: len(start)].copy()
        theta[split] -= parts[len(start) :]
        return np.asarray(theta * scales)

    def function(parts: Floats) -> tuple[float, Floats]:
        evaluation = objective(to_theta(parts), False)
        gradient = np.concatenate(
            [evaluation.gradient * scales, -(evaluation.gradient * scales)[split]]
        )
        return evaluation.value + float(penalties @ parts), gradient + penalties

    parts = np.concatenate([np.where(split, start.clip(0), start), (-start[split]).clip(0)])
    lower_bounds = np.where(penalties > 0, 0, -np.inf)
    if bounded is not None:
        lower_bounds[np.flatnonzero(bounded)] = 0
    result = minimize(
        function,
        parts,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lower_bounds, np.inf) if lower_bounds.max() == 0 else None,
        options={"gtol": tolerance, "ftol": 1e-15, "maxiter": max_iterations},
    )
    # Rounding can stop the line search just short of the tolerance, so allow some slack.
    max_gradient = np.abs(np.maximum(result.x - result.jac, lower_bounds) - result.x).max()
    theta = to_theta(result.x)
    return Solution(
        theta, objective(theta, False), result.nit, bool(max_gradient <= 100 * tolerance)
    )
