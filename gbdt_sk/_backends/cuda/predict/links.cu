// From raw scores to another response. Twin of cpu/predict/links.py.

__device__ void link_row(const double *scores, int n_outputs, int response, double *results) {
  if (response != PROBABILITIES && response != LOG_PROBABILITIES) {
    for (int output = 0; output < n_outputs; output++) results[output] = link_score(scores[output], response);
    return;
  }
  if (n_outputs == 1) {
    Pair both = link_two_classes(scores[0], response);
    results[0] = both.first;
    results[1] = both.second;
    return;
  }
  double highest = -infinity(), total = 0.0;
  for (int label = 0; label < n_outputs; label++) highest = greater(highest, scores[label]);
  for (int label = 0; label < n_outputs; label++) total += exponential(scores[label] - highest);
  for (int label = 0; label < n_outputs; label++) {
    double shifted = scores[label] - highest;
    results[label] = link_class(shifted, exponential(shifted), total, response);
  }
}

extern "C" __global__ void link_scores(Linking linking) {
  for (i64 row = grid_index(); row < linking.n_rows; row += grid_threads()) {
    link_row(linking.scores + row * linking.n_outputs, linking.n_outputs, linking.response,
             linking.results + row * linking.n_results);
  }
}
