"""Which columns are free text: those that the user names, or else those that hold sentences."""

import re
from collections.abc import Collection

import numpy as np

from gbdt_sk._data.labelled import CheckedData
from gbdt_sk._data.reading import Source

_MIN_DISTINCT, _MAX_ROWS_PER_DISTINCT, _NAME_WORDS = 30, 10, 2
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 500, 200
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no space between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[^\W\d_][^\s{_UNSPACED}]*")


def find_sentences(data: CheckedData, skipped: Collection[int]) -> list[int]:
    """Return the columns with many distinct values, of more than two words on average."""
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
    factors, peers = data.source.column(position).factors, data.all_rows.peers
    is_text = np.array([*(isinstance(each, str) for each in factors.categories), False])
    codes = factors.codes if data.rows is None else factors.codes[data.rows]
    with_text = data.all_rows.where(is_text[codes])
    codes = codes[is_text[codes]]
    sample = codes[with_text.numbers() % (with_text.n_rows // _SAMPLED_ROWS + 1) == 0].tolist()
    texts = (str(factors.categories[code])[:_SAMPLED_CHARACTERS] for code in sample)
    if peers.sum(sum(len(_WORD.findall(each)) - _NAME_WORDS for each in texts)) <= 0:
        return False
    distinct = peers.merge({factors.categories[code] for code in np.unique(codes)}, set.union)
    return len(distinct) >= max(_MIN_DISTINCT, with_text.n_rows / _MAX_ROWS_PER_DISTINCT)
