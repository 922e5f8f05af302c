"""From raw scores to what a prediction returns, and the softmax's loss."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.maths.elementary import exponential, log_clipped, log_positive
from gbdt_sk._backends.maths.primitives import greater
from gbdt_sk._backends.structs import Float64, Pointer


def link_score(score: float, response: int) -> float:
    """Return a response that needs no other score than this one."""
    if response == layout.LOGARITHMS:
        return log_clipped(score)
    if response == layout.SIGMOIDS:
        return 1.0 / (1.0 + exponential(-score))
    return exponential(score) if response == layout.EXPONENTIALS else score


def link_class(shifted_score: float, odds: float, total_odds: float, response: int) -> float:
    """Return a class's probability, or the logarithm of that.

    `shifted_score` is its score less the row's highest, and `odds` is the exponential of that.
    """
    if response == layout.PROBABILITIES:
        return odds / total_odds
    return shifted_score - log_positive(total_odds)


def link_two_classes(score: float, response: int) -> tuple[float, float]:
    """Like `link_class`, for both classes. The score is the second's log-odds."""
    odds = exponential(-abs(score))
    likelier = link_class(0.0, 1.0, 1.0 + odds, response)
    rarer = link_class(-abs(score), odds, 1.0 + odds, response)
    return (rarer if score > 0.0 else likelier), (likelier if score > 0.0 else rarer)


def softmax_loss(true_score: float, highest_score: float, total_odds: float) -> float:
    """Return a row's log loss. Its odds are exponentials of the scores less the highest."""
    return log_positive(total_odds) + (highest_score - true_score)


def softmax_derivatives(odds: float, total_odds: float, is_true: bool) -> tuple[float, float]:
    """Return the gradient and the hessian of `softmax_loss`, by one class's score."""
    probability = odds / total_odds
    gradient = probability - (1.0 if is_true else 0.0)
    return gradient, greater(probability * (1.0 - probability), layout.MIN_HESSIAN)


def link_rows(
    scores: Pointer[Float64], n_rows: int, n_outputs: int, response: int, results: Pointer[Float64]
) -> None:
    """Turn [row][output] raw scores into [row][result] values of a response."""
    if response != layout.PROBABILITIES and response != layout.LOG_PROBABILITIES:
        for cell in range(n_rows * n_outputs):
            results[cell] = link_score(scores[cell], response)
        return
    if n_outputs == 1:
        for row in range(n_rows):
            results[2 * row], results[2 * row + 1] = link_two_classes(scores[row], response)
        return
    for row in range(n_rows):
        start, stop = row * n_outputs, (row + 1) * n_outputs
        highest, total = -np.inf, 0.0
        for cell in range(start, stop):
            highest = greater(highest, scores[cell])
        for cell in range(start, stop):
            results[cell] = exponential(scores[cell] - highest)
            total += results[cell]
        for cell in range(start, stop):
            results[cell] = link_class(scores[cell] - highest, results[cell], total, response)
