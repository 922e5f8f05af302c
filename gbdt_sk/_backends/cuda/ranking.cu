// Positions within queries, and the losses of pairs of rows. Twin of cpu/ranking.py.

// Each row counts those above it, which beats a sort for queries of any usual length.
extern "C" __global__ void find_discounts(Ranking ranking) {
  for (i64 place = grid_index(); place < ranking.n_rows; place += grid_threads()) {
    const i64 *bounds = ranking.query_starts + ranking.query_at[place];
    double score = ranking.scores[ranking.row_at[place]], highest = score;
    i64 above = 0, through = 0;
    for (i64 other = bounds[0], stop = bounds[1]; other < stop; other++) {
      double other_score = ranking.scores[ranking.row_at[other]];
      i64 size = ranking.sizes[other];
      highest = greater(highest, other_score);
      above += other_score > score ? size : 0;
      through += other_score >= score ? size : 0;
    }
    set_discount(ranking, place, above, through, score - highest);
  }
}

extern "C" __global__ void sum_pairs(Ranking ranking) {
  for (i64 place = grid_index(); place < ranking.n_rows; place += grid_threads()) {
    i64 query = ranking.query_at[place];
    i64 start = ranking.query_starts[query], count = ranking.query_starts[query + 1] - start;
    double gain = ranking.gains[place], odds = ranking.odds[place];
    double discount = ranking.discounts[place], tie_gap = ranking.tie_gaps[place];
    double loss = 0.0;
    bool samples = count > MAX_PARTNERS;
    i64 shift = samples ? integer_below(splitmix(bits_of(odds), place), count) : 0;
    i64 gradient = 0, hessian = 0;
    for (i64 index = 0; index < lesser<i64>(count, MAX_PARTNERS); index++) {
      i64 other = start + (samples ? (index * count + shift) / MAX_PARTNERS : index);
      double other_gain = ranking.gains[other], other_odds = ranking.odds[other];
      if (gain == other_gain) continue;
      auto [chance, slope, curvature] = pair_terms(odds, other_odds, gain > other_gain);
      double weight = 1.0;
      i64 size = ranking.sizes[other];
      if (ranking.weighs_by_ndcg) {
        weight = ndcg_change(gain - other_gain, discount - ranking.discounts[other], tie_gap);
      } else {
        loss -= log_positive(chance) * size;
      }
      gradient += (i64)(weight * slope * PAIR_SCALE) * size;
      hessian += (i64)(weight * curvature * PAIR_SCALE) * size;
    }
    store_pair_sums(ranking, place, loss, gradient, hessian);
  }
}
