"""How files are read where neither they nor their sender's mapping say."""

from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from colpo.settings import Environment

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]


class FileSettings(Environment):
    mappings: Path | None = None
    time_zone: ZoneInfo | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    sheet: str | None = None
