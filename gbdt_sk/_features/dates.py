"""The parts of a date, on the clocks of the column's own time zone.

The calendar is worked out in float64, where whole numbers are exact, so ONNX can follow it.
"""

import datetime as dt
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt_sk._backends.protocol import Backend, read_on_host
from gbdt_sk._backends.sampling import SAMPLE_ROWS, sample_rows
from gbdt_sk._data import Table
from gbdt_sk._data.columns import Array
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._features.derived import Block, DerivedColumns
from gbdt_sk._utils import FloatArray

PARTS = ("time_of_day", "weekday", "day_of_month", "day_of_year")
DAY, _HOUR = 864e8, 36e8  # in microseconds
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_EPOCH_WEEKDAY, _DAYS_BEFORE_EPOCH = 3, 719_162
# A model lists its zone's changes from 1900 to 2100, and so needs no database to predict.
_LISTED_SECONDS = range(-2_208_988_800, 4_102_444_800, 6 * 86_400)


@dataclass(frozen=True)
class DateParts:
    """The `Derivation` of some `PARTS`: hours from 0, Monday as 0, and days from 1."""

    columns: tuple[int]
    parts: tuple[str, ...]
    changes: FloatArray  # the instants at which the zone's clocks change
    offsets: FloatArray  # from UTC: before the first change, and after each

    @property
    def width(self) -> int:
        return len(self.parts)

    def compute(self, block: Block) -> list[Array]:
        xp, times = block.xp, block.numbers(*self.columns)
        if len(self.changes):
            period = xp.searchsorted(xp.asarray(self.changes), times, side="right")
            local = times + xp.take(xp.asarray(self.offsets), period)
        else:
            local = times + float(self.offsets[0])
        days = xp.floor(local / DAY)
        weekday = days + _EPOCH_WEEKDAY - 7 * xp.floor((days + _EPOCH_WEEKDAY) / 7)
        values = (local - days * DAY) / _HOUR, weekday, *_days_of_month_and_year(xp, days)
        return [values[PARTS.index(part)] for part in self.parts]

    def labels(self, columns: Sequence[str], outputs: Sequence[str]) -> list[str]:
        return [f"{part}({columns[self.columns[0]]})" for part in self.parts]


def _days_of_month_and_year(xp: Any, days: Array) -> tuple[Array, Array]:
    def days_in(years: Array) -> Array:
        return 365 * years + xp.floor(years / 4) - xp.floor(years / 100) + xp.floor(years / 400)

    days = days + _DAYS_BEFORE_EPOCH
    years = xp.floor((days + 2) / 365.2425)  # the whole years before this day, or one more
    years = xp.where(days < days_in(years), years - 1, years)
    # From March on, every five months have 153 days. January and February continue the pattern.
    since_march = days - days_in(years + 1) + 306
    since_january = days - days_in(years)
    since_march = xp.where(since_march < 0, since_january + 306, since_march)
    months = xp.floor((5 * since_march + 2) / 153)
    return since_march - xp.floor((153 * months + 2) / 5) + 1, since_january + 1


def fit_date_parts(
    backend: Backend, data: EncodedData, column: int, zone: dt.tzinfo | None
) -> DateParts:
    """Keep the parts that vary among a sample of the rows. There may be none."""
    rows = sample_rows(0, data.all_rows, min(data.n_rows, SAMPLE_ROWS))
    times = read_on_host(backend, data.table.take(rows), slice(None), slice(column, column + 1))
    every = DateParts((0,), PARTS, *_list_changes(zone or dt.UTC))
    sample = Table.of(data.all_rows.pool(times.astype(np.float64)))
    values = DerivedColumns(1, (every,)).transform(sample).read(slice(None))[:, 1:]
    varies = np.fmin.reduce(values) < np.fmax.reduce(values)
    parts = tuple(part for part, is_kept in zip(PARTS, varies, strict=True) if is_kept)
    return replace(every, columns=(column,), parts=parts)


def _list_changes(zone: dt.tzinfo) -> tuple[FloatArray, FloatArray]:
    """`tzinfo` only tells an instant's offset, so the changes are found by search."""

    def offset_at(second: int) -> float:
        offset = (_EPOCH + dt.timedelta(seconds=second)).astimezone(zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    changes, offsets = list[int](), [offset_at(0)]
    if not isinstance(zone, dt.timezone):
        offsets = [offset_at(_LISTED_SECONDS.start)]
        for second in _LISTED_SECONDS:
            if (offset := offset_at(second)) != offsets[-1]:
                span = range(second - _LISTED_SECONDS.step, second + 1)
                changes.append(span[bisect_left(span, True, key=lambda s: offset_at(s) == offset)])
                offsets.append(offset)
    return np.array(changes, np.float64) * 1e6, np.array(offsets) * 1e6
