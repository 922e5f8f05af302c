// From raw scores to another response. Twin of cpu/links.py.

__device__ void link_row(const double *scores, int n_outputs, int response, double *results) {
  if (response != PROBABILITIES && response != LOG_PROBABILITIES) {
    for (int output = 0; output < n_outputs; output++) {
      double score = scores[output];
      if (response == LOGARITHMS) score = log_positive(greater(score, 1e-300));
      results[output] = response == EXPONENTIALS ? exponential(score) : score;
    }
    return;
  }
  // With two classes, the score is the second's, against zero for the first.
  auto score_of = [&](int label) { return n_outputs > 1 ? scores[label] : label ? scores[0] : 0.0; };
  int n_classes = greater(n_outputs, 2);
  double highest = -infinity(), total = 0.0;
  for (int label = 0; label < n_classes; label++) highest = greater(highest, score_of(label));
  for (int label = 0; label < n_classes; label++) total += exponential(score_of(label) - highest);
  for (int label = 0; label < n_classes; label++) {
    double shifted = score_of(label) - highest;
    results[label] = response == PROBABILITIES ? exponential(shifted) / total : shifted - log_positive(total);
  }
}

extern "C" __global__ void link_scores(Linking linking) {
  for (i64 row = grid_index(); row < linking.n_rows; row += grid_threads()) {
    link_row(linking.scores + row * linking.n_outputs, linking.n_outputs, linking.response,
             linking.results + row * linking.n_results);
  }
}
