"""Recognise numbers, dates and missing values in the forms that people write them."""

import re
import unicodedata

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

PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
WRITTEN_NUMBER = re.compile(
    rf"""=?["']?\(?{_SIGN}?\s?{_CURRENCY}?\s?{_SIGN}?{_DIGITS}\s?(?:%|{_CURRENCY})?\)?-?["']?"""
)
NUMBER_WITH_UNIT = re.compile(rf"{_SIGN}?{_DIGITS}\s?([^\W\d]{{1,8}}|\u00b0[CF]?)")
DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_CALENDAR})(?:(?:t|,? ){_CLOCK})?|{_CLOCK}|\d{{8}}t\d{{4,6}}z?",
    re.IGNORECASE,
)
TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)

# These are rarely meant as a category. The weaker ones often are, unless numbers surround them.
MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat", "\\n"})
WEAK_MISSING_MARKS = frozenset({"-", "--", "\u2013", "\u2014", "?", ".", "none", "missing"})

# What copying from a terminal, a web page or a chat leaves in a cell.
_DECORATION = re.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\u200b\ufeff]|</?(?:b|i|em|strong|span|p|br)\s?/?>|&nbsp;"
)


def fold(text: str) -> str:
    """The text without what a reader would not notice: space, case, Unicode form, markup."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    if text.startswith("**") and text.endswith("**"):
        text = text[2:-2] or text
    text = " ".join(_DECORATION.sub("", text).split()).casefold()
    return text.removesuffix(".") or text
