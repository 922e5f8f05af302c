"""From raw scores to another response. Twin of cuda/predict/links.cu."""

import numpy as np

from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cpu.runtime.intrinsics import advance
from gbdt_sk._backends.cpu.runtime.jit import Kernel
from gbdt_sk._backends.layout import LOG_PROBABILITIES, PROBABILITIES, Linking
from gbdt_sk._backends.maths.elementary import exponential
from gbdt_sk._backends.maths.links import link_class, link_score, link_two_classes
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.structs import Float64, Pointer

LINK_TASK_ROWS = 4096


@inline
def link_rows(
    scores: Pointer[Float64], n_rows: int, n_outputs: int, response: int, results: Pointer[Float64]
) -> None:
    if response != PROBABILITIES and response != LOG_PROBABILITIES:
        for cell in range(n_rows * n_outputs):
            results[cell] = link_score(scores[cell], response)
        return
    if n_outputs == 1:
        for row in range(n_rows):
            results[2 * row], results[2 * row + 1] = link_two_classes(scores[row], response)
        return
    for row in range(n_rows):
        raw, linked = advance(scores, row * n_outputs), advance(results, row * n_outputs)
        highest, total = -np.inf, 0.0
        for label in range(n_outputs):
            highest = greater(highest, raw[label])
        for label in range(n_outputs):
            linked[label] = exponential(raw[label] - highest)
            total += linked[label]
        for label in range(n_outputs):
            linked[label] = link_class(raw[label] - highest, linked[label], total, response)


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
