import pytest
from hypothesis import given
from hypothesis import strategies as st

from colpo.domain.cases import assemble
from tests.support.pipeline import event
from tests.support.strategies import case_events


def pap(result, hour, status="final", **fields):
    return event("pap", result, hour=hour, status=status, **fields)


CONFLICT = "conflict: HSIL | NILM"


@pytest.mark.parametrize(
    ("events", "result"),
    [
        ([pap("NILM", 0), pap("WNL", 1)], "NILM"),
        ([pap("NILM", 0), pap("HSIL", 1)], CONFLICT),
        ([pap("NILM", 0), pap("HSIL", 1, "corrected")], "HSIL"),
        ([pap("NILM", 0), pap("HSIL", 0, "corrected")], "HSIL"),
        ([pap("NILM", 1), pap("HSIL", 0, "corrected")], CONFLICT),
        ([pap("NILM", 1, "corrected"), pap("HSIL", 1, "corrected")], CONFLICT),
        ([pap("HSIL", 1, "corrected"), pap("NILM", 2, "corrected")], "NILM"),
        ([pap("NILM", 0), pap(None, 1, "cancelled")], None),
        ([pap("NILM", 2), pap(None, 1, "cancelled")], "NILM"),
        ([pap("NILM", 1), pap(None, 1, "cancelled")], "conflict: NILM"),
        ([pap("NILM", 1), pap("NILM", 1, "cancelled")], None),
        ([pap("NILM", 0), pap("HSIL", 0), pap("NILM", 1, "cancelled")], "HSIL"),
        ([pap("NILM", 0), pap(None, 1, "cancelled", patient_id="P2")], "NILM"),
        ([pap("NILM", 0, patient_id=None), pap(None, 1, "cancelled")], None),
        ([pap("NILM", 0), pap("HSIL", 1, "corrected"), pap(None, 2, "cancelled")], None),
        ([pap("NILM", 0), event("p16", None, hour=1, status="cancelled")], "NILM"),
        ([pap("NILM", 0), event("p16", "positive", hour=1, status="corrected")], "NILM"),
        ([pap("HSIL", 0, patient_id=None), pap("NILM", 0), pap(None, 1, "cancelled")], "HSIL"),
        ([pap("HSIL", 0, "preliminary")], None),
        ([pap("NILM", 0), pap("HSIL", 1, "preliminary")], "NILM"),
        ([pap("unsatisfactory", 0)], "unsatisfactory"),
        ([pap("unsatisfactory", 1), pap("NILM", 0)], "NILM"),
        ([pap("NILM", 0), pap("unsatisfactory", 1, "corrected")], "unsatisfactory"),
    ],
)
def test_which_result_counts(events, result):
    assert assemble(events).evidence.as_text().get("pap") == result


def test_a_percentage_agrees_with_its_word():
    case = assemble([event("flow", 2.1), event("flow", "positive"), event("flow", "invalid")])
    assert case.evidence.as_text() == {"flow": "positive"}


def test_cancelling_a_genotype_leaves_the_pooled_positive():
    reports = [event("hpv_dna", "positive"), event("hpv_dna", "16")]
    cancel = lambda result: event("hpv_dna", result, hour=1, status="cancelled")  # noqa: E731
    assert assemble([*reports, cancel("16")]).evidence.as_text() == {"hpv_dna": "positive"}
    assert assemble([*reports, cancel("positive")]).evidence.as_text() == {}


@pytest.mark.parametrize(
    ("events", "patients"),
    [
        ([pap("NILM", 0), event("p16", "negative", patient_id=None)], {"P1"}),
        ([pap("NILM", 0), event("p16", "negative", patient_id="P2")], {"P1", "P2"}),
        ([pap("NILM", 0), event("p16", "invalid", patient_id="P2")], {"P1"}),
        ([pap("NILM", 0), pap("NILM", 1, "corrected", patient_id="P2")], {"P2"}),
        ([pap("unsatisfactory", 0)], {"P1"}),
        ([pap("NILM", 0), pap("HSIL", 1, "corrected", patient_id=None)], {"P1"}),
        ([pap("NILM", 0), pap(None, 1, "cancelled")], set()),
    ],
)
def test_who_is_the_patient(events, patients):
    case = assemble(events)
    assert (case.patients, case.evidence.two_patients) == (patients, len(patients) > 1)


def test_histology_alone_is_no_case():
    assert assemble([event("histology", "CIN3")]) is None


@given(case_events(), st.data())
def test_order_and_repeats_do_not_matter(events, data):
    repeats = data.draw(st.lists(st.sampled_from(events), max_size=5))
    assert assemble(data.draw(st.permutations(events + repeats))) == assemble(events)
