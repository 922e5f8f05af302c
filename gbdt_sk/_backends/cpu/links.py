"""From raw scores to another response. Twin of kernels/links.cu."""

import numpy as np

from gbdt_sk._backends.cpu.arithmetic import exponential, log_positive
from gbdt_sk._backends.cpu.inlining import inline
from gbdt_sk._backends.cpu.intrinsics import advance, greater, lesser
from gbdt_sk._backends.cpu.jit import Kernel
from gbdt_sk._backends.layout import (
    EXPONENTIALS,
    LOG_PROBABILITIES,
    LOGARITHMS,
    PROBABILITIES,
    Linking,
)
from gbdt_sk._backends.structs import Float64, Pointer

LINK_TASK_ROWS = 4096


@inline
def link_rows(
    scores: Pointer[Float64], n_rows: int, n_outputs: int, response: int, results: Pointer[Float64]
) -> None:
    if response != PROBABILITIES and response != LOG_PROBABILITIES:
        for cell in range(n_rows * n_outputs):
            score = scores[cell]
            if response == LOGARITHMS:
                score = log_positive(greater(score, 1e-300))
            results[cell] = exponential(score) if response == EXPONENTIALS else score
        return
    if n_outputs == 1:  # the second class's score, against zero for the first
        for row in range(n_rows):
            score = scores[row]
            odds = exponential(-abs(score))
            likelier, rarer = 1.0 / (1.0 + odds), odds / (1.0 + odds)
            if response != PROBABILITIES:
                likelier = 0.0 - log_positive(1.0 + odds)
                rarer = -abs(score) + likelier
            results[2 * row] = rarer if score > 0.0 else likelier
            results[2 * row + 1] = likelier if score > 0.0 else rarer
        return
    for row in range(n_rows):
        raw, linked = advance(scores, row * n_outputs), advance(results, row * n_outputs)
        highest, total = -np.inf, 0.0
        for label in range(n_outputs):
            highest = greater(highest, raw[label])
        for label in range(n_outputs):
            linked[label] = exponential(raw[label] - highest)
            total += linked[label]
        log_total = 0.0 if response == PROBABILITIES else log_positive(total)
        for label in range(n_outputs):
            is_share = response == PROBABILITIES
            linked[label] = (
                linked[label] / total if is_share else (raw[label] - highest) - log_total
            )


@Kernel
def link_scores(linking: Linking, task: int) -> None:
    start, n_outputs = task * LINK_TASK_ROWS, linking.n_outputs
    link_rows(
        advance(linking.scores, start * n_outputs),
        lesser(LINK_TASK_ROWS, linking.n_rows - start),
        n_outputs,
        linking.response,
        advance(linking.results, start * linking.n_results),
    )
