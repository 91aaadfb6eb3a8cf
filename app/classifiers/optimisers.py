"""Minimising a smooth convex function plus Σ l1ᵢ|θᵢ|."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.classifiers.arrays import Floats


@dataclass(frozen=True)
class Local:
    """A function near one point."""

    value: float
    gradient: Floats
    hessian: Floats | None = None

    def __add__(self, other: "Local") -> "Local":
        hessian = None
        if self.hessian is not None and other.hessian is not None:
            hessian = self.hessian + other.hessian
        return Local(self.value + other.value, self.gradient + other.gradient, hessian)


Objective = Callable[[Floats, bool], Local]
"""From a point, and whether the Hessian is wanted."""


@dataclass(frozen=True)
class Solution:
    theta: Floats
    local: Local
    iterations: int
    converged: bool
    flat: bool = False
    """The function stopped falling while the steps stayed long: no minimum, or a vague one."""


def newton(
    objective: Objective,
    start: Floats,
    *,
    tolerance: float,
    l1: Floats | None = None,
    max_iterations: int = 100,
    floor: float = -np.inf,
) -> Solution:
    """Newton steps with a backtracking line search. Converged means that the step itself is small.

    A value below `floor` ends the search.
    """
    weights = np.zeros_like(start) if l1 is None else l1
    theta, here, last = start, objective(start, True), np.inf
    for iteration in range(1, max_iterations + 1):
        step = _step(here, theta, weights)
        length = (np.abs(step) / np.maximum(1, np.abs(theta))).max()
        if length <= tolerance:
            return Solution(theta + step, here, iteration, converged=True)
        before = here.value + float(weights @ np.abs(theta))
        promised = weights @ (np.abs(theta) - np.abs(theta + step)) - here.gradient @ step
        if here.value < floor or (promised < 1e-13 and length > last / 2):
            return Solution(theta, here, iteration, converged=False, flat=True)
        for share in 0.5 ** np.arange(40):
            there = objective(theta + share * step, True)
            after = there.value + weights @ np.abs(theta + share * step)
            if after <= before - 1e-4 * share * promised + 1e-14 * max(1, abs(before)):
                break
        else:
            return Solution(theta, here, iteration, converged=False)
        theta, here, last = theta + share * step, there, length
    return Solution(theta, here, max_iterations, converged=False)


def _step(here: Local, theta: Floats, l1: Floats) -> Floats:
    assert here.hessian is not None
    damping = 1e-10 if l1.any() else 1e-15
    hessian = here.hessian + damping * max(1, here.hessian.max()) * np.eye(len(theta))
    if l1.any():
        return _lasso(hessian, here.gradient - hessian @ theta, l1, theta) - theta
    try:
        return np.asarray(-np.linalg.solve(hessian, here.gradient), np.float64)
    except np.linalg.LinAlgError:
        return np.asarray(-np.linalg.lstsq(hessian, here.gradient)[0], np.float64)


def _lasso(hessian: Floats, linear: Floats, l1: Floats, start: Floats) -> Floats:
    """The exact minimum of zᵀHz/2 + linearᵀz + Σ l1ᵢ|zᵢ|, by an active-set method.

    With the signs fixed the problem is linear. Move towards its solution; a coordinate that
    reaches 0 on the way leaves the set, and once there, the one with the steepest slope joins.
    """
    z, signs, active = start.copy(), np.sign(start), (start != 0) | (l1 == 0)
    for _ in range(20 * len(z)):
        target = np.zeros_like(z)
        right = -(linear + l1 * signs)[active]
        target[active] = np.linalg.solve(hessian[np.ix_(active, active)], right)
        crossing = np.flatnonzero((l1 > 0) & (target * signs < 0))
        if len(crossing):
            shares = z[crossing] / (z[crossing] - target[crossing])
            z += shares.min() * (target - z)
            first = crossing[shares.argmin()]
            z[first], signs[first], active[first] = 0, 0, False
            continue
        z, slopes = target, hessian @ target + linear
        excess = np.where(active, 0, np.abs(slopes) - l1)
        if excess.max() <= 1e-9 * l1.max():
            break
        steepest = excess.argmax()
        signs[steepest], active[steepest] = -np.sign(slopes[steepest]), True
    return z


def limited_memory(
    objective: Objective,
    start: Floats,
    curvatures: Floats,
    *,
    tolerance: float,
    l1: Floats | None = None,
    max_iterations: int = 2_000,
) -> Solution:
    """L-BFGS, until no slope exceeds `tolerance`.

    It works in units that even out the `curvatures`, a rough diagonal of the Hessian.
    A coordinate under an L1 weight is the difference of two that are bounded below by 0.
    """
    from scipy.optimize import Bounds, minimize

    units = np.sqrt(curvatures[0] / curvatures)
    start, weights = start / units, np.zeros_like(start) if l1 is None else l1 * units
    split = weights > 0
    slopes = np.concatenate([weights, weights[split]])

    def joined(parts: Floats) -> Floats:
        theta = parts[: len(start)].copy()
        theta[split] -= parts[len(start) :]
        return np.asarray(theta * units)

    def function(parts: Floats) -> tuple[float, Floats]:
        local = objective(joined(parts), False)
        gradient = np.concatenate([local.gradient * units, -(local.gradient * units)[split]])
        return local.value + float(slopes @ parts), gradient + slopes

    parts = np.concatenate([np.where(split, start.clip(0), start), (-start[split]).clip(0)])
    lowest = np.where(slopes > 0, 0, -np.inf)
    found = minimize(
        function,
        parts,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lowest, np.inf) if split.any() else None,
        options={"gtol": tolerance, "ftol": 1e-15, "maxiter": max_iterations},
    )
    # Rounding of the value can stop the line search a little short of so fine a tolerance.
    steepest = np.abs(np.maximum(found.x - found.jac, lowest) - found.x).max()
    theta = joined(found.x)
    return Solution(theta, objective(theta, False), found.nit, bool(steepest <= 100 * tolerance))
