"""Positions within queries, and the losses of pairs of rows. Twin of cuda/ranking.cu."""

import numpy as np

from gbdt_sk._backends.cpu.binning import sort_indices
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline
from gbdt_sk._backends.layout import MAX_PARTNERS, PAIR_SCALE, Ranking
from gbdt_sk._backends.maths.elementary import log_positive
from gbdt_sk._backends.maths.hashing import integer_below, splitmix
from gbdt_sk._backends.maths.primitives import bits_of, lesser
from gbdt_sk._backends.maths.ranking import ndcg_change, pair_terms, set_discount, store_pair_sums

RANKING_TASK_ROWS = 256


@inline
def _rank_query(ranking: Ranking, start: int, count: int) -> None:
    """Sort a query's rows by score, and set their discounts."""
    rows, scores, places = advance(ranking.row_at, start), ranking.scores, ranking.order
    keys, sizes = advance(ranking.odds, start), advance(ranking.sizes, start)
    for index in range(count):
        keys[index] = -scores[rows[index]]
        places[start + index] = index
    spare = advance(places, ranking.n_rows + start)
    order = sort_indices(keys, advance(places, start), spare, count)
    highest, first, above = scores[rows[order[0]]], 0, 0
    while first < count:
        score, last, through = scores[rows[order[first]]], first + 1, above + sizes[order[first]]
        while last < count and scores[rows[order[last]]] == score:
            through += sizes[order[last]]
            last += 1
        for rank in range(first, last):
            set_discount(ranking, start + order[rank], above, through, score - highest)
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
    """Sum each row's terms over its partners. The loss is left at zero for NDCG."""
    first = task * RANKING_TASK_ROWS
    for place in range(first, lesser(first + RANKING_TASK_ROWS, ranking.n_rows)):
        start = ranking.query_starts[ranking.query_at[place]]
        count = ranking.query_starts[ranking.query_at[place] + 1] - start
        if count <= MAX_PARTNERS:
            sums = _sum_partners(ranking, place, start, count, count, 0)
        else:  # the odds change each round, and so do the partners
            shift = integer_below(splitmix(np.uint64(bits_of(ranking.odds[place])), place), count)
            sums = _sum_partners(ranking, place, start, count, MAX_PARTNERS, shift)
        store_pair_sums(ranking, place, sums[0], sums[1], sums[2])
