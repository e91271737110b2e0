"""The hypotheses and options of the trait test. Settings import this module, so it loads no kernel."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evobatch.errors import InputError


class Hypothesis(NamedTuple):
    """The description of one way in which sites can respond to a trait."""

    component: str  # the most similar site class of the PG-BSM
    finding: str  # completes "sites that ..."; `rarer` says that the trait has one of its rarer states
    margin: float = 0.15  # replaces `LOG_RATIO_MARGIN` when only some of `HYPOTHESES` are tested


HYPOTHESES = {
    "cw": Hypothesis("cw", "change more often {contrast}"),
    "rcw": Hypothesis("rcw", "change less often {contrast}"),
    # It weights only a few branches, so its statistic depends most on which ones they are.
    "bw": Hypothesis("bw", "change on the branches where the trait changed", margin=0.3),
    "convergent_cw": Hypothesis("cw", "converge on one amino acid {contrast}"),
    "convergent_bw": Hypothesis("bw", "converge on one amino acid on the branches where the trait changed"),
}
# A scan adds one more hypothesis about sites, for continuous traits, and two about the whole gene.
RESIDUE_HYPOTHESIS, RATE_HYPOTHESIS, LOSS_HYPOTHESIS = "residue", "rate", "loss"
SITE_HYPOTHESES = HYPOTHESES | {
    RESIDUE_HYPOTHESIS: Hypothesis("residue", "have amino acids that predict the trait's value")
}
SCAN_HYPOTHESES = (*SITE_HYPOTHESES, RATE_HYPOTHESIS, LOSS_HYPOTHESIS)
# The limit is the same for any run of up to 1,000 tests, so that the p-values do not depend on its size.
DEFAULT_MAX_SIMULATIONS = 49_999
# The automatic limit lets a single true positive reach a q-value of the significance level over this.
Q_VALUE_SAFETY_FACTOR = 2.5
# A simulated trait counts against a gene if its log likelihood ratio is within this of the observed one.
# Smaller differences reflect the traits' branches, so one trait could outrank the rest in many genes.
LOG_RATIO_MARGIN = 0.05
# The simulated traits' statistics are counted in bins that start here, and widen away from zero.
HISTOGRAM_BIN_STARTS = np.sinh(np.arange(-64, 129) / 16)


@dataclass(frozen=True, kw_only=True)
class TraitTestOptions:
    """The hypotheses, stopping rule and thresholds of a `TraitTester`."""

    hypotheses: tuple[str, ...] = tuple(HYPOTHESES)
    max_simulations: int = DEFAULT_MAX_SIMULATIONS  # the limit on simulated traits
    stop_after: int = 100  # stop once this many simulated traits have reached the observed statistic
    significance: float = 0.05  # the level of a gene's test, and the false discovery rate of its sites
    false_discoveries: float = 1.0  # the limit on the expected number of false sites
    mask_suspects: bool = True
    tests_hypotheses_separately: bool = False  # False: per-hypothesis p-values use only the first simulations


def get_margin(hypotheses: Collection[str]) -> float:
    """Return the margin of a gene's log likelihood ratio that averages over the named `hypotheses`.

    Differences between traits partly cancel over all of `HYPOTHESES`. A subset takes its widest margin.
    """
    if set(hypotheses) >= set(HYPOTHESES):
        return LOG_RATIO_MARGIN
    return max((SITE_HYPOTHESES[name].margin for name in hypotheses), default=0.0)


def resolve_max_simulations(test_count: int, significance: float, requested: int | None = None) -> int:
    """Return a limit on simulated traits at which a single true positive can still reject.

    The result is `requested` if that is given, and otherwise at least `DEFAULT_MAX_SIMULATIONS`.

    Parameters
    ----------
    test_count
        The number of tests that the q-values adjust for.
    significance
        The q-value at which a test rejects.
    requested
        The `replicates` setting, or None to choose the limit automatically.

    Raises
    ------
    InputError
        If `requested` is too small for any q-value to reach `significance`.
    """
    if requested is None:
        return max(DEFAULT_MAX_SIMULATIONS, math.ceil(Q_VALUE_SAFETY_FACTOR * test_count / significance) - 1)
    if requested < (minimum := math.ceil(round(test_count / significance, 6)) - 1):
        scope = f" among {test_count:,} tests" * (test_count > 1)
        raise InputError(
            f"replicates={requested} is too few: no p-value could be below "
            f"1/{requested + 1:,}, so one true gene{scope} "
            f"could not reach q ≤ {significance:g}. Allow at least {minimum:,}, or leave `replicates` out."
        )
    return requested
