"""Rounds that never raise the objective, and knowing when they have converged."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import RoundReport
from gbdt_sk._linear.acceleration import Extrapolation, newton_step
from gbdt_sk._linear.objective import Coefficients, LinearScores
from gbdt_sk._linear.passes import ColumnPasses, Passes, PassRules
from gbdt_sk._losses.base import Loss

# A step must achieve this share of the fall that the quadratic model expects of it.
_MIN_ACHIEVED = 0.1
_MAX_SHORTENINGS = 40
_ROUNDS_BETWEEN_NEWTON_STEPS = 15
# A step that fails though it should gain this share is stuck, not lost in rounding.
_STUCK = 1e-4
# Objectives that differ by a smaller share differ by rounding.
_ROUNDING = 1e-13
# A loss this far below the first counts as zero.
_NEGLIGIBLE = 1e-14
# Once falls are this small, and shrinking this fast, old hessians serve as well as new.
_NEAR, _FAST = 0.01, 0.1


class Descent:
    """The coefficients of one target, or of all the classes, on their way to the optimum."""

    def __init__(
        self,
        parts: list[LinearScores],  # the training rows, and the validation rows if there are any
        loss: Loss,
        passes: Passes,
        rules: PassRules,
        constant: Coefficients,
        kept: Coefficients | None,
        tol: float,
    ) -> None:
        """Start from the `kept` coefficients, unless the best `constant` model is better."""
        (self.train, *self.validation), self.coefficients = parts, constant
        self._loss, self._passes, self._rules, self._tol = loss, passes, rules, tol
        self.mean_loss, *_ = [part.evaluate_first(constant) for part in parts]
        if math.isinf(self.mean_loss):
            raise ValueError("The loss overflows before the first round. Check y and offset.")
        self._objective = self._objective_of(constant, self.mean_loss)
        self._negligible = _NEGLIGIBLE * self._objective
        if kept is not None:
            self._try_all([kept])
        self._last_fall = math.inf
        self._n_rounds = 0
        self.has_converged = False
        self._extrapolation = Extrapolation()
        self._guess: Coefficients | None = None

    def advance(self, keys: list[int]) -> None:
        """Take one round: a pass for each block of outputs, and whatever speeds those up."""
        passes, rate, first_objective = self._passes, self._rules.learning_rate, self._objective
        if self._guess is not None:
            self._try_all([self._guess])
        start = self.coefficients
        expected = sum(self._step(block, keys) for block in passes.blocks(len(start)))
        if len(start) > 1:
            self._centre_classes()
        self._n_rounds += 1

        def find_fall() -> float:
            return max(first_objective - self._objective, expected) / (rate or 1.0)

        small_fall = self._tol * (self._objective + self._negligible)
        if isinstance(passes, ColumnPasses) and not rate:
            if self._rules.selector == "cyclic":
                self._guess = self._extrapolation.propose(start, self.coefficients)
            if find_fall() < small_fall or self._n_rounds % _ROUNDS_BETWEEN_NEWTON_STEPS == 0:
                self._take_newton_step(passes, small_fall)

        fall = find_fall()
        self.has_converged = self._tol > 0 and fall <= small_fall
        is_settled = not rate and fall < min(_NEAR * self._objective, _FAST * self._last_fall)
        if not (self._loss.is_quadratic or is_settled):
            passes.forget_curvature()
        self._last_fall = fall

    def _take_newton_step(self, passes: ColumnPasses, negligible: float) -> None:
        start = self.coefficients
        step = newton_step(self.train, passes, start, negligible)

        def trial(length: float) -> Coefficients:
            moved = start + length * step
            if self._rules.penalty.l1:  # the step assumed that no sign changes
                moved[:, 1:] *= np.sign(moved[:, 1:]) == np.sign(start[:, 1:])
            return moved

        if step.any() and self._try_all(trial(0.25**power) for power in range(6)):
            self._extrapolation, self._guess = Extrapolation(), None

    def _try_all(self, trials: Iterable[Coefficients]) -> bool:
        """Move to the first of these that is no worse, if any."""
        if any(self._try(trial, slice(None), self._objective) for trial in trials):
            return True
        self.train.evaluate(self.coefficients)
        return False

    def _step(self, block: slice, keys: list[int]) -> float:
        """Go as far toward a pass's result as lowers the objective. Return the fall expected."""
        start, objective, penalty = self.coefficients, self._objective, self._rules.penalty
        proposal, loss_fall = self._passes.propose(self.train, start, block, keys)
        expected = loss_fall / self.train.total_weight + (penalty(start) - penalty(proposal))
        rounding, length = _ROUNDING * objective, 1.0
        for _ in range(_MAX_SHORTENINGS if np.isfinite(proposal).all() else 0):
            trial = proposal if length == 1 else start + length * (proposal - start)
            needed = _MIN_ACHIEVED * length * min(expected, objective)
            if self._try(trial, block, objective - (needed if needed > rounding else -rounding)):
                return max(expected, 0.0)
            if needed <= rounding:
                break
            length *= 0.5 if length > 0.1 else 0.1
        self.train.evaluate(start, block)
        return expected if expected > _STUCK * objective + self._negligible else 0.0

    def _try(self, coefficients: Coefficients, changed: slice, to_reach: float) -> bool:
        """Move to these coefficients if their objective is at most `to_reach`."""
        mean_loss = self.train.evaluate(coefficients, changed)
        objective = self._objective_of(coefficients, mean_loss)
        if objective <= to_reach:
            self.coefficients, self.mean_loss, self._objective = coefficients, mean_loss, objective
        return objective <= to_reach

    def _centre_classes(self) -> None:
        """A shift of all classes' coefficients changes no probability, and L2 is least centred."""
        shift = self.coefficients.mean(axis=0)
        if self._rules.penalty.l1 or self._rules.learning_rate or self._rules.limits_steps:
            shift[1:] = 0
        self._try(self.coefficients - shift, slice(None), math.inf)

    def _objective_of(self, coefficients: Coefficients, mean_loss: float) -> float:
        return self._loss.share_of_metric * mean_loss + self._rules.penalty(coefficients)


class LinearTrainer:
    """Advances independent descents, one for each target, in step."""

    lookahead = 0

    def __init__(self, descents: list[Descent], rules: PassRules, xp: Any) -> None:
        self._descents, self._rules, self._xp = descents, rules, xp

    def start_round(
        self, keys: list[int], learning_rate: float | None
    ) -> Callable[[], RoundReport]:
        descents, self._rules.learning_rate = self._descents, learning_rate
        for descent in descents:
            if not descent.has_converged:
                descent.advance(keys[: len(descent.coefficients)])
        held = [part.evaluate(each.coefficients) for each in descents for part in each.validation]
        report = RoundReport(
            outputs=[row for descent in descents for row in descent.coefficients],
            losses=[[descent.mean_loss for descent in descents], *([held] if held else [])],
            has_converged=all(descent.has_converged for descent in descents),
        )
        return lambda: report

    def scores(self) -> list[Any]:
        train = [each.train.scores for each in self._descents]
        held = [part.scores for each in self._descents for part in each.validation]
        return [self._xp.concatenate(part) for part in (train, held) if part]
