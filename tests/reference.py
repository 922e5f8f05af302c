"""A slow, plain float64 booster with no bins, which shares no code with the engine."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.special import expit, softmax


@dataclass
class Reference:
    n_estimators: int = 5
    learning_rate: float = 0.1
    max_depth: int | None = None
    max_leaves: int | None = None
    grow_policy: str = "depthwise"
    min_child_weight: float = 1.0
    min_split_gain: float = 0.0
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    max_delta_step: float = np.inf
    categorical_features: tuple = ()

    def step(self, g, h):
        pull = np.sign(g) * np.maximum(abs(g) - self.reg_alpha, 0)
        return np.clip(-pull / (h + self.reg_lambda), -self.max_delta_step, self.max_delta_step)

    def score(self, g, h):
        step = self.step(g, h)
        return -2 * (g * step + (h + self.reg_lambda) * step**2 / 2 + self.reg_alpha * abs(step))

    def left_sides(self, x, is_categorical, g, h):
        """Yield each way to split one column, as a mask."""
        missing = np.isnan(x)
        masks = [x == value for value in np.unique(x[~missing])]
        if is_categorical:
            masks = [missing, *masks] if missing.any() else masks
            masks.sort(key=lambda mask: g[mask].sum() / (h[mask].sum() + self.reg_lambda))
        prefixes = list(np.logical_or.accumulate(masks)) if masks else []
        yield from prefixes
        if missing.any() and not is_categorical:
            yield from (left | missing for left in prefixes)

    def best_split(self, X, g, h):
        """Return (gain, left mask), or None."""
        masks = (
            self.left_sides(x, feature in self.categorical_features, g, h)
            for feature, x in enumerate(X.T)
        )
        left = np.array(list(chain.from_iterable(masks)))  # [split][row]
        is_heavy = np.minimum(left @ h, ~left @ h) >= self.min_child_weight
        left = left[is_heavy & ~left.all(axis=1)]
        unsplit = self.score(g.sum(), h.sum())
        gains = self.score(left @ g, left @ h) + self.score(~left @ g, ~left @ h) - unsplit
        if not (gains > self.min_split_gain + 1e-11 * unsplit).any():
            return None
        return gains.max(), left[gains.argmax()]

    def grow(self, X, g, h):
        """Return the tree's value for each row."""

        def leaf(rows, depth):
            split = None if depth == self.max_depth else self.best_split(X[rows], g[rows], h[rows])
            return rows, depth, split

        def priority(index):
            _, depth, (gain, _) = leaves[index]
            return (depth if self.grow_policy == "depthwise" else 0), -gain

        leaves = [leaf(np.arange(len(X)), 0)]
        while len(leaves) != self.max_leaves:
            splittable = [index for index, each in enumerate(leaves) if each[2]]
            if not splittable:
                break
            rows, depth, (_, left) = leaves.pop(min(splittable, key=priority))
            leaves += [leaf(rows[left], depth + 1), leaf(rows[~left], depth + 1)]
        values = np.empty(len(X))
        for rows, _, _ in leaves:
            values[rows] = self.learning_rate * self.step(g[rows].sum(), h[rows].sum())
        return values

    def training_scores(self, X, y, weights, n_classes=0):
        targets = np.eye(n_classes)[y] if n_classes > 2 else y[:, None].astype(float)
        mean = np.average(targets, axis=0, weights=weights)
        base = mean if not n_classes else np.log(mean / (1 - mean) if n_classes == 2 else mean)
        scores = np.tile(base, (len(X), 1))
        for _ in range(self.n_estimators):
            if n_classes:
                fitted = expit(scores) if n_classes == 2 else softmax(scores, axis=1)
            else:
                fitted = scores.copy()
            hessians = fitted * (1 - fitted) if n_classes else np.ones_like(fitted)
            for output, (g, h) in enumerate(zip((fitted - targets).T, hessians.T, strict=True)):
                scores[:, output] += self.grow(X, g * weights, h * weights)
        return scores.squeeze()
