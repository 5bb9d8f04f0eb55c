"""The published tables of Bountris et al. 2014."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from colpo.domain.vocabulary import Grade, Pap
from colpo.model.features import PAP_SCALE


class PublishedAccuracy(NamedTuple):
    """A row of Tables 16 to 20, in percent."""

    table: int
    # Among ASCUS+, LSIL+, HSIL+, hpv_any, hpv_hr, nasba, flow and p16.
    tests: tuple[str, ...]
    # "and", "or", or "" for a single test.
    combination: str
    sensitivity: float
    specificity: float
    ppv: float
    npv: float


@cache
def data_file(name: str) -> dict[str, Any]:
    return tomllib.loads(files("colpo.model").joinpath("data", name).read_text("utf-8"))


def published_accuracy() -> list[PublishedAccuracy]:
    return [
        PublishedAccuracy(int(table), tuple(words[::2]), "".join(words[1:2]), *figures)
        for table, rows in data_file("paper.toml")["accuracy"].items()
        for name, figures in rows.items()
        for words in [name.split()]
    ]


def published_cases() -> dict[tuple[str, Grade, Pap], int]:
    """How many women there were of each split, histology and Pap."""
    return {
        (split, Grade(grade), pap): count
        for split, grades in data_file("paper.toml")["cases"].items()
        for grade, counts in grades.items()
        for pap, count in zip(PAP_SCALE, counts, strict=True)
    }


def clinically_negative() -> int:
    return int(data_file("paper.toml")["clinically_negative"])
