import numpy as np
import pytest

from colpo.model.features import (
    BIT,
    FEATURES,
    code_of,
    codes_of,
    features_of,
    pattern_of,
    reading_of,
)
from tests.support.results import NEGATIVES, results

UNNAMED = {"31", "33", "45", "51", "53", "58", "other_high_risk"}


def names(mask):
    return {name.removeprefix("hpv_") for name, bit in BIT.items() if bit & mask}


def test_a_typed_case_has_the_papers_features():
    [row] = features_of([code_of(results("LSIL", "16, 52, 6", "16, 45", "2.1", "negative"))])
    assert len(FEATURES) == 18
    assert {name: value for name, value in zip(FEATURES, row, strict=True) if value} == {
        "pap": 3,
        "hpv_16": 1,
        "hpv_other_high_risk": 1,
        "hpv_low_risk": 1,
        "nasba_16": 1,
        "nasba_45": 1,
        "flow": 1,
    }


@pytest.mark.parametrize(
    ("cell", "present", "left_open"),
    [
        ("negative", set(), set()),
        ("53", {"53"}, set()),
        ("67", {"other_high_risk"}, set()),
        ("low_risk", {"low_risk"}, set()),
        ("positive", set(), UNNAMED | {"16", "18", "low_risk"}),
        ("16, other_hr", {"16"}, UNNAMED | {"low_risk"}),
        ("18/45", set(), {"18", "45", "low_risk"}),
        ("35/39/68", {"other_high_risk"}, {"low_risk"}),
        (("negative", "16, 18"), set(), UNNAMED | {"low_risk"}),
        (("16", "16, 18"), {"16"}, UNNAMED | {"low_risk"}),
    ],
)
def test_what_a_dna_result_leaves_open(cell, present, left_open):
    reading = reading_of(results(None, cell).hpv_dna)
    assert names(reading.present) == present
    assert names(reading.open) == left_open


@pytest.mark.parametrize(
    "cells", [("NILM", *NEGATIVES[:3]), ("NILM", "other_hr", *NEGATIVES[:3]), (None, *NEGATIVES)]
)
def test_a_case_with_anything_unknown_has_no_code(cells):
    assert code_of(results(*cells)) is None
    assert code_of(results("NILM", *NEGATIVES)) == 0


@pytest.mark.parametrize("cells", [(), ("ASC-H",), ("AGC", "16"), ("AIS", *NEGATIVES)])
def test_a_case_outside_the_paper_has_no_pattern(cells):
    assert pattern_of(results(*cells)) is None


def test_codes_and_features_are_the_same_thing():
    random = np.random.default_rng(0)
    features = np.column_stack([random.integers(1, 6, 500), random.integers(0, 2, (500, 17))])
    assert (features_of(codes_of(features)) == features).all()
