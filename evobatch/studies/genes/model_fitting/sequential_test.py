"""Sequential Monte Carlo p-values, which stop simulating early (Besag and Clifford 1991)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from evobatch.study_interface import TaskFailure

# Statistics that differ by no more than this are tied, because fits only approach their optimum.
TIE_TOLERANCE = 0.01
# The minimum number of replicates in a round, and the maximum in one task.
REPLICATES_PER_ROUND = 20
# Each task reads its gene again, so fewer replicates than this would waste work.
MIN_CHUNK_SIZE = 5


def choose_chunk_size(test_count: int) -> int:
    """Return the replicates per task for `test_count` tests.

    With few tests, the tasks must be small to occupy all workers.
    """
    return min(REPLICATES_PER_ROUND, MIN_CHUNK_SIZE * test_count)


def is_exceedance(statistic: float, observed_statistic: float) -> bool:
    """Return whether a simulated `statistic` reaches `observed_statistic`. Ties and NaN count."""
    return not statistic < observed_statistic - TIE_TOLERANCE


@dataclass
class SequentialTest:
    """The state of one sequential test, which ends after `stop_after` exceedances or `max_replicates`.

    Replicates are counted in a fixed order, so their division into tasks does not affect the p-value.
    """

    observed_statistic: float
    max_replicates: int
    stop_after: int
    replicate_count: int = 0
    exceedance_count: int = 0
    tie_count: int = 0  # exceedances that are ties
    has_failed: bool = False  # whether a task with necessary replicates gave no result

    @property
    def is_finished(self) -> bool:
        """Whether the test needs no more replicates. An observed statistic of zero needs none."""
        is_always_exceeded = is_exceedance(0.0, self.observed_statistic)
        return (
            is_always_exceeded
            or self.has_failed
            or self.exceedance_count >= self.stop_after
            or self.replicate_count >= self.max_replicates
        )

    @property
    def p_value(self) -> float:
        """The p-value from the replicates so far, or NaN if a task that was needed failed."""
        if self.has_failed:
            return math.nan
        return (
            self.exceedance_count / self.replicate_count
            if self.exceedance_count >= self.stop_after
            else (self.exceedance_count + 1) / (self.replicate_count + 1)
        )

    def plan_next_chunks(self, chunk_size: int) -> list[range]:
        """Return the replicate indices of the next round, in ranges of `chunk_size`; none once finished.

        The round has about as many replicates as are expected to be needed, but at most three times the
        number so far, and at least `REPLICATES_PER_ROUND` where `max_replicates` allows.
        """
        if self.is_finished:
            return []
        expected_remaining = (
            (self.stop_after - self.exceedance_count) * self.replicate_count / self.exceedance_count
            if self.exceedance_count
            else math.inf
        )
        end = min(
            self.max_replicates,
            self.replicate_count
            + max(REPLICATES_PER_ROUND, math.ceil(min(expected_remaining, 3 * self.replicate_count))),
        )
        return [
            range(start, min(start + chunk_size, self.max_replicates))
            for start in range(self.replicate_count, end, chunk_size)
        ]

    def add_statistics(self, statistics: Sequence[float] | TaskFailure) -> None:
        """Count the simulated `statistics` of the next chunk, or its failure, until the test is finished.

        `statistics` has one test statistic per replicate, in replicate order. The counts are updated in
        place, and statistics beyond the end of the test are ignored. A `TaskFailure` makes an unfinished
        test's p-value NaN.
        """
        if isinstance(statistics, TaskFailure):
            self.has_failed |= not self.is_finished
            return
        for statistic in statistics:
            if not self.is_finished:
                self.replicate_count += 1
                self.exceedance_count += is_exceedance(statistic, self.observed_statistic)
                self.tie_count += abs(statistic - self.observed_statistic) <= TIE_TOLERANCE
