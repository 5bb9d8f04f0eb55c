"""The options of the commands that read a lab's files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from colpo.formats.mapping import Mappings, SenderMapping, default_mapping, load_mapping


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


MappingOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The sender's mapping: a file, or a name in COLPO_MAPPINGS."),
]
SheetOption = Annotated[str | None, typer.Option(help="The sheet to read, of several.")]
DateOrderOption = Annotated[DateOrder | None, typer.Option(help="How to read 03/04/2026.")]


def chosen_mapping(
    mapping: Path | None, sheet: str | None, date_order: DateOrder | None = None
) -> SenderMapping:
    if mapping is None:
        chosen = default_mapping()
    else:
        named = None if mapping.is_file() else Mappings().find(str(mapping))
        chosen = named or load_mapping(mapping)
    return chosen.but(sheet=sheet, date_order=date_order and date_order.value)
