"""The terms of the ranking losses, for one pair of a query's rows."""


def pair_terms(odds: float, other_odds: float, is_better: bool) -> tuple[float, float, float]:
    """Return the chance of the right order, and the derivatives of its log loss by a row's score.

    The odds are exponentials of the scores. `is_better` says that this row should come first.
    """
    own = odds / (odds + other_odds)
    others = other_odds / (odds + other_odds)
    return (own if is_better else others), (-others if is_better else own), own * others


def ndcg_change(gain_gap: float, discount_gap: float, tie_gap: float) -> float:
    """Return what swapping two rows does to the DCG. Tied rows are `tie_gap` apart, on average."""
    return abs(gain_gap) * (abs(discount_gap) if abs(discount_gap) > 0.0 else tie_gap)
