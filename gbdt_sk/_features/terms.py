"""The terms of a text, as hashes: its words, its pairs of words, and its runs of characters.

A word is a run of letters, marks and digits. Any other visible character is a word by itself, and
so is a wide one, since Chinese and Japanese put no space between words.
"""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from gbdt_sk._backends.sampling import hash_counters
from gbdt_sk._data.table import MAX_TEXT_CHARACTERS
from gbdt_sk._utils import AnyArray, Int64Array

KEY_BITS = 44  # the lowest is set for a run of characters
_TEXT_BITS = 64 - KEY_BITS
_RUN_LENGTHS, _RUN_CHARACTERS = (3, 4), 1000  # further into a text, the words are enough
_SPACE, _LETTER, _LONE = range(3)
_CODE_BITS = np.uint64(21)


def batches(texts: Sequence[str]) -> Iterator[slice]:
    """Yield ranges of the texts that are small enough for `find_terms`."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts)).clip(max=MAX_TEXT_CHARACTERS) + 1
    ends, start = sizes.cumsum(), 0
    while start < len(texts):
        stop = int(np.searchsorted(ends, ends[start] + MAX_TEXT_CHARACTERS, "right"))
        yield slice(start, stop)
        start = stop


def find_terms(texts: Sequence[str]) -> tuple[Int64Array, Int64Array]:
    """Return the key of each distinct term of each text, in order, and the text's position."""
    tidy = [f" {_normalise(each)} " for each in texts]
    lengths = np.fromiter(map(len, tidy), np.int64, len(tidy))
    encoded = "".join(tidy).encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(encoded, "<u4").astype(np.uint64)
    text_of = np.repeat(np.arange(len(tidy), dtype=np.uint64), lengths)
    places = np.arange(len(codes)) - np.repeat(lengths.cumsum() - lengths, lengths)
    entries = [_pack(hashes, 0, owners) for hashes, owners in _words(codes, text_of)]
    is_early = places < _RUN_CHARACTERS
    entries += [_pack(run, 1, owners) for run, owners in _runs(codes[is_early], text_of[is_early])]
    packed = np.sort(np.concatenate(entries))
    packed = packed[np.append(True, packed[1:] != packed[:-1])[: len(packed)]]
    return (packed >> _TEXT_BITS).view(np.int64), (packed & (1 << _TEXT_BITS) - 1).view(np.int64)


def _normalise(text: str) -> str:
    """Make case, spacing and the ways to write one character not matter."""
    folded = unicodedata.normalize("NFKC", text[:MAX_TEXT_CHARACTERS]).casefold()
    return " ".join(folded[:MAX_TEXT_CHARACTERS].split())


def _pack(hashes: AnyArray, is_run: int, owners: AnyArray) -> AnyArray:
    return np.asarray((hashes >> _TEXT_BITS + 1 << 1 | is_run) << _TEXT_BITS | owners)


def _class_of(character: str) -> int:
    if unicodedata.category(character)[0] not in "LMN":
        return _SPACE if character.isspace() else _LONE
    return _LONE if unicodedata.east_asian_width(character) == "W" else _LETTER


def _words(codes: AnyArray, text_of: AnyArray) -> Iterator[tuple[AnyArray, AnyArray]]:
    """Yield the hashes of the words and then of their pairs, each with its text."""
    class_of = np.bincount(codes.view(np.int64))
    present = np.flatnonzero(class_of)
    class_of[present] = [_class_of(chr(code)) for code in present.tolist()]
    classes = class_of[codes.view(np.int64)]
    visible = np.flatnonzero(classes != _SPACE)  # never the first, which is a space
    starts = np.flatnonzero((classes[visible] == _LONE) | (classes[visible - 1] != _LETTER))
    places = np.arange(len(visible)) - np.repeat(starts, np.diff(starts, append=len(visible)))
    words = np.add.reduceat(hash_counters(codes[visible] << 2 * _CODE_BITS, places), starts)
    owners = text_of[visible[starts]]
    yield words, owners
    is_pair = owners[1:] == owners[:-1]
    yield hash_counters(words[:-1], words[1:])[is_pair], owners[1:][is_pair]


def _runs(codes: AnyArray, text_of: AnyArray) -> Iterator[tuple[AnyArray, AnyArray]]:
    """Yield the hashes of the runs of each length, with their texts."""
    hashes = hash_counters(0, codes)
    for length in range(2, max(_RUN_LENGTHS) + 1):
        hashes = hash_counters(hashes[:-1], codes[length - 1 :])
        if length in _RUN_LENGTHS:
            owners = text_of[length - 1 :]
            is_within = owners == text_of[: len(owners)]
            yield hashes[is_within], owners[is_within]
