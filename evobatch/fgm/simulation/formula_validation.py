"""Evaluate a formula on phenotypes that every run reaches, to detect undefined values before the run."""

import numpy as np

from evobatch.fgm.model import GeometricModel, compute_pair_log_fitness, draw_mutation
from evobatch.fgm.rng import RngState
from evobatch.numerics.jit import jit_alloc

TRIAL_MUTATION_COUNT = 1000


@jit_alloc
def validate_fitness_formula(model: GeometricModel, rng: RngState) -> None:
    """Evaluate the formula of `model` in generation 0, for the ancestor and for mutants drawn from `rng`.

    Mutants are evaluated as heterozygotes and as homozygotes. Call `raise_if_undefined` afterwards to report
    a fault.
    """
    phenotypes = np.zeros((2, model.dimensions))
    phenotypes[0, 0] = phenotypes[1, 0] = model.initial_distance
    for trial in range(TRIAL_MUTATION_COUNT if model.mutation_rate else 1):
        partner = phenotypes[trial % 2 if model.ploidy == 2 else 1]
        compute_pair_log_fitness(model, phenotypes[1], partner, partner, 0)
        draw_mutation(model, rng, phenotypes, 1)
        phenotypes[1, 0] += model.initial_distance
