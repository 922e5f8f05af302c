"""The terms of the ranking losses, for a pair of a query's rows and for one row."""

from gbdt_sk._backends.layout import MAX_PARTNERS, MIN_HESSIAN, PAIR_SCALE, Ranking
from gbdt_sk._backends.maths.elementary import exponential
from gbdt_sk._backends.maths.primitives import greater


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


def mean_discount(ranking: Ranking, start: int, stop: int) -> float:
    """Return the mean of the DCG's discounts over positions `start:stop`."""
    return (ranking.discount_sums[stop] - ranking.discount_sums[start]) / (stop - start)


def set_discount(ranking: Ranking, place: int, above: int, through: int, score_gap: float) -> None:
    """Place a row that ties over positions `above:through`, `score_gap` from its query's best."""
    middle, tie_gap = (above + through) >> 1, 0.0
    if middle > above:
        tie_gap = mean_discount(ranking, above, middle) - mean_discount(ranking, middle, through)
    ranking.discounts[place] = mean_discount(ranking, above, through)
    ranking.tie_gaps[place] = greater(tie_gap, 0.0) * (2 / 3)
    ranking.odds[place] = exponential(score_gap)


def store_pair_sums(ranking: Ranking, place: int, loss: float, gradient: int, hessian: int) -> None:
    """Scale a row's sums over its partners into its loss, gradient and hessian."""
    query, row, n_rows = ranking.query_at[place], ranking.row_at[place], ranking.n_rows
    count = ranking.query_starts[query + 1] - ranking.query_starts[query]
    factor = ranking.factors[query] * (count / MAX_PARTNERS if count > MAX_PARTNERS else 1.0)
    ranking.quantities[row] = 0.5 * factor * loss  # the pair's other row has the other half
    if ranking.n_quantities > 1:
        ranking.quantities[n_rows + row] = gradient / PAIR_SCALE * factor
        ranking.quantities[2 * n_rows + row] = greater(hessian / PAIR_SCALE * factor, MIN_HESSIAN)
