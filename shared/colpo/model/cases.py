"""Cases whose histology is known: what models are trained and judged on."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from colpo.domain.findings import Results
from colpo.domain.vocabulary import CIN2_PLUS, Grade
from colpo.model.features import code_of, features_of, pattern_of
from colpo.model.networks import Floats, Integers, Mask
from colpo.model.tally import Tally

GRADES = tuple(Grade)
SPLITS = ("train", "validation", "test")


def is_cin2_plus(grades: Integers) -> Mask:
    return np.array([grade in CIN2_PLUS for grade in GRADES])[grades]


class LabelledCase(NamedTuple):
    results: Results
    grade: Grade
    patient_id: str | None = None
    # How many cases this one stands for, where only some were verified.
    weight: float = 1.0
    split: str | None = None
    specimen_id: str | None = None


@dataclass(frozen=True, eq=False)
class LabelledCases:
    """Columns with one entry a case. Results repeat, so each distinct set is kept once."""

    distinct: tuple[Results, ...]
    kinds: Integers  # Places in `distinct`.
    grades: Integers  # Places in `GRADES`.
    patients: Integers  # Equal for one woman's cases.
    weights: Floats
    splits: Integers  # Places in `SPLITS`, or -1.
    source: str
    # Made up from published tables, not observed.
    reconstructed: bool = False
    # Why they cannot stand for all the lab's cases, if they cannot.
    caution: str | None = None

    @classmethod
    def collect(
        cls, cases: Iterable[LabelledCase], source: str, reconstructed: bool = False
    ) -> Self:
        kinds: dict[Results, int] = {}
        patients: dict[str | int, int] = {}
        rows = (
            (
                kinds.setdefault(case.results, len(kinds)),
                GRADES.index(case.grade),
                patients.setdefault(case.patient_id or place, len(patients)),
                case.weight,
                SPLITS.index(case.split) if case.split in SPLITS else -1,
            )
            for place, case in enumerate(cases)
        )
        table = np.fromiter(rows, dtype="i8, i8, i8, f8, i8")
        kind, grade, patient, weight, split = (table[f"f{column}"] for column in range(5))
        return cls(tuple(kinds), kind, grade, patient, weight, split, source, reconstructed)

    def __len__(self) -> int:
        return len(self.kinds)

    def take(self, rows: ArrayLike) -> Self:
        """The cases at these places, or where this mask is true."""
        chosen = np.asarray(rows)
        used, kinds = np.unique(self.kinds[chosen], return_inverse=True)
        return replace(
            self,
            distinct=tuple(self.distinct[kind] for kind in used),
            kinds=kinds,
            grades=self.grades[chosen],
            patients=self.patients[chosen],
            weights=self.weights[chosen],
            splits=self.splits[chosen],
        )

    @cached_property
    def cin2_plus(self) -> Mask:
        return is_cin2_plus(self.grades)

    @property
    def weighted(self) -> bool:
        return bool((self.weights != 1).any())

    @cached_property
    def codes(self) -> Integers:
        """Each case's code, or -1 unless all 18 features are known."""
        codes = (code_of(results) for results in self.distinct)
        return np.fromiter((-1 if code is None else code for code in codes), np.int64)[self.kinds]

    def having(self, test: Callable[[Results], object]) -> Mask:
        return np.array([bool(test(each)) for each in self.distinct], dtype=bool)[self.kinds]

    def scorable(self) -> Self:
        """Without the cases of which a model has nothing to say."""
        return self.take(self.having(pattern_of))

    def with_five_assays(self) -> Self:
        """Pooled HPV results count here: leaving them out would leave out positives alone."""
        return self.take(self.having(all)).scorable()

    def fully_typed(self) -> Self:
        """The cases with all 18 features known, as the paper's were."""
        return self.take(self.codes >= 0)

    def features(self) -> Floats:
        """The 18 features of fully typed cases."""
        if (self.codes < 0).any():
            raise ValueError("only fully typed cases have features")
        return features_of(self.codes)

    def tally(self, features: Floats | None = None) -> Tally:
        """On the paper's 18 features, unless others are given."""
        columns = self.features() if features is None else features
        return Tally.of(columns, self.grades, self.weights, len(GRADES))

    def count_grades(self) -> dict[Grade, int]:
        counts = np.bincount(self.grades, minlength=len(GRADES))
        return dict(zip(GRADES, counts.tolist(), strict=True))

    def describe(self) -> dict[str, Any]:
        """For a model's card."""
        return {
            "source": self.source,
            "reconstructed": self.reconstructed,
            "caution": self.caution,
            "sha256": self.sha256(),
            "cases": len(self),
            "fully_typed": int((self.codes >= 0).sum()),
            "weighted": self.weighted,
            "histology": {grade.value: count for grade, count in self.count_grades().items()},
        }

    def sha256(self) -> str:
        """Of the results, histology and weights, whatever the rows' order, ids and spelling."""
        texts = [json.dumps(results.as_text()) for results in self.distinct]
        rows = zip(self.kinds.tolist(), self.grades.tolist(), self.weights.tolist(), strict=True)
        tally = Counter((texts[kind], grade, round(weight, 6)) for kind, grade, weight in rows)
        return sha256(json.dumps(sorted(tally.items())).encode()).hexdigest()
