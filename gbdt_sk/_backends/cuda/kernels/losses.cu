// Each loss's value and derivatives. Twin of cpu/losses.py.
// A loss calls `emit(plane, value)` once for each plane of the row.

template <class Emit> __device__ void squared_error(const Rows &rows, i64 row, Emit emit) {
  double residual = rows.scores[row] - rows.targets[row];
  emit(0, residual * residual);
  if (rows.n_planes == 1) return;
  emit(1, residual);
  emit(2, 1.0);
}

template <class Emit> __device__ void binary_log_loss(const Rows &rows, i64 row, Emit emit) {
  double sign = rows.labels[row] ? -1.0 : 1.0;
  double wrong_score = sign * rows.scores[row];
  double odds = exponential(-fabs(wrong_score));
  emit(0, log_positive(1.0 + odds) + greater(wrong_score, 0.0));
  if (rows.n_planes == 1) return;
  double likelier = 1.0 / (1.0 + odds);
  double rarer = odds * likelier;
  emit(1, sign * (wrong_score > 0.0 ? likelier : rarer));
  emit(2, greater(likelier * rarer, MIN_HESSIAN));
}

template <class Emit> __device__ void softmax_log_loss(const Rows &rows, i64 row, Emit emit) {
  const double *scores = rows.scores + row;
  int label = rows.labels[row];
  double highest = -infinity(), total = 0.0;
  for (int output = 0; output < rows.n_outputs; output++) {
    highest = greater(highest, scores[output * rows.n_rows]);
  }
  for (int output = 0; output < rows.n_outputs; output++) {
    total += exponential(scores[output * rows.n_rows] - highest);
  }
  emit(0, log_positive(total) + (highest - scores[label * rows.n_rows]));
  if (rows.n_planes == 1) return;
  for (int output = 0; output < rows.n_outputs; output++) {
    double probability = exponential(scores[output * rows.n_rows] - highest) / total;
    emit(1 + 2 * output, probability - (label == output ? 1.0 : 0.0));
    emit(2 + 2 * output, greater(probability * (1.0 - probability), MIN_HESSIAN));
  }
}

template <class Emit> __device__ void poisson(const Rows &rows, i64 row, Emit emit) {
  double count = rows.targets[row], mean = exponential(rows.scores[row]);
  double log_ratio = log_positive(greater(count, 1e-300)) - rows.scores[row];
  emit(0, 2.0 * (count * log_ratio + (mean - count)));
  if (rows.n_planes == 1) return;
  emit(1, mean - count);
  emit(2, mean);
}

template <class Emit> __device__ void gamma_loss(const Rows &rows, i64 row, Emit emit) {
  double log_ratio = log_positive(greater(rows.targets[row], 1e-300)) - rows.scores[row];
  double ratio = exponential(log_ratio);
  emit(0, 2.0 * ((ratio - 1.0) - log_ratio));
  if (rows.n_planes == 1) return;
  emit(1, 1.0 - ratio);
  emit(2, ratio);
}

template <class Emit> __device__ void tweedie(const Rows &rows, i64 row, Emit emit) {
  double low = 1.0 - rows.loss_parameter, high = 2.0 - rows.loss_parameter;
  double target = rows.targets[row], score = rows.scores[row];
  double pull = target * exponential(low * score), push = exponential(high * score);
  double exact = target * exponential(low * log_positive(greater(target, 1e-300)));
  emit(0, 2.0 * ((exact - pull) / low + (push - exact) / high));
  if (rows.n_planes == 1) return;
  emit(1, push - pull);
  emit(2, high * push - low * pull);
}

template <class Emit> __device__ void huber(const Rows &rows, i64 row, Emit emit) {
  double residual = rows.scores[row] - rows.targets[row], delta = rows.loss_parameter;
  double clipped = lesser(greater(residual, -delta), delta);
  emit(0, clipped * (residual - 0.5 * clipped));
  if (rows.n_planes == 1) return;
  emit(1, clipped);
  emit(2, delta / greater(fabs(residual), delta));
}

template <class Emit> __device__ void pinball(const Rows &rows, i64 row, Emit emit) {
  double factor = rows.loss == ABSOLUTE_ERROR ? 2.0 : 1.0;
  double above = factor * (1.0 - rows.loss_parameter), below = factor * -rows.loss_parameter;
  double residual = rows.scores[row] - rows.targets[row];
  double slope = residual > 0.0 ? above : residual < 0.0 ? below : 0.0;
  emit(0, slope * residual);
  if (rows.n_planes == 1) return;
  emit(1, slope);
  emit(2, 1.0);
}

template <class Emit> __device__ void prefilled(const Rows &rows, i64 row, Emit emit) {
  for (int plane = 0; plane < rows.n_planes; plane++) emit(plane, rows.planes[plane * rows.n_rows + row]);
}

template <class Emit> __device__ void evaluate_row(const Rows &rows, i64 row, Emit emit) {
  switch (rows.loss) {
    case SQUARED_ERROR: return squared_error(rows, row, emit);
    case BINARY_LOG_LOSS: return binary_log_loss(rows, row, emit);
    case SOFTMAX_LOG_LOSS: return softmax_log_loss(rows, row, emit);
    case POISSON: return poisson(rows, row, emit);
    case GAMMA: return gamma_loss(rows, row, emit);
    case TWEEDIE: return tweedie(rows, row, emit);
    case HUBER: return huber(rows, row, emit);
    case ABSOLUTE_ERROR:
    case QUANTILE: return pinball(rows, row, emit);
    case PREFILLED: return prefilled(rows, row, emit);
  }
}
