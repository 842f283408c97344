"""Finds where a text spells the time of its own run. The proxy cannot replay the clock, so it maps such spellings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from itertools import product

_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?"
    "|(?:Nov|Dec)(?:ember)?)"
)
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"20\d\d"
_SHAPES = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",
    rf"{_DAY}[ -](?:of )?{_MONTH}(?:,?[ -]{_YEAR})?",
    rf"{_MONTH}(?: +{_DAY})?(?:,? {_YEAR})?",
    r"(?:Mon|Fri|Sun)(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Sat(?:urday)?",
    r"\d\d?:\d\d(?::\d\d(?:\.\d+)?(?: ?[+-]\d\d:?\d\d)?)?(?: ?[AP]M| ?[ap]m)?(?: UTC| [A-Z]{2,3}T)?",
    r"(?P<epoch>1\d{9})(?:\d{3}|\d{6}|\d{9}|\.\d+)?",
    rf"{_YEAR}(?:\d{{4}})?",
)
# A word may follow an escaped line end, and ISO 8601 joins the parts with T and ends with Z.
_SPELLING = re.compile(
    rf"(?=[\dADFJMNOSTW])(?:(?<![A-Za-z\d])|(?<=\\[nt])|(?<=\dT))(?:{'|'.join(_SHAPES)})(?=T\d|Z\b|[^A-Za-z\d]|$)",
    re.ASCII,
)
_FIELD = re.compile(r"(?:(?<= )|(?<=:00))[+-]\d\d:?\d\d$|\d+|[A-Za-z]+")
# What varies within a minute, or with the number of a day, each with one text that stands for all its values.
_DETAILS = (
    (re.compile(r"^(\d+:\d+):\d+(?:\.\d+)?"), r"\1:00"),
    (re.compile(r"(?<=\d)(?:st|nd|rd|th)"), "^"),
    (re.compile(r" of "), " ~ "),
    (re.compile(r" +"), " "),
)
_YEARS, _MONTHS, _NAMES, _DAYS = ("%Y", "%y"), ("%m", "%-m", "%b", "%B"), ("%b", "%B"), ("%d", "%-d")
_WHOLE_DATES = {
    *product(_YEARS, _MONTHS, _DAYS),
    *product(_DAYS, _MONTHS, _YEARS),
    *product(_MONTHS, _DAYS, _YEARS),
    ("%Y%m%d",),
}
_DATES = {
    *_WHOLE_DATES,
    *product(_NAMES, (*_DAYS, "%Y")),
    *product(_DAYS, _NAMES),
    *product((*_NAMES, "%a", "%A", "%Y")),
}
_TIMES = {
    tuple(filter(None, directives))
    for hours, halves in ((("%H", "%-H"), ("",)), (("%I", "%-I"), ("%p", "%P")))
    for directives in product(hours, ("%M",), ("", "%S"), halves, ("", "%z", "%Z"))
}

# A way to spell a moment: whether in UTC, the `strftime` directive of each field, and the text around the fields.
Format = tuple[bool, tuple[str, ...], str]


class Period:
    """The time that a run took, in seconds since the epoch, with its time zone's offset in seconds and its name."""

    def __init__(self, start: float, end: float, offset: int, zone: str) -> None:
        self._start = self._end = int(start)
        self._zones = {True: UTC, False: timezone(timedelta(seconds=offset), zone)}
        # By the values of a spelling's fields, the first two items of each of its formats.
        self._formats: defaultdict[tuple[str, ...], set[tuple[bool, tuple[str, ...]]]] = defaultdict(set)
        self._next_minute = self._start // 60
        self._days: set[tuple[bool, int]] = set()
        self.extend_to(end)

    def extend_to(self, end: float) -> None:
        self._end = int(end)
        while self._next_minute * 60 <= end:
            for is_utc, zone in self._zones.items():
                moment = datetime.fromtimestamp(self._next_minute * 60, zone)
                day = is_utc, moment.toordinal()
                for directives in _TIMES if day in self._days else _TIMES | _DATES:
                    self._formats[tuple(moment.strftime("|".join(directives)).split("|"))].add((is_utc, directives))
                self._days.add(day)
            self._next_minute += 1

    def formats(self, spelling: re.Match[str]) -> set[Format]:
        """Return the formats in which a text spells a moment of this period."""
        text = spelling[0]
        if epoch := spelling["epoch"]:
            unit = "." if "." in text else str(len(text))
            return {(True, ("%s",), unit)} if self._start <= int(epoch) <= self._end else set()
        for detail, constant in _DETAILS:
            text = detail.sub(constant, text)
        fields = tuple(field.replace(":", "") for field in _FIELD.findall(text))
        return {(*known, _FIELD.sub("%", text)) for known in self._formats.get(fields, ())}

    def spells_date(self, spelling: re.Match[str]) -> bool:
        """Return whether a text names a day of this period in full."""
        return any(directives in _WHOLE_DATES for _, directives, _ in self.formats(spelling))


def spellings(text: str, *periods: Period) -> Iterator[re.Match[str]]:
    """Yield the dates and times in a text that fall in one of the periods."""
    return (found for found in _SPELLING.finditer(text) if any(period.formats(found) for period in periods))


def local_period(start: float, end: float) -> tuple[float, float, int, str]:
    """Return the arguments of a `Period` on this machine."""
    moment = datetime.fromtimestamp(start).astimezone()
    return start, end, int((moment.utcoffset() or timedelta()).total_seconds()), moment.tzname() or ""
