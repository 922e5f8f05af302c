"""Which columns are free text: those that the user names, or else those that hold sentences."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from gbdt_sk._data.labelled import CheckedData
from gbdt_sk._data.reading import Source

_MIN_DISTINCT, _FEW_ROWS, _NAME_WORDS = 30, 4, 2
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 2000, 200
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[^\W\d_][^\s{_UNSPACED}]*")


def find_sentences(data: CheckedData, skipped: Collection[int]) -> list[int]:
    """Return the columns whose values are mostly rare, and of more than two words on average."""
    source, peers = data.source, data.all_rows.peers
    if peers.all(source.matrix is not None or source.sparse is not None):
        return []
    # An upper bound on the distinct values, which rules out many columns at once.
    sizes = peers.sum(np.array([_count_values(source, at) for at in range(source.n_columns)]))

    candidates = np.flatnonzero(sizes >= _MIN_DISTINCT).tolist()
    return [at for at in candidates if at not in skipped and _holds_sentences(data, at)]


def _count_values(source: Source, position: int) -> int:
    column = source.column(position)
    return len(column.factors.values) if column.content == "text" else 0


def _holds_sentences(data: CheckedData, position: int) -> bool:
    """Each distinct value counts once, so that a common "none" decides nothing."""
    factors, peers = data.source.column(position).factors, data.all_rows.peers
    codes = factors.codes if data.rows is None else factors.codes[data.rows]
    sampled = codes[data.all_rows.numbers() % (data.n_rows // _SAMPLED_ROWS + 1) == 0]
    values = (factors.values[code] for code in np.unique(sampled[sampled >= 0]).tolist())
    texts = peers.merge(
        {each[:_SAMPLED_CHARACTERS] for each in values if isinstance(each, str)}, set.union
    )
    if sum(len(_WORD.findall(each)) for each in texts) <= _NAME_WORDS * len(texts):
        return False
    own = Counter[Any]()
    for value, count in zip(factors.values, factors.count(data.rows).tolist(), strict=True):
        if count and isinstance(value, str):
            own[value] += count
    counts = list(peers.merge(own, Counter.__add__).values())
    return len(counts) >= _MIN_DISTINCT and bool(np.median(counts) <= _FEW_ROWS)
