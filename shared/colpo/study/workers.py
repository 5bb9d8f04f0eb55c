"""Runs a study's many independent fits, on several processors, and tells how far it has come."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Workers(NamedTuple):
    jobs: int = 1
    # Called with the stage, how many of its fits are done, and how many there are.
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None

    def each(
        self, stage: str, work: Callable[[Item], Outcome], items: Sequence[Item]
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        self.progress(stage, 0, len(items))
        parallel = Parallel(self.jobs if len(items) > 1 else 1, "loky", return_as="generator")
        # One thread a fit is quicker on small matrices, and gives the same bits for any `jobs`.
        with threadpool_limits(1), parallel_config("loky", inner_max_num_threads=1):
            for outcome in parallel(delayed(work)(item) for item in items):
                outcomes.append(outcome)
                self.progress(stage, len(outcomes), len(items))
        return outcomes


ALONE = Workers()
