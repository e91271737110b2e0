"""Haploid walks under strong selection and weak mutation, or SSWM (Weinreich et al. 2006).

A genotype is a bit mask of its mutations. One mutation fixes at a time, and only if it raises fitness.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evobatch.fgm.orders.branching import solve_survival_exponent
from evobatch.numerics.jit import jit_inline, jit_kernel_inline, jit_no_alloc

FIXATION_RULES = ("equal", "greedy", "proportional", "kimura", "wright_fisher")
EQUAL, GREEDY, PROPORTIONAL, KIMURA, WRIGHT_FISHER = range(len(FIXATION_RULES))
# These rules depend only on fitness ranks, so any increasing function of fitness gives the same result.
RANK_BASED_RULES = ("equal", "greedy")
# Keeps the weight of a step out of a lethal genotype finite.
MAX_STEP_GAIN = 50.0


class FixationRule(NamedTuple):
    """The rule that gives each beneficial mutation its relative probability of fixing next."""

    rule_index: int  # index into FIXATION_RULES
    population_size: float
    has_reversions: bool  # whether beneficial back mutations compete with the forward ones


def make_fixation_rule(name: str, *, population_size: float, reversions: bool = False) -> FixationRule:
    """Return the rule `name`, one of FIXATION_RULES, for `population_size` haploids.

    With `reversions`, beneficial back mutations compete with forward mutations.
    """
    return FixationRule(FIXATION_RULES.index(name), float(population_size), reversions)


@jit_no_alloc
def compute_step_weight(gain: float, rule: FixationRule) -> float:
    """Return a mutant's fixation probability under `rule`, up to a constant, from its log fitness `gain` > 0.

    `gain` is the mutant's log fitness minus the resident's. With s = exp(gain) - 1, the result is 1 for
    "equal" and "greedy", s for "proportional", and otherwise (1 - exp(-θ)) / (1 - exp(-Nθ)), where N is the
    rule's population size, and θ is 2s for "kimura" or the exponent of the branching process.
    """
    if rule.rule_index <= GREEDY:
        return 1.0
    gain = min(gain, MAX_STEP_GAIN)
    if rule.rule_index == PROPORTIONAL:
        return math.expm1(gain)
    # Kimura's 2s is the weak-selection limit of the branching process's exponent.
    exponent = 2.0 * math.expm1(gain) if rule.rule_index == KIMURA else solve_survival_exponent(gain)
    return math.expm1(-exponent) / math.expm1(-exponent * rule.population_size)


@jit_kernel_inline
def fill_step_probabilities(
    log_fitness: NDArray[np.float64],
    genotype: int,
    rule: FixationRule,
    step_probabilities: NDArray[np.float64],
) -> None:
    """Compute the probability that each locus of `genotype` changes next (equation 4 of the supplement).

    Parameters
    ----------
    log_fitness
        Log fitness of every genotype, with shape (2^loci,).
    genotype
        Bit mask of the current genotype.
    rule
        Fixation rule.
    step_probabilities
        Output, with shape (loci,). It is all zero if no permitted mutation is beneficial.
    """
    current_log_fitness = log_fitness[genotype]
    for locus in range(len(step_probabilities)):
        gain = log_fitness[genotype ^ (1 << locus)] - current_log_fitness
        is_allowed = rule.has_reversions or not (genotype >> locus) & 1
        step_probabilities[locus] = gain if is_allowed and gain > 0.0 else 0.0
    convert_gains_to_probabilities(step_probabilities, rule)


@jit_inline
def convert_gains_to_probabilities(gains: NDArray[np.float64], rule: FixationRule) -> None:
    """Replace the log fitness `gains` of competing steps, in place, by their probabilities under `rule`.

    `gains` has shape (steps,), with 0 for a step that is not permitted. If no gain is positive, it is left
    unchanged.
    """
    max_gain = 0.0
    for gain in gains:
        max_gain = max(max_gain, gain)
    if max_gain == 0.0:
        return
    total = 0.0
    for locus in range(len(gains)):
        if rule.rule_index == GREEDY and gains[locus] < max_gain:
            gains[locus] = 0.0
        elif gains[locus] > 0.0:
            gains[locus] = compute_step_weight(gains[locus], rule)
            total += gains[locus]
    for locus in range(len(gains)):
        gains[locus] /= total


@jit_inline
def count_loci(genotype_count: int) -> int:
    """Return ceil(log2(`genotype_count`)), the number of biallelic loci that give that many genotypes."""
    loci = 0
    while 1 << loci < genotype_count:
        loci += 1
    return loci
