"""A pass of coordinate descent on the loss's quadratic model: on its Gram matrix, or by columns.

Either way the intercepts follow every step, as if each term were centred. Steps are taken in
scaled units (see `Design`), and proposals are returned in the user's.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gbdt_sk._backends import quadratic
from gbdt_sk._backends.linear_layout import MIN_RELATIVE_VARIANCE, Moments
from gbdt_sk._backends.sampling import hash_counters
from gbdt_sk._linear.design import Design
from gbdt_sk._linear.objective import Coefficients, LinearScores, Penalty
from gbdt_sk._utils import FloatArray, Int32Array

# Beyond this, products of moments could overflow.
_MAX_MOMENT = 1e150
_MAX_GRAM_PASSES = 10
_MAX_PART_CELLS = 1 << 19


@dataclass
class PassRules:
    """The settings that a pass reads."""

    penalty: Penalty
    learning_rate: float | None  # this round's. None: whole steps, and whatever speeds them up
    selector: str
    top_k: int | None

    @property
    def limits_steps(self) -> bool:
        return bool(self.top_k) and self.selector in ("greedy", "thrifty")

    def count_steps(self, n_terms: int) -> int:
        return min(self.top_k or n_terms, n_terms - 1)

    def order(self, n_terms: int, key: int, gains: Any) -> Int32Array:
        """Return the terms to step on, for any selector but "greedy". `gains()` ranks them."""
        if self.selector == "thrifty":
            order = np.argsort(-gains()[1:], kind="stable")[: self.count_steps(n_terms)]
        elif self.selector == "shuffle":
            order = np.argsort(hash_counters(key, np.arange(n_terms - 1)))
        else:
            order = np.arange(n_terms - 1)
        return (order + 1).astype(np.int32)


def in_user_units(design: Design, start: Coefficients, scaled: Coefficients) -> Coefficients:
    """Turn scaled coefficients into the user's. `scaled[:, 0]` is the centred intercept's step."""
    result = scaled * design.scales
    result[:, 0] += start[:, 0] - ((scaled - start / design.scales) * design.centres).sum(axis=1)
    return result


class ColumnPasses:
    """For many terms: each step reads and updates the rows of one column."""

    def __init__(self, design: Design, rules: PassRules, total_weight: float) -> None:
        self._design, self._rules = design, rules
        self._sweep = design.store_columns()
        self._sweeps = design.sweeps()
        self.penalties = rules.penalty.by_term(design, total_weight)
        l1, l2 = map(design.sweep_backend.arrays.ascontiguousarray, self.penalties)
        self._sweep.update(l1=l1, l2=l2)

    def blocks(self, n_outputs: int) -> list[slice]:
        """Return the groups of outputs that step together."""
        return [slice(output, output + 1) for output in range(n_outputs)]

    def forget_curvature(self) -> None:
        """Every pass reads the hessians afresh."""

    def propose(
        self, train: LinearScores, start: Coefficients, block: slice, keys: list[int]
    ) -> tuple[Coefficients, float]:
        """Return new coefficients, and the fall in the summed loss that the model expects."""
        design, rules, sweep, output = self._design, self._rules, self._sweep, block.start
        backend, derivatives = (
            design.sweep_backend,
            train.rows.array("quantities")[1 + 2 * output :][:2],
        )
        if backend is not design.backend:
            derivatives = design.backend.fetch(derivatives)
        sweep.update(
            learning_rate=rules.learning_rate or 1.0,
            gradients=derivatives[0],
            hessians=derivatives[1],
            coefficients=backend.arrays.ascontiguousarray(start[output] / design.scales),
        )
        self._sweeps.sweep(sweep, np.zeros(1, np.int32))
        if rules.selector == "greedy":
            self._sweeps.sweep_greedily(sweep, rules.count_steps(sweep.n_terms))
        else:
            self._sweeps.sweep(sweep, rules.order(sweep.n_terms, keys[output], self._gains))
        scaled = backend.fetch(sweep.array("coefficients"))
        gradient, hessian, fall = backend.fetch(sweep.array("totals")).tolist()
        scaled[0] = -gradient / hessian
        proposal = start.copy()
        proposal[block] = in_user_units(design, start[block], scaled[None])
        return proposal, fall

    def column_sums(self, gradients: FloatArray, hessians: FloatArray) -> FloatArray:
        """Return each term's sums of x g, x h and x² h."""
        backend, sweep = self._design.sweep_backend, self._sweep
        upload = backend.arrays.ascontiguousarray
        sweep.update(gradients=upload(gradients), hessians=upload(hessians))
        self._sweeps.sweep(sweep, np.zeros(1, np.int32))
        self._sweeps.rank_columns(sweep)
        sums = backend.fetch(sweep.array("column_sums"))
        sums[0] = backend.fetch(sweep.array("totals"))[[0, 1, 1]]
        return sums

    def _gains(self) -> FloatArray:
        self._sweeps.rank_columns(self._sweep)
        return self._design.sweep_backend.fetch(self._sweep.array("gains"))


class GramPasses:
    """For few terms: the rows are read once, and all outputs step on one small matrix."""

    def __init__(self, design: Design, rules: PassRules, total_weight: float) -> None:
        self._design, self._rules, self._total_weight = design, rules, total_weight
        self._hessian: FloatArray | None = None
        self._is_free = np.empty(0, np.bool_)
        # For each intercept eliminated: its index, its pivot, and its row over the pivot.
        self._eliminated: list[tuple[int, float, FloatArray]] = []

    def blocks(self, n_outputs: int) -> list[slice]:
        return [slice(0, n_outputs)]

    def forget_curvature(self) -> None:
        """Have the next pass read the hessians again."""
        self._hessian = None

    def propose(
        self, train: LinearScores, start: Coefficients, block: slice, keys: list[int]
    ) -> tuple[Coefficients, float]:
        if self._hessian is None:
            self._hessian = self._eliminate_intercepts(self._read_hessian(train))
        gradient = self._sum_moments(train, []).ravel()
        newton_steps, fall = [], 0.0
        for index, pivot, row in self._eliminated:
            newton_steps.append(-gradient[index] / pivot)
            fall -= 0.5 * gradient[index] * newton_steps[-1]
            gradient = gradient - gradient[index] * row
        gradient = gradient * self._is_free

        before = start / self._design.scales
        before[:, 0] = 0
        model = self._descend(before, gradient, keys)
        after = model.array("coefficients")
        change = after - before.ravel()
        fall -= 0.5 * ((gradient + model.array("gradient")) * change).sum()
        for (index, _, row), step in zip(self._eliminated[::-1], newton_steps[::-1], strict=True):
            after[index] = change[index] = step - (row * change).sum()
        return in_user_units(self._design, start, after.reshape(start.shape)), float(fall)

    def _descend(
        self, start: Coefficients, gradient: FloatArray, keys: list[int]
    ) -> quadratic.Quadratic:
        """Return the quadratic model, minimised as far as the settings allow."""
        rules, n_outputs, size = self._rules, len(start), start.size
        l1, l2 = rules.penalty.by_term(self._design, self._total_weight)
        model = quadratic.Quadratic(
            size=size,
            learning_rate=rules.learning_rate or 1.0,
            hessian=self._hessian,
            gradient=gradient.copy(),
            coefficients=start.flatten(),
            l1=np.tile(l1, n_outputs),
            l2=np.tile(l2, n_outputs),
            gains=np.empty(size),
        )
        if rules.learning_rate is not None:
            self._pass(model, keys)
            return model
        model.update(factor=np.empty((size, size)), step=np.empty(size))
        if not (rules.penalty.l1 or rules.limits_steps):
            # A pass would only choose the coefficients, and stray along flat directions.
            model.update(order=np.empty(size, np.int32))
            quadratic.solve(model, True)
            return model
        # Passes here cost nothing beside reading the rows again, so go on while coefficients join.
        for _ in range(1 if rules.limits_steps else _MAX_GRAM_PASSES):
            self._pass(model, keys)
            model.update(order=np.empty(size, np.int32))
            quadratic.solve(model, False)
            quadratic.rank_variables(model)
            if not model.array("gains")[model.array("coefficients") == 0].any():
                break
        return model

    def _pass(self, model: quadratic.Quadratic, keys: list[int]) -> None:
        rules, n_terms = self._rules, self._design.terms.count

        def gains(first: int) -> FloatArray:
            quadratic.rank_variables(model)
            return np.asarray(model.array("gains")[first : first + n_terms])

        def step_on(order: Any) -> None:
            model.update(order=np.asarray(order, np.int32))
            quadratic.descend(model, len(order))

        for first, key in zip(range(0, model.size, n_terms), keys, strict=True):
            if rules.selector == "greedy":
                for _ in range(rules.count_steps(n_terms)):
                    step_on([first + 1 + gains(first)[1:].argmax()])
            else:
                step_on(first + rules.order(n_terms, key, partial(gains, first)))

    def _sum_moments(self, train: LinearScores, pairs: list[tuple[int, int]]) -> FloatArray:
        design, upload = self._design, self._design.backend.arrays.ascontiguousarray
        # As many parts as are cheap to add up. They depend on the data alone, as the bits must.
        part_cells = (len(pairs) or train.rows.n_outputs) * (design.terms.count + 16) ** 2
        n_parts = min(max(_MAX_PART_CELLS // part_cells, 16), 256)
        moments = Moments(
            n_parts=min(n_parts, design.table.n_rows // 512 + 1),
            matrix=design.matrix,
            rows=train.rows,
            n_pairs=len(pairs),
            pairs=upload(np.array(pairs or [(0, 0)], np.int32)),
            scales=upload(design.scales),
            centres=upload(design.centres),
        )
        return design.sum_moments(moments)

    def _read_hessian(self, train: LinearScores) -> FloatArray:
        n_outputs, n_terms = train.rows.n_outputs, self._design.terms.count
        pairs = list(itertools.combinations_with_replacement(range(n_outputs), 2))
        blocks = np.triu(self._sum_moments(train, pairs))
        if not np.abs(blocks).max() < _MAX_MOMENT:
            self._design.measure()
            blocks = np.triu(self._sum_moments(train, pairs))
        blocks += np.triu(blocks, 1).transpose(0, 2, 1)
        hessian = np.empty((n_outputs, n_terms, n_outputs, n_terms))
        first, second = np.transpose(pairs)
        hessian[first, :, second] = hessian[second, :, first] = blocks
        return hessian.reshape(n_outputs * n_terms, -1)

    def _eliminate_intercepts(self, hessian: FloatArray) -> FloatArray:
        """Return the hessian by the other terms, with the intercepts at their best throughout."""
        least = MIN_RELATIVE_VARIANCE * hessian.diagonal()
        intercepts = range(0, len(hessian), self._design.terms.count)
        self._eliminated = []
        # A softmax is blind to a shift of all its scores, so its last intercept may stay put.
        for index in intercepts[: max(len(intercepts) - 1, 1)]:
            if (pivot := hessian[index, index]) > least[index]:
                row = hessian[index] / pivot
                hessian -= np.outer(hessian[index], row)
                self._eliminated.append((index, pivot, row))
        self._is_free = hessian.diagonal() > least
        self._is_free[intercepts] = False
        return hessian * np.outer(self._is_free, self._is_free)


Passes: TypeAlias = ColumnPasses | GramPasses
