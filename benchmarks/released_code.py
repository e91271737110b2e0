"""The simulation studies again, with the released programs' departures from their paper.

Usage: python -m benchmarks.released_code [SCENARIO ...]

It shows which differences from the published tables those departures cause; docs/simulation-results.md
lists them. None of this is offered to users, since each departure contradicts the paper's equations.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.linalg  # noqa: F401  its BLAS must be loaded before it can be limited
from threadpoolctl import threadpool_limits

from benchmarks.common import format_table
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.engine.likelihood import MixtureLikelihood
from evobatch.codon.engine.weighted_maps import WeightedMaps
from evobatch.codon.fitting.coordinates import CoordinateTransform
from evobatch.codon.fitting.estimates import summarise_fit
from evobatch.codon.fitting.fit_result import finalize_fit
from evobatch.codon.fitting.fitter import ModelFitter
from evobatch.codon.fitting.objective import LikelihoodObjective
from evobatch.codon.fitting.optimiser import run_quasi_newton
from evobatch.codon.models.analysis_plan import AnalysisOptions
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.significance import run_likelihood_ratio_test, select_by_false_discoveries
from evobatch.codon.simulation.gillespie import compute_fixation_factor
from evobatch.codon.simulation.mutation_selection import CW, STATIC, MutationSelectionSimulator
from evobatch.codon.site_fitness.sources import map_codons_to_amino_acids
from evobatch.config.grid import load_experiment
from evobatch.phylo.trait.change_maps import MIN_MAP_PROBABILITY, ChangeMapDistribution
from evobatch.phylo.trait.history import propagate_from_root
from evobatch.phylo.trait.model import DiscreteTraitModel
from evobatch.studies.simulations import scenarios

SCENARIOS = (
    "2b_msmmtdna",
    "2c_msmmtdna",
    "2d_msmmtdna_dt",
    "2e_mstgdr",
    "3b",
    "3c",
    "4d",
    "4d_no_switching",
)
REPLICATES, LEVEL, COMPONENTS = 50, 0.05, ("cw", "bw")


class ReleasedGenerator(MutationSelectionSimulator):
    def compute_mutation_rates(self):
        """Equation 12 has a further factor of two wherever fitness differs."""
        return super().compute_mutation_rates() * np.where(self.genetic_code.is_synonymous, 1.0, 2.0)

    def draw_fitness_profiles(self, count, generator):
        """The spread is that of the 20 amino acids."""
        shapes = super().draw_fitness_profiles(count, generator)
        first_codons = np.unique(map_codons_to_amino_acids(self.genetic_code), return_index=True)[1]
        spread = shapes[:, first_codons].std(axis=1, ddof=1, keepdims=True)
        return shapes * 2 * self.stringency.population_size / spread

    def draw_site_processes(self, tree, sites, generator, marked):
        """Relaxed landscapes are scrambled, and the scale is the median rate under unbiased mutation."""
        processes, roots = super().draw_site_processes(tree, sites, generator, marked)
        fitness, shifts = processes.fitness, np.arange(1, marked.sum() + 1)
        relaxed = (processes.root_fitness_rows[processes.site_class_indices == CW, None] + shifts).ravel()
        in_order = list(dict.fromkeys(self.genetic_code.amino_acids))
        fitness[relaxed] = fitness[relaxed][
            :, [in_order.index(amino_acid) for amino_acid in self.genetic_code.amino_acids]
        ]

        source, target = np.nonzero(
            steps := self.compute_mutation_rates() * self.genetic_code.difference_counts
        )
        weights = np.exp(fitness - fitness.max(axis=1, keepdims=True))
        fixation = np.vectorize(compute_fixation_factor)(fitness[:, target] - fitness[:, source])
        rates = (weights[:, source] * fixation) @ steps[source, target] / weights.sum(axis=1)
        era = propagate_from_root(tree, np.where(marked, np.cumsum(marked), -1))[:-1]
        rows = processes.root_fitness_rows[:, None] + np.outer(processes.site_class_indices != STATIC, era)
        scale = np.median(rates[rows] @ tree.branch_lengths) / tree.branch_lengths.sum()
        return processes._replace(rate_matrices=self.compute_mutation_rates()[None] / scale), roots


class ReleasedLikelihood(MixtureLikelihood):
    def compute_class_log_likelihoods(self, values, times):
        """Each site's CW or BW likelihood is multiplied by the map's prior."""
        logs, priors = (
            super().compute_class_log_likelihoods(values, times),
            np.log(self.maps.weights)[:, None],
        )
        return [*logs[: -len(COMPONENTS)], *(class_logs + priors for class_logs in logs[-len(COMPONENTS) :])]

    def compute_class_posteriors(self):
        """Maps are averaged by their priors, not their posteriors."""
        joint = [
            weight * (likelihoods[0] if len(likelihoods) == 1 else self.maps.weights @ likelihoods)
            for weight, likelihoods in zip(self.class_weights, self.scaled_class_likelihoods, strict=True)
        ]
        return joint / np.sum(joint, axis=0)


def fit_as_released(gene, trait, switching, null):
    """Fit the PG-BSM in two stages of one optimisation each, on the maps above the paper's cutoff.

    Returns the test against the fit `null`, the estimates, the site posteriors and the top map's prior.
    """
    phenotype, options = (
        DiscreteTraitModel(gene.tree, trait),
        AnalysisOptions(components=COMPONENTS, switching=switching),
    )
    fit = ModelFitter(gene.get_fit_cache(options), options, phenotype, None).fit("pgbsm_null")
    patterns = fit.objective.patterns
    coordinates = CoordinateTransform(patterns, get_model("pgbsm").build_mixture(options))
    shares = {f"pi_{name}": 0.1 * (1 - fit.parameter_values["pi0"]) for name in COMPONENTS}
    point, curvature = coordinates.encode_point(fit.parameter_values | shares, fit.branch_times), None
    for _ in range(2):
        changes, priors = ChangeMapDistribution(
            phenotype, phenotype.estimate_rate(fit.branch_times), fit.branch_times
        ).enumerate_probable_maps(MIN_MAP_PROBABILITY)
        maps = WeightedMaps(changes, priors / priors.sum())
        objective = LikelihoodObjective(patterns, coordinates, maps, phenotype)
        objective.likelihood = likelihood = ReleasedLikelihood(patterns, coordinates.mixture, maps)
        fit = finalize_fit(objective, run_quasi_newton(objective, point, curvature))
        point, curvature = fit.optimum.point, fit.optimum.hessian
    likelihood.evaluate(fit.parameter_values, fit.branch_times)
    gain = fit.log_likelihood - null.log_likelihood - null.phenotype_log_likelihood
    posteriors = likelihood.compute_class_posteriors()[-len(COMPONENTS) :, patterns.site_pattern_indices]
    test = run_likelihood_ratio_test("pgbsm_null", gain, len(COMPONENTS))
    return test, summarise_fit(fit, 0.0, False).estimates, posteriors, maps.weights[0]


def summarise_outcome(design, simulated, test, estimates, posteriors, prior):
    """Return whether `test` rejects, and the false discoveries and power by component, as a dict."""
    rejected = test.p_value <= LEVEL
    row = {"rejected": rejected, "omega2": estimates["omega2"], "prior": prior}
    for name, posterior in zip(COMPONENTS, posteriors, strict=True):
        is_discovered = (
            select_by_false_discoveries(posterior, design.analysis_options.false_discoveries) & rejected
        )
        true = (simulated.get_site_class_names() == name) & design.is_true_trait
        row[f"{name} false"] = (is_discovered & ~true).sum()
        row[f"{name} power"] = is_discovered[true].mean() if true.any() else np.nan
    return row


def build_released_design(name):
    """Return the design of the scenario `name`, with the released programs' simulator."""
    settings = load_experiment([f"experiment=pgbsm_sim{name[0]}"]).grid_points[0]
    design = scenarios.build_design(scenarios.expand_scenarios(settings)[name], settings.seed)
    stringency = replace(design.simulator.stringency, before_cw=0.01, before_bw=0.01, relaxed=0.0005)
    return replace(design, simulator=ReleasedGenerator(**vars(design.simulator) | {"stringency": stringency}))


def measure_scenario(name):
    """Return the table rows of the scenario `name`, one for each kind of likelihood."""
    design, outcomes = build_released_design(name), []
    for replicate in range(REPLICATES):
        simulated = design.simulate(replicate)
        gene = GeneAnalyser(simulated.alignment, design.tree)
        result = gene.analyse(design.trait_codes, design.analysis_options)
        fits = {
            "equations": (
                result.tests["pgbsm"],
                result.fits["pgbsm"].estimates,
                [result.sites[component].posterior for component in COMPONENTS],
                result.map_summary.prior[0],
            ),
            "released": fit_as_released(
                gene, design.trait_codes, design.analysis_options.switching, result.fits["pgbsm_null"]
            ),
        }
        outcomes += [{"fit": kind} | summarise_outcome(design, simulated, *fit) for kind, fit in fits.items()]
        if "branch_site_a" in result.tests:
            outcomes.append({"fit": "model A", "rejected": result.tests["branch_site_a"].p_value <= LEVEL})
    rows = []
    for kind, group in pd.DataFrame(outcomes).groupby("fit", sort=False):
        figures = group[["omega2", "cw false", "cw power", "bw false", "bw power", "prior"]].astype(float)
        cells = [
            f"{column.mean():.2f} ± {column.sem():.2f}" if column.count() else ""
            for _, column in figures.items()
        ]
        rows.append([name, kind, group["rejected"].sum(), *cells])
        print(rows[-1], file=sys.stderr, flush=True)
    return rows


if __name__ == "__main__":
    with threadpool_limits(1):
        rows = [row for name in sys.argv[1:] or SCENARIOS for row in measure_scenario(name)]
    header = ["Scenario", "Likelihood", f"Rejections of {REPLICATES}", "ω2"]
    print(format_table([*header, "CW false", "CW power", "BW false", "BW power", "Prior"], rows))
