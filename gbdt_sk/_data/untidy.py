"""Warn about tables that were probably misread from a file. Nothing is repaired or guessed."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse

import numpy as np

from gbdt_sk._data.columns import Factors
from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.reading import Source
from gbdt_sk._data.spellings import fold

# Numbers, dates and missing values, in the forms that people write them.
_CURRENCY = r"(?:[$\u00a2-\u00a5\u20a0-\u20bf]|R\$|US\$|USD|EUR|GBP|CHF|JPY|kr\.?)"
_SIGN = r"[-+\u2212\u2013]"
_DIGITS = r"(?:\d+(?:[.,]\d+|[\s'\u2019_]\d{3})*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s?(?:[ap]m)?\s?(?:z|utc|gmt)?\s?(?:[-+][\d:]{2,5})?"
_CALENDAR = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/]\d{1,2}[-/]\d\d(?:\d\d)?"
    r"|\d{1,2}\.\s?\d{1,2}\.\s?\d{4}|\d\d\.\d\d\.\d\d|\d{4}-(?:0\d|1[0-2])"
    rf"|{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?\d{{2,4}}|{_MONTH} {_DAY},? \d{{4}}"
)

_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_WRITTEN_NUMBER = re.compile(
    rf"""=?["']?\(?{_SIGN}?\s?{_CURRENCY}?\s?{_SIGN}?{_DIGITS}\s?(?:%|{_CURRENCY})?\)?-?["']?"""
)
_NUMBER_WITH_UNIT = re.compile(rf"{_SIGN}?{_DIGITS}\s?([^\W\d]{{1,8}}|\u00b0[CF]?)")
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_CALENDAR})(?:(?:t|,? ){_CLOCK})?|{_CLOCK}|\d{{8}}t\d{{4,6}}z?",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)

# These are rarely meant as a category. The weaker ones often are, unless numbers surround them.
_MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "\\n"})
_WEAK_MISSING_MARKS = frozenset({"-", "--", "\u2013", "\u2014", "?", ".", "none", "missing"})

_MAX_WARNINGS = _MAX_TITLE_ROWS = 10
_MAX_TEXTS = 2_000  # Enough to tell what a column is, and cheap in one with millions of ids.
_MAX_TEXT_LENGTH = 64  # Longer text is no number or date.
_NO_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|\s*")
_SEPARATORS = (";", "\t", "|", ",")
_SILENCE = "If it is meant as it is, give it a category dtype or list it in categorical_features."


def warn_if_untidy(source: Source, text_positions: Sequence[int], declared: set[int]) -> None:
    """Look at the header, and at the text columns that the user has not called categorical."""
    is_lone = source.n_columns == 1 and not declared and source.sparse is None
    if is_lone and (separator := _wrong_separator(source)):
        warn_user(
            f"Check {source.label(0)}: it is the only column and contains {separator!r}, so the "
            "file was probably read with the wrong separator, or has a line above its header. "
            f"Read it again. {_SILENCE}"
        )
        return
    problems = list(_header_problems(source, text_positions, declared))
    for position in text_positions:
        if problem := _text_problem(source, position):
            problems.append(f"Check {source.label(position)}: {problem} {_SILENCE}")
    for problem in problems[:_MAX_WARNINGS]:
        warn_user(problem)
    if len(problems) > _MAX_WARNINGS:
        n_more = len(problems) - _MAX_WARNINGS
        warn_user(f"{n_more} more column(s) of {source.name} look misread in such ways.")


def header_hint(source: Source, bad_rows: np.ndarray) -> str:
    """Return a sentence for an error about these rows, if a misplaced header may be its cause."""
    if not len(bad_rows) or source.matrix is not None or source.sparse is not None:
        return ""
    # A title leaves the later columns without names. One nameless first column is a saved index.
    names = [name for name in source.names or () if name != "Unnamed: 0"]
    nameless = [name for name in names if _NO_NAME.fullmatch(name)]
    # The title rows and the header come first, and the header turns every column into text.
    is_at_top = bad_rows[0] == 0 and bad_rows[-1] < _MAX_TITLE_ROWS
    if nameless:
        sign = f"{source.name} has a column named {nameless[0]!r}"
    elif is_at_top and all(source.column(at).content == "text" for at in range(source.n_columns)):
        sign = f"Only the first rows are at fault, and every column of {source.name} is text"
    else:
        return ""
    return (
        f" {sign}, so the file may have title rows above its header. If so, read it again and skip "
        "them, as with header= or skiprows= in pandas."
    )


def _wrong_separator(source: Source) -> str | None:
    """The separator that a table's only column should have been split at, if any."""
    column = source.column(0)
    if column.has_category_dtype:
        return None
    name = source.names[0] if source.names else ""
    counts = _commonest_texts(column.factors) if column.content == "text" else Counter[str]()
    for separator in _SEPARATORS:
        in_header = separator in name
        in_rows = 2 * sum(n for text, n in counts.items() if separator in text) > counts.total()
        # Commas are common in names and categories. The header alone counts for the others, since
        # pandas leaves one column of numbers from a file of semicolons and decimal commas.
        if (in_header and in_rows) if separator == "," else (in_header or in_rows):
            return separator
    n_fields = len(name.split())
    if n_fields > 2 and counts and all(len(text.split()) == n_fields for text in counts):
        return " "
    return None


def _header_problems(
    source: Source, text_positions: Sequence[int], declared: set[int]
) -> Iterator[str]:
    names = source.names
    if names is None:
        return
    if source.has_data_in_index:
        yield (
            f"Check {source.label(0)}: the frame's unnamed index looks like a column of data. "
            "pandas does this, and shifts every name, when a file's rows have more separators "
            "than its header. Read it with index_col=False and the right decimal mark; "
            "otherwise name or reset the index."
        )
    nameless = [n for i, n in enumerate(names) if i not in declared and _NO_NAME.fullmatch(n)]
    if nameless:
        yield (
            f"Check column {nameless[0]!r} of {source.name}: it had no name in its file "
            f"({len(nameless)} such column(s)). A saved index, a trailing separator or a title "
            "above the header does this. Skip the title rows, or drop or rename the column."
        )

    # Numbers make fair names when they count columns or rise like wavelengths or years.
    numeric = [name for name in names if _PLAIN_NUMBER.fullmatch(name)]
    numbers = [float(name) for name in numeric]
    is_scale = sorted(numbers) in (numbers, numbers[::-1]) or all(map(str.isdigit, numeric))
    is_data = not is_scale and 2 * len(numeric) >= len(names)
    in_own_column = (names[i] in source.column(i).factors.categories for i in text_positions)
    if is_data or (numeric and any(in_own_column)):
        yield (
            f"Check column {numeric[0]!r} of {source.name}: the column names look like a row of "
            "data. If the file has no header, say so when reading it; otherwise rename them."
        )


def _text_problem(source: Source, position: int) -> str | None:
    """The likeliest thing wrong with a text column, and its cure."""
    factors = source.column(position).factors
    counts = _commonest_texts(factors)
    if not counts:
        return None
    name = None if source.names is None else source.names[position]
    stray_row = _totals_row(counts, factors) or _repeated_header(source, position)
    if dates := _dates_as_text(counts, name):  # converting them would hide a stray row
        return f"{dates} Also, {stray_row}" if stray_row else dates
    problem = _numbers_as_text(counts, name, factors) or stray_row
    return problem or _near_duplicates(counts) or _missing_as_text(counts)


def _commonest_texts(factors: Factors) -> Counter[str]:
    """Count the rows of each of a column's commonest values, as text."""
    n_rows = factors.count()
    counts: Counter[str] = Counter()
    for code in np.argsort(-n_rows, kind="stable")[:_MAX_TEXTS].tolist():
        category = factors.categories[code]
        if category is not None and n_rows[code]:
            counts[str(category)] += int(n_rows[code])
    return Counter(dict(sorted(counts.items())))  # polars' order differs from run to run.


def _is_filler(text: str, name: str | None) -> bool:
    """Whether this is a missing mark, a header or a total: no evidence of a column's type."""
    folded = fold(text)
    is_mark = folded in _MISSING_MARKS or folded in _WEAK_MISSING_MARKS
    return is_mark or text == name or _TOTAL.fullmatch(folded) is not None


def _majority(pattern: re.Pattern[str], counts: Counter[str], name: str | None) -> list[str]:
    """The texts that match, if they fill most of the rows that hold a real value."""
    short = (text for text in counts if len(text) <= _MAX_TEXT_LENGTH)
    matches = [text for text in short if pattern.fullmatch(text.strip())]
    if not matches:
        return []
    n_values = sum(count for text, count in counts.items() if not _is_filler(text, name))
    return matches if 2 * sum(counts[text] for text in matches) > n_values else []


def _dates_as_text(counts: Counter[str], name: str | None) -> str | None:
    dates = _majority(_DATE, counts, name)
    if not dates:
        return None
    return (
        f"it looks like dates or times, such as {quote(dates[0])}, but holds text, so it is "
        "treated as categorical and loses its order. Convert it to a date or time type."
    )


def _numbers_as_text(counts: Counter[str], name: str | None, factors: Factors) -> str | None:
    if len(counts) <= 10 and any(re.fullmatch(r"\d+\+", text) for text in counts):
        return None  # A scale with an open top, such as "3+".
    if not _majority(_WRITTEN_NUMBER, counts, name):
        # A few texts such as "36 months" are fair categories, and hexadecimal ids share no unit.
        measures = _majority(_NUMBER_WITH_UNIT, counts, name)
        units = {re.sub(r"[\d\W]", "", text) for text in measures}
        if len(measures) <= 10 or len(units) > 1:
            return None
    texts = (category for category in factors.categories if isinstance(category, str))
    culprit = min(filterfalse(_PLAIN_NUMBER.fullmatch, texts), default=None)
    if culprit is None:
        cause = f"its numbers are stored as text, such as {quote(next(iter(counts)))}"
    else:
        cause = f"{quote(culprit)} {_why_not_a_number(culprit, name)}"
    return (
        f"it looks like numbers but holds text, so it is treated as categorical: {cause}. "
        "Convert it to numbers."
    )


def _why_not_a_number(text: str, name: str | None) -> str:
    stripped = text.strip()
    if text == name:
        return "repeats the header"
    if _TOTAL.fullmatch(stripped):
        return "looks like a totals row"
    if _is_filler(text, name):
        return "is not read as a missing value"
    if _PLAIN_NUMBER.fullmatch(stripped):
        return "has space around it"
    if re.fullmatch(r"-?\d[\d\s.,'\u2019_]*", stripped):
        return "has a decimal comma or a thousands separator"
    if _WRITTEN_NUMBER.fullmatch(stripped) or _NUMBER_WITH_UNIT.fullmatch(stripped):
        return "has a symbol or a unit"
    return "is not a number"


def _totals_row(counts: Counter[str], factors: Factors) -> str | None:
    last_code = int(factors.codes[-1])
    last = "" if last_code < 0 else str(factors.categories[last_code])
    if counts[last] > 1 or not _TOTAL.fullmatch(last.strip()):
        return None
    return f"its last value is {quote(last)}, which looks like a totals row. Drop that row."


def _repeated_header(source: Source, position: int) -> str | None:
    """A row in which each of several columns holds its own name. Reported on the first."""
    if position > 0 or source.names is None or source.n_columns < 2:
        return None
    is_header = np.True_
    for other, name in enumerate(source.names):
        column = source.column(other)
        if column.content != "text" or name not in column.factors.categories:
            return None
        is_header = is_header & (column.factors.codes == column.factors.categories.index(name))
    if not 0 < 2 * np.count_nonzero(is_header) < source.n_rows:
        return None
    return f"row {int(np.argmax(is_header))} repeats the header. Drop that row."


def _near_duplicates(counts: Counter[str]) -> str | None:
    first_of: dict[str, str] = {}
    for text in counts:
        first = first_of.setdefault(fold(text), text)
        if first != text:
            return (
                f"{quote(first)} and {quote(text)} are separate categories, but differ only by "
                "space, case, markup or a full stop. Spell them alike."
            )
    return None


def _missing_as_text(counts: Counter[str]) -> str | None:
    marks = [text for text in counts if fold(text) in _MISSING_MARKS]
    # "Na" and "Nat" are names, and so is "NA" among other codes of countries or regions.
    has_codes = any(len(text) <= 5 and text.isupper() for text in counts if text not in marks)
    for text in marks:
        if text not in ("Na", "Nan", "Nat") and not (text == "NA" and has_codes):
            return (
                f"{quote(text)} looks like a missing value but is text, so it is a category of its "
                "own. Replace it with None or NaN."
            )
    return None
