"""Hypothesis strategies for untidy cases, with few enough choices that events collide."""

from hypothesis import strategies as st

from tests.support.pipeline import event, screen

_RESULTS = {
    "pap": ["NILM", "ASC-US", "HSIL", "unsatisfactory"],
    "hpv_dna": ["negative", "positive", "16", "52", "other_hr", "6", "invalid"],
    "nasba": ["negative", "positive", "18"],
    "flow": [0.3, 2.1, "positive"],
    "p16": ["negative", "positive"],
}


@st.composite
def untidy_event(draw):
    assay = draw(st.sampled_from(list(_RESULTS)))
    status = draw(st.sampled_from(["final", "corrected", "cancelled", "preliminary"]))
    results = _RESULTS[assay] + [None] * 3 * (status == "cancelled")
    return event(
        assay,
        draw(st.sampled_from(results)),
        hour=draw(st.integers(0, 2)),
        status=status,
        patient_id=draw(st.sampled_from(["P1", "P1", "P1", None, "P2"])),
    )


@st.composite
def case_events(draw):
    """Four or five normal results for specimen S1, and whatever else a lab might send."""
    return screen()[draw(st.integers(0, 1)) :] + draw(st.lists(untidy_event(), max_size=6))
