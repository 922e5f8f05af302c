"""Positions within queries, and the losses of pairs of rows. Twin of cuda/ranking.cu."""

import numpy as np

from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cpu.runtime.intrinsics import advance
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.cpu.runtime.sorting import sort_indices
from gbdt_sk._backends.layout import MAX_PARTNERS, MIN_HESSIAN, PAIR_SCALE, Ranking
from gbdt_sk._backends.maths.elementary import exponential, log_positive
from gbdt_sk._backends.maths.hashing import integer_below, splitmix
from gbdt_sk._backends.maths.primitives import bits_of, greater, lesser
from gbdt_sk._backends.maths.ranking import ndcg_change, pair_terms

RANKING_TASK_ROWS = 256


@inline
def _mean_discount(ranking: Ranking, start: int, stop: int) -> float:
    return (ranking.discount_sums[stop] - ranking.discount_sums[start]) / (stop - start)


@inline
def _rank_query(ranking: Ranking, start: int, count: int) -> None:
    rows, scores, places = advance(ranking.row_at, start), ranking.scores, ranking.order
    keys, sizes = advance(ranking.odds, start), advance(ranking.sizes, start)
    for index in range(count):
        keys[index] = -scores[rows[index]]
        places[start + index] = index
    order = sort_indices(
        keys, advance(places, start), advance(places, ranking.n_rows + start), count
    )
    highest, first, above = scores[rows[order[0]]], 0, 0
    while first < count:
        score, last, through = scores[rows[order[first]]], first + 1, above + sizes[order[first]]
        while last < count and scores[rows[order[last]]] == score:
            through += sizes[order[last]]
            last += 1
        middle, tie_gap = (above + through) >> 1, 0.0
        if middle > above:
            tie_gap = _mean_discount(ranking, above, middle) - _mean_discount(
                ranking, middle, through
            )
        for rank in range(first, last):
            place = start + order[rank]
            ranking.discounts[place] = _mean_discount(ranking, above, through)
            ranking.tie_gaps[place] = greater(tie_gap, 0.0) * (2 / 3)
            ranking.odds[place] = exponential(score - highest)
        first, above = last, through


@Kernel
def find_discounts(ranking: Ranking, task: int) -> None:
    """Rank the queries that start among the task's places."""
    first = task * RANKING_TASK_ROWS
    last = lesser(first + RANKING_TASK_ROWS, ranking.n_rows) - 1
    for query in range(ranking.query_at[first], ranking.query_at[last] + 1):
        start = ranking.query_starts[query]
        if start >= first:
            _rank_query(ranking, start, ranking.query_starts[query + 1] - start)


@inline
def _sum_partners(
    ranking: Ranking, place: int, start: int, count: int, n_partners: int, shift: int
) -> tuple[float, int, int]:
    """Partner i is the one `shift / count` of the way through span i of `n_partners` even spans."""
    gains = ranking.gains
    all_odds = ranking.odds
    discounts = ranking.discounts
    sizes = ranking.sizes
    gain, odds, discount = gains[place], all_odds[place], discounts[place]
    tie_gap, weighs_by_ndcg = ranking.tie_gaps[place], ranking.weighs_by_ndcg
    loss, gradient, hessian = 0.0, 0, 0
    for index in range(n_partners):
        other = start + (index if n_partners == count else (index * count + shift) // MAX_PARTNERS)
        chance, slope, curvature = pair_terms(odds, all_odds[other], gain > gains[other])
        if weighs_by_ndcg:
            weight = ndcg_change(gain - gains[other], discount - discounts[other], tie_gap)
        else:
            weight = 1.0 if gain != gains[other] else 0.0
            loss -= weight * log_positive(chance) * sizes[other]
        gradient += int(weight * slope * PAIR_SCALE) * sizes[other]
        hessian += int(weight * curvature * PAIR_SCALE) * sizes[other]
    return loss, gradient, hessian


@Kernel
def sum_pairs(ranking: Ranking, task: int) -> None:
    """A pair's loss is shared between its two rows. It is left at zero for NDCG."""
    first, n_rows = task * RANKING_TASK_ROWS, ranking.n_rows
    for place in range(first, lesser(first + RANKING_TASK_ROWS, n_rows)):
        query, row = ranking.query_at[place], ranking.row_at[place]
        start, factor = ranking.query_starts[query], ranking.factors[query]
        count = ranking.query_starts[query + 1] - start
        if count <= MAX_PARTNERS:
            loss, gradient, hessian = _sum_partners(ranking, place, start, count, count, 0)
        else:  # the odds change each round, and so do the partners
            hashed = splitmix(np.uint64(bits_of(ranking.odds[place])), place)
            shift = integer_below(hashed, count)
            loss, gradient, hessian = _sum_partners(
                ranking, place, start, count, MAX_PARTNERS, shift
            )
            factor *= count / MAX_PARTNERS
        ranking.quantities[row] = 0.5 * factor * loss
        if ranking.n_quantities > 1:
            ranking.quantities[n_rows + row] = gradient / PAIR_SCALE * factor
            ranking.quantities[2 * n_rows + row] = greater(
                hessian / PAIR_SCALE * factor, MIN_HESSIAN
            )
