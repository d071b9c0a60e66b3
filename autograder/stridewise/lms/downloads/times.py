"""A time as an LMS writes it: in the language of whoever downloads, and with no zone."""

import functools
from datetime import datetime
from typing import Any

from stridewise.grading.submissions.timestamps import UnreadableTime


def parse_time(text: str) -> datetime:
    orders = ["YMD"] if text[:4].isdecimal() else ["DMY", "MDY"]
    first, *others = (_time_reader(order).get_date_data(text) for order in orders)
    time: datetime | None = first.date_obj
    if time is None or first.period != "time":
        raise UnreadableTime("it is not a date with a time of day")
    if any(other.date_obj not in (None, time) for other in others):
        raise UnreadableTime("its day and month could be either way round")
    return time


@functools.cache
def _time_reader(order: str) -> Any:
    from dateparser.date import DateDataParser

    settings = {"STRICT_PARSING": True, "RETURN_TIME_AS_PERIOD": True, "PARSERS": ["absolute-time"]}
    return DateDataParser(settings=settings | {"DATE_ORDER": order})
