"""The training cases as a case's neighbours: what they suggest for its unknown features."""

from typing import NamedTuple

import numpy as np

from colpo.domain.vocabulary import Assay
from colpo.model.features import ASSAY_BITS, BIT, Reading, single_bits
from colpo.model.networks import Floats, Integers

_PAP = ASSAY_BITS[Assay.PAP]
# A training case is like another if it has the same Pap and at most this many other differences.
_MOST_DIFFERENCES = 1
# How much less a training case counts for each difference.
_DISCOUNT = 0.05
# Enough to hold nearly all the weight, and few enough that a large model stays quick.
_MOST_COMPLETIONS = 64


class Completions(NamedTuple):
    """Fully known cases that a partly known one may be."""

    codes: Integers
    chances: Floats


class Neighbours:
    def __init__(self, codes: Integers, weights: Floats) -> None:
        self.codes = codes
        self.weights = weights
        # The commonest first.
        self._bits = sorted(BIT.values(), key=lambda bit: -weights[codes & bit > 0].sum())

    def unfamiliar(self, known: Reading) -> bool:
        changed = self.codes ^ self._fitted(known)
        alike = (np.bitwise_count(changed) <= _MOST_DIFFERENCES) & (changed & _PAP == 0)
        return not alike.any()

    def completions(self, known: Reading) -> Completions:
        """Each training case lends its values for the open features; the most alike count most."""
        if not known.open:
            return Completions(np.array([known.present]), np.ones(1))
        fitted = self._fitted(known)
        lent = self.weights * _DISCOUNT ** np.bitwise_count(self.codes ^ fitted).astype(float)
        codes, places = np.unique(fitted, return_inverse=True)
        chances = np.bincount(places, lent)
        kept = np.argsort(-chances, kind="stable")[:_MOST_COMPLETIONS]
        return Completions(codes[kept], chances[kept] / chances[kept].sum())

    def _fitted(self, known: Reading) -> Integers:
        """Each training case, changed as little as it takes to agree with what is known."""
        fitted = self.codes & known.open | known.present
        for group in known.groups:
            commonest = min(single_bits(group), key=self._bits.index)
            fitted[fitted & group == 0] |= commonest
        return fitted
