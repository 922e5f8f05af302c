"""Scores of free text: what a ridge model of its words predicts, and one of its characters.

A training row gets the score of the models that did not see it, as with target statistics.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gbdt_sk._backends import Backend
from gbdt_sk._backends.sampling import TEXT_STREAM, hash_rows
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.table import Texts
from gbdt_sk._features.category_sums import CategorySums, Folds, sums_by_output
from gbdt_sk._features.derived import Block
from gbdt_sk._features.ridge import coarsen, solve_ridge
from gbdt_sk._features.terms import batches, find_terms
from gbdt_sk._losses import best_constants
from gbdt_sk._losses.base import Loss
from gbdt_sk._utils import FloatArray, Int64Array, cached_property

KINDS = ("words", "characters")  # by the lowest bit of a term's key
# These bound the memory: the terms of the rows that are learnt from, and the model's size.
MAX_LEARNT_TERMS, MAX_TERMS, _MAX_COEFFICIENTS = 1 << 23, 1 << 17, 1 << 20
_PENALTY = 1.0
_RARITY_UNIT = 16


@dataclass(frozen=True)
class TextScores:
    """The `Derivation` of a score for each of `KINDS` and each output.

    A score is the sum of the coefficients of a text's terms, over the root of that of their
    rarities. That is a linear model of TF-IDF, in which a term counts once.
    """

    columns: tuple[int]
    keys: Int64Array  # sorted; see terms.py
    rarities: Int64Array  # the square of the term's inverse document frequency
    coefficients: FloatArray  # [term][output]

    @property
    def width(self) -> int:
        return len(KINDS) * self.coefficients.shape[1]

    @cached_property
    def _keys_and_end(self) -> Int64Array:
        """The keys, and then one that no term has."""
        return np.append(self.keys, -1)

    def compute(self, block: Block) -> Any:
        return self.score(block.texts(*self.columns), self.coefficients).T

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> list[str]:
        suffixes = [f" on {each}" for each in outputs] if len(outputs) > 1 else [""]
        return [f"{kind}({columns[self.columns[0]]}){on}" for kind in KINDS for on in suffixes]

    def score(self, texts: Texts, coefficients: FloatArray) -> FloatArray:
        """Return [row][kind and output]. A missing text has missing scores."""
        used, text_of_row = np.unique(texts.codes, return_inverse=True)
        strings = [texts.values[code] or "" for code in used.tolist()]
        scores = np.empty((len(used), len(KINDS), coefficients.shape[1]))
        for batch in batches(strings):
            for kind, ones in enumerate(self.find(*find_terms(strings[batch]), len(scores[batch]))):
                scores[batch, kind] = (ones @ coefficients) * self.row_scales(ones)[:, None]
        scores[[texts.values[code] is None for code in used.tolist()]] = np.nan
        return scores.reshape(len(used), len(KINDS) * coefficients.shape[1])[text_of_row]

    def find(self, keys: Int64Array, rows: Int64Array, n_rows: int) -> Iterator[csr_array]:
        """Yield, for each kind, a [row][term] matrix with a one for each of these that is known."""
        terms = np.searchsorted(self.keys, keys).astype(np.int32)
        is_known = self._keys_and_end[terms] == keys
        for kind in range(len(KINDS)):
            found = np.flatnonzero(is_known & (keys & 1 == kind))
            places = rows[found].astype(np.int32), terms[found]
            yield csr_array((np.ones(len(found)), places), (n_rows, len(self.keys)))

    def row_scales(self, ones: csr_array) -> FloatArray:
        return np.asarray(1 / np.sqrt(np.maximum(ones @ self.rarities, 1.0)))


def fit_text_scores(
    backend: Backend, data: EncodedData, column: int, losses: list[Loss], folds: Folds, seed: int
) -> tuple[TextScores, FloatArray]:
    """Return the scores, and their [row][input] values for these rows, out of fold."""
    texts = data.table.read_texts(slice(None), column)
    base_scores = best_constants(backend, data, losses)
    n_outputs = len(base_scores)
    # Where there are both, the targets' ranks come last. Outliers do not decide those.
    outputs = [*sums_by_output(backend, data, losses, base_scores, folds, seed)][-n_outputs:]
    rows, keys, places = _sample_terms(data, texts, seed)
    groups = rows.view(np.uint64) if data.groups is None else data.groups[rows]
    max_terms = min(MAX_TERMS, _MAX_COEFFICIENTS // n_outputs)
    scores = TextScores((column,), *_choose_terms(keys, places, groups, max_terms), np.empty(0))
    by_view = np.zeros((folds.size + 1, len(scores.keys), n_outputs))
    for kind, ones in enumerate(scores.find(keys, places, len(rows))):
        is_own = scores.keys & 1 == kind
        scales = scores.row_scales(ones), np.sqrt(scores.rarities[is_own])
        ones = ones[:, is_own]
        for output, sums in enumerate(outputs):
            solved = solve_ridge(ones, *scales, *_centred(sums, rows), _PENALTY)
            by_view[:, is_own, output] = solved.T
    out_of_fold = np.empty((len(texts.codes), len(KINDS) * n_outputs))
    for view, coefficients in enumerate(by_view[:-1]):
        is_in = folds.view_of_row == view
        out_of_fold[is_in] = scores.score(
            texts._replace(codes=texts.codes[is_in]), coarsen(coefficients)
        )
    return replace(scores, coefficients=coarsen(by_view[-1])), out_of_fold


def _sample_terms(
    data: EncodedData, texts: Texts, seed: int
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return random rows to learn from, and their terms: each one's key, and its place in those."""
    order = np.argsort(hash_rows(seed, TEXT_STREAM, data.all_rows, None))[:MAX_LEARNT_TERMS]
    strings = [texts.values[code] or "" for code in texts.codes[order].tolist()]
    all_keys, all_places, n_terms = [], [], 0
    for batch in batches(strings):
        keys, places = find_terms(strings[batch])
        all_keys.append(keys)
        all_places.append((places + batch.start).astype(np.int32))
        if (n_terms := n_terms + len(keys)) >= MAX_LEARNT_TERMS:
            break
    return order[: batch.stop], np.concatenate(all_keys), np.concatenate(all_places)


def _choose_terms(
    keys: Int64Array, places: Int64Array, groups: Any, max_terms: int
) -> tuple[Int64Array, Int64Array]:
    """Return the commonest keys and their rarities, but none that one row or group alone has."""
    order = np.argsort(keys, kind="stable")  # which merges the batches' sorted runs
    keys, owners = keys[order], groups[places[order]]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts = np.diff(starts, append=len(keys))
    is_shared = np.minimum.reduceat(owners, starts) < np.maximum.reduceat(owners, starts)
    shared = np.flatnonzero(is_shared)
    kept = np.sort(shared[np.argsort(-counts[shared], kind="stable")[:max_terms]])
    # A root in place of the usual logarithm, whose last bit would depend on the platform.
    rarities = np.rint(_RARITY_UNIT * np.sqrt(len(groups) / counts[kept]))
    return keys[starts[kept]], rarities.astype(np.int64)


def _centred(sums: CategorySums, rows: Int64Array) -> tuple[FloatArray, FloatArray]:
    """Return [row][view] weights, which average 1, and slopes, which sum to 0."""
    weights = np.column_stack([each[rows] for each in sums.weights_by_view()])
    slopes = np.column_stack([each[rows] for each in sums.slopes_by_view()])
    totals = np.maximum(weights.sum(axis=0), 1.0)  # whole numbers, and so exact
    slopes -= weights * (slopes.sum(axis=0) / totals)
    mean = totals[-1] / len(rows)
    return weights / mean, slopes / mean
