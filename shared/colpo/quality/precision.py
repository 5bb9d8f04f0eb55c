"""How many more unreferred women to verify, for a sensitivity of a wanted precision."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from colpo.domain.errors import ColpoError
from colpo.quality.verification import Stratum, corrected_estimates

ASSUMED_SENSITIVITY = 0.9


@dataclass(frozen=True, slots=True)
class SamplePlan:
    """A simple random sample of the unreferred women who are not yet verified."""

    verifications: int
    candidates: int
    # Of the 95% interval, from end to end, if the sample turns out as expected.
    expected_width: float
    # False if even verifying every candidate would leave the interval wider than wanted.
    reachable: bool


def verifications_needed(
    strata: Iterable[Stratum], width: float, assumed_sensitivity: float = ASSUMED_SENSITIVITY
) -> SamplePlan:
    """The smallest sample whose expected counts give an interval no wider than `width`."""
    if not (0 < width < 1 and 0 < assumed_sensitivity < 1):
        raise ColpoError("the width and the assumed sensitivity lie between 0 and 1")
    tallies = [stratum for stratum in strata if stratum.cases]
    candidates = round(sum(each.cases - each.verified for each in tallies if not each.referred))
    risks = _expected_risks(tallies, assumed_sensitivity)

    def width_with(sample: int) -> float:
        fraction = sample and sample / candidates
        after = [_after(each, risk, fraction) for each, risk in zip(tallies, risks, strict=True)]
        return corrected_estimates(after)["sensitivity"].width or 1.0

    needed = bisect_left(range(candidates), True, key=lambda sample: width_with(sample) <= width)
    return SamplePlan(needed, candidates, width_with(needed), width_with(needed) <= width)


def _expected_risks(strata: Sequence[Stratum], sensitivity: float) -> list[float]:
    """Each stratum's risk: its own, drawn by one miss in all toward what the assumption implies.

    Otherwise a lab that has seen no miss would plan for a perfect test, and verify too few.
    """
    found = sum(s.cases * s.diseased / s.verified for s in strata if s.referred and s.verified)
    if not found:
        raise ColpoError(
            "a sample cannot be sized until a referred woman is verified as diseased: choose a size"
        )
    unreferred = sum(each.cases for each in strata if not each.referred)
    misses = min(found * (1 - sensitivity) / sensitivity, unreferred / 2) or 1
    return [
        (each.diseased + each.cases / (unreferred or 1)) / (each.verified + each.cases / misses)
        for each in strata
    ]


def _after(stratum: Stratum, risk: float, fraction: float) -> Stratum:
    more = 0 if stratum.referred else (stratum.cases - stratum.verified) * fraction
    # A fraction of one verified woman would stand for more than her whole stratum.
    if stratum.verified + more < 1:
        return stratum
    return stratum._replace(
        diseased=stratum.diseased + more * risk, healthy=stratum.healthy + more * (1 - risk)
    )
