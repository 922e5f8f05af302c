"""What fit notes of a column, so that it can tell when later rows no longer look like it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_sk._data.columns import Factors
from gbdt_sk._data.messages import quote
from gbdt_sk._data.scalars import Category
from gbdt_sk._data.spellings import MISSING_TEXTS, read_number

# Shares of a column's rows that have a value.
_COMMON, _DOMINANT, _MAJORITY, _DROPPED_AMONG_IDS = 0.04, 0.25, 0.5, 0.05
FEWEST_RENAMED_ROWS, _LEAST_RENAMED_SHARE = 5, 0.2
_MANY_ROWS = 100


@dataclass(frozen=True)
class Profile:
    """It serves only warnings. Categories are named by their keys, and all are the model's own."""

    has_zone: bool | None = None  # None unless it held times, all with a zone or all without
    common: tuple[tuple[str, float], ...] = ()  # categories, with their shares of the rows
    dropped_share: float = 0.0  # of the rows, whose categories the model does not keep
    lookalikes: tuple[str, ...] = ()  # categories that read as the same number as a dropped one
    missing_texts: tuple[str, ...] = ()  # categories such as "NA", if no row was missing


def profile_categories(
    count_of: Mapping[str, float], kept: Sequence[Category], has_missing: bool
) -> Profile:
    """Describe a categorical column, from the rows of each category's key."""
    keys, total = [str(category) for category in kept], math.fsum(count_of.values())
    dropped = count_of.keys() - set(keys)
    shares = ((key, count_of[key] / total) for key in keys)
    texts = (category for category in kept if isinstance(category, str))
    numbers = {text: number for text in texts if dropped and (number := read_number(text))}
    of_dropped = set(map(read_number, dropped)) if numbers else set()
    return Profile(
        common=tuple((key, round(share, 3)) for key, share in shares if share >= _COMMON),
        dropped_share=round(math.fsum(count_of[key] for key in dropped) / (total or 1), 3),
        lookalikes=tuple(key for key, number in numbers.items() if number in of_dropped),
        missing_texts=() if has_missing else tuple(key for key in keys if key in MISSING_TEXTS),
    )


def zone_problems(label: str, zones: frozenset[bool], had_zone: bool | None) -> Iterator[str]:
    """`zones` holds True if some time in the column has a zone, and False if some has none."""
    if len(zones) > 1:
        problem = "some of its times have a time zone, and some have none"
    elif zones and had_zone is not None and had_zone not in zones:
        now, then = ("no", "one") if had_zone else ("a", "none")
        problem = f"its times have {now} time zone, but had {then} in fit"
    else:
        return
    yield (
        f"Check {label}: {problem}. A time without a zone is taken as UTC, which may be hours "
        "off. Give all of them a zone, or none."
    )


class Batch:
    """One categorical column of rows that are not the training rows, counted by what is known."""

    def __init__(
        self,
        factors: Factors,
        counts: np.ndarray,
        positions: Sequence[float],
        unknown: Sequence[int],
        position_of: Mapping[str, int],
    ) -> None:
        """Each value has a count, and a position or NaN. `unknown` has the codes of new values."""
        self._categories, self._position_of = factors.categories, position_of
        self._counts, self._positions, self._unknown = counts.tolist(), positions, unknown
        of_unknown = [self._counts[code] for code in unknown]
        self.n_rows, self.n_unknown_values = len(factors.codes), len(unknown)
        self.n_unknown, self.n_commonest_unknown = sum(of_unknown), max(of_unknown, default=0)
        self.n_known = sum(n for n, at in zip(self._counts, positions, strict=True) if at == at)
        self.n_present = self.n_known + self.n_unknown

    def count(self, key: str) -> int:
        """Return the rows of one of the model's categories."""
        position = self._position_of.get(key)
        return sum(n for n, at in zip(self._counts, self._positions, strict=True) if at == position)

    def unknown_keys(self, limit: int) -> list[str]:
        return [str(self._categories[code]) for code in self._unknown[:limit]]

    @property
    def commonest_unknown(self) -> Any:
        codes = (code for code in self._unknown if self._counts[code] == self.n_commonest_unknown)
        return min((self._categories[code] for code in codes), key=str)


def unknown_problems(
    label: str, profile: Profile, batch: Batch, example: Category
) -> Iterator[str]:
    """Say where a batch's unknown or missing values are probably known ones in another form."""
    # One new category may fill a batch, and ids are always new.
    has_repeats = batch.n_rows >= _MANY_ROWS and 1 < batch.n_unknown_values <= batch.n_rows / 2
    if has_repeats and not batch.n_known and profile.dropped_share < 0.5:
        yield (
            f"No value in {label} is a category that fit saw, so all count as missing. It has "
            f"{quote(batch.commonest_unknown)}, and fit had categories such as {quote(example)}."
        )
    if (lost := _renamed_category(profile, batch)) is not None:
        yield (
            f"Check {label}: {quote(batch.commonest_unknown)}, in {batch.n_commonest_unknown} of "
            f"{batch.n_rows} rows, is not a category of the model and counts as missing, while "
            f"{quote(lost)}, which was common in fit, is in {batch.count(lost)}. If a category was "
            "renamed, give it its name in fit."
        )
    texts = profile.missing_texts if batch.n_present < batch.n_rows else ()
    if absent := [text for text in texts if not batch.count(text)]:
        yield (
            f"Check {label}: it has missing values, while fit had none but had the category "
            f"{quote(absent[0])}, which some readers take for a missing value. Read the column as "
            "for fit; in pandas, keep_default_na=False keeps such text."
        )


def _renamed_category(profile: Profile, batch: Batch) -> str | None:
    """Return a common category that has lost half its share, if an unknown value has many rows."""
    if batch.n_commonest_unknown < FEWEST_RENAMED_ROWS:
        return None
    new_share = batch.n_commonest_unknown / batch.n_present
    is_mostly_unknown = batch.n_unknown > batch.n_known
    if not is_mostly_unknown and new_share < _LEAST_RENAMED_SHARE:
        return None
    least_share = 0.0 if is_mostly_unknown else new_share / 2
    # A batch of one value, or of ids, lacks most categories anyway.
    if new_share == 1:
        least_share = _MAJORITY
    elif profile.dropped_share >= _DROPPED_AMONG_IDS:
        least_share = _DOMINANT
    losses = {
        key: loss
        for key, share in profile.common
        if share >= least_share
        and (loss := share - batch.count(key) / batch.n_present) >= share / 2
    }
    return max(losses, key=losses.__getitem__, default=None)
