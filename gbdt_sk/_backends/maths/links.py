"""From raw scores to what a prediction returns, and the softmax's loss."""

from gbdt_sk._backends.layout import EXPONENTIALS, LOGARITHMS, MIN_HESSIAN, PROBABILITIES
from gbdt_sk._backends.maths.elementary import exponential, log_clipped, log_positive
from gbdt_sk._backends.maths.primitives import greater


def link_score(score: float, response: int) -> float:
    """Return a response that needs no other score than this one."""
    if response == LOGARITHMS:
        return log_clipped(score)
    return exponential(score) if response == EXPONENTIALS else score


def link_class(shifted_score: float, odds: float, total_odds: float, response: int) -> float:
    """Return a class's probability, or the logarithm of that.

    `shifted_score` is its score less the row's highest, and `odds` is the exponential of that.
    """
    if response == PROBABILITIES:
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
    return gradient, greater(probability * (1.0 - probability), MIN_HESSIAN)
