"""The task for one replicate: simulate an alignment, analyse it, and score it against the true classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evobatch.association.options import TraitTestOptions
from evobatch.association.trait_test import TraitTester
from evobatch.codon.analysis import GeneAnalyser
from evobatch.codon.confirmation import confirm_tests
from evobatch.codon.diagnostics import select_warnings
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.codon.models.branch_site import FOREGROUND_CLASS_NAMES
from evobatch.codon.models.catalogue import (
    ALL_COMPONENTS_OPTIONS,
    collect_site_reports,
    find_component_model,
    get_model,
)
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.models.mixture import SiteClass
from evobatch.codon.models.pgbsm import COMPONENTS, PGBSM
from evobatch.codon.mutation import MutationModel
from evobatch.codon.processes import compute_mean_omega, list_components
from evobatch.codon.significance import select_by_false_discoveries
from evobatch.codon.simulation import alignments
from evobatch.codon.simulation.alignments import SimulatedAlignment
from evobatch.codon.simulation.mutation_selection import MutationSelectionSimulator
from evobatch.codon.site_fitness.sources import count_amino_acids
from evobatch.codon.traits.site_calls import SiteCall, call_sites, get_calibrated_p_value
from evobatch.codon.traits.substitution_mapping import SubstitutionMapper
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.numerics.blas_threads import limit_blas_threads
from evobatch.phylo.alignment import format_fasta
from evobatch.phylo.tree import Tree
from evobatch.studies.common.codon_variables import build_analysis_block
from evobatch.study_interface import Block

SHIFTING_CLASSES = (*COMPONENTS, "convergent", *FOREGROUND_CLASS_NAMES)
# The component for all sites that the trait test discovers, regardless of their inferred shift class.
ANY_COMPONENT = "any"


@dataclass(frozen=True, eq=False)
class CodonModelSimulator:
    """A codon model with parameter values, which has the interface of `MutationSelectionSimulator`."""

    model_name: str
    parameter_values: Mapping[str, float]
    mutation: MutationModel
    model_options: ModelOptions = ALL_COMPONENTS_OPTIONS
    branch_labels: IntArray | None = None  # by branch, for a model with a branch class for each label

    @property
    def site_classes(self) -> list[SiteClass]:
        """The site classes of the model at `parameter_values`."""
        return (
            get_model(self.model_name).build_mixture(self.model_options).build_classes(self.parameter_values)
        )

    @property
    def has_shifts(self) -> bool:
        """Whether a site class with positive weight has different processes on different branches."""
        return any(
            site_class.weight > 0
            and len({tuple(list_components(process)) for process in site_class.processes}) > 1
            for site_class in self.site_classes
        )

    def simulate(
        self, *, fitness_generator: np.random.Generator | None, **arguments: Any
    ) -> SimulatedAlignment:
        """Return an alignment with its true site classes, simulated with the keyword `arguments`.

        They are `tree`, `site_count`, the random `generator` and the branch mask `marked`, which
        `branch_labels` replaces if set. `fitness_generator` is ignored, because a codon model has no
        site-specific fitnesses.
        """
        mixture = get_model(self.model_name).build_mixture(self.model_options)
        arguments |= {} if self.branch_labels is None else {"marked": self.branch_labels}
        return alignments.simulate_model(mixture, self.parameter_values, mutation=self.mutation, **arguments)


@dataclass(frozen=True, eq=False)
class SimulationDesign:
    """Everything that a worker needs to simulate and analyse one scenario, with all input files read."""

    simulator: CodonModelSimulator | MutationSelectionSimulator
    tree: Tree  # marked with the foreground that branch-site models are given
    marked_branches: BoolArray  # mask of the branches on which sites shift
    site_count: int
    tip_states: tuple[str, ...]  # by tip: the trait that is analysed; "" is unknown
    trait_codes: NDArray[np.int64] | None  # `tip_states` as integers; None with fewer than two states
    is_true_trait: bool  # whether the analysed trait is the one that generated the shifts
    analysis_options: AnalysisOptions | None  # None if the alignments are not analysed
    trait_test_options: TraitTestOptions | None
    random_key: int
    has_shared_fitness: bool

    def simulate(self, replicate: int) -> SimulatedAlignment:
        """Return the alignment with the index `replicate`, which does not depend on other replicates."""
        return self.simulator.simulate(
            tree=self.tree,
            site_count=self.site_count,
            marked=self.marked_branches,
            generator=np.random.default_rng([self.random_key, replicate, 1]),
            fitness_generator=np.random.default_rng([self.random_key, 0, 2])
            if self.has_shared_fitness
            else None,
        )


def run_replicate(design: SimulationDesign, replicate: int, include_fasta: bool) -> dict[str, Any]:
    """Simulate and analyse the alignment with the index `replicate` of `design`.

    Returns
    -------
    dict
        `block`: the true site classes and any fits, tests and discovery counts, by variable name and
        without the scenario and replicate dimensions. `fasta`: the alignment as FASTA text if
        `include_fasta`, and otherwise "".
    """
    simulated = design.simulate(replicate)
    block: Block = {
        "site": simulated.alignment.site_numbers,
        "site_class": simulated.site_class_indices.astype(np.int8),
        "class_name": list(simulated.class_names),
        "variable_sites": ((count_amino_acids(simulated.alignment) > 0).sum(axis=1) > 1).mean(),
        "substitutions": simulated.substitution_counts.sum() / design.site_count,
    }
    if design.analysis_options is not None:
        block |= _analyse_replicate(simulated, design, design.analysis_options, replicate)
    return {"block": block, "fasta": format_fasta(simulated.alignment) if include_fasta else ""}


def _analyse_replicate(
    simulated: SimulatedAlignment, design: SimulationDesign, options: AnalysisOptions, replicate: int
) -> Block:
    """Fit and test the `simulated` alignment with `options`; return its variables and discovery counts.

    `design` supplies the tree, the trait and the trait test's options. `replicate`, the alignment's index,
    seeds the trait test. The block maps names in `variables.VARIABLES` to values without the scenario and
    replicate dimensions: the fits, tests, `notes` and, where they apply, the trait test's results, the site
    posteriors, the true and false discoveries, and `top_map_matches`.
    """
    analyser, trait_result, trait_changes = GeneAnalyser(simulated.alignment, design.tree), None, None
    if design.trait_test_options and design.trait_codes is not None:
        with limit_blas_threads():
            mapper = SubstitutionMapper(analyser.get_fit_cache(options).m0_fit)
            tester = TraitTester(mapper.map_substitutions(), design.trait_test_options)
            trait_result = tester.run_test(
                design.trait_codes, np.random.default_rng([design.random_key, replicate, 3])
            )
            trait_changes = tester.fit_trait_model(design.trait_codes).most_probable_changes
    # significance=1 defers rejection to the code below, which uses the calibrated p-value if there is one.
    result = analyser.analyse(design.trait_codes, replace(options, significance=1.0), trait_changes)
    result = confirm_tests(analyser, result, options)
    p_values = {name: test.p_value for name, test in result.tests.items()}
    block = build_analysis_block(result)
    trait_test_names = AnalysisPlan(options).list_trait_tests(is_tree_labelled=any(design.tree.branch_labels))
    if p_values and (trait_result or options.confirm):
        block["chi_squared_p_value"] = [test.chi_squared_p_value for test in result.tests.values()]
    if trait_result:
        p_values |= {name: get_calibrated_p_value(name, trait_result, result) for name in trait_test_names}
        block |= {
            "p_value": list(p_values.values()),
            "origins": trait_result.origin_count,
            "site_score": trait_result.sites.score,
            "site_p_value": trait_result.sites.p_value,
        }
    if result.map_summary is not None:
        block["top_map_matches"] = np.array_equal(result.map_summary.change_maps[0], design.marked_branches)
    calls = call_sites(result, trait_result, trait_test_names, options)
    calls = {name: call for name, call in calls.items() if collect_site_reports()[name].title}
    if trait_result and PGBSM.name in p_values:
        calls[ANY_COMPONENT] = SiteCall(
            PGBSM.name, np.full(design.site_count, np.nan), trait_result.sites.is_discovered
        )
    rejecting_tests = {name for name, p_value in p_values.items() if p_value <= options.significance}
    block["notes"] = "\n".join(select_warnings(result, rejecting_tests))
    return block | (_score_discoveries(calls, rejecting_tests, simulated, design, options) if calls else {})


def _list_true_classes(component: str, design: SimulationDesign) -> list[str]:
    """Return the names of the classes of `design.simulator` whose sites are true discoveries of `component`.

    `component` names a site classification. "cw", "rcw" and "bw" match only themselves. `ANY_COMPONENT` and
    those of branch-site or clade models match every class that shifts between branches. None of these match
    a class if the analysed trait did not cause the shifts. The others match the classes that have a dN/dS
    above one on the background.
    """
    simulator = design.simulator
    site_classes = simulator.site_classes if isinstance(simulator, CodonModelSimulator) else []
    if component in COMPONENTS:  # only these components identify the class of shift
        return [component] * design.is_true_trait
    if component == ANY_COMPONENT or find_component_model(component).branch_partition not in (
        "none",
        "tested",
    ):
        labelled_names = (site_class.name for site_class in site_classes if site_class.labelled_processes)
        return [*SHIFTING_CLASSES, *labelled_names] * design.is_true_trait
    return [
        site_class.name
        for site_class in site_classes
        if any(
            weight > 0 and compute_mean_omega(process) > 1
            for weight, process in list_components(site_class.background_process)
        )
    ]


def _score_discoveries(
    calls: Mapping[str, SiteCall],
    rejecting_tests: set[str],
    simulated: SimulatedAlignment,
    design: SimulationDesign,
    options: AnalysisOptions,
) -> Block:
    """Return a block of the site posteriors, and of the true and false discoveries by component and rule.

    `calls` holds the inferred sites by component (the name of a site classification), and `simulated` their
    true classes, as the simulator of `design` defines them. Only the tests named in `rejecting_tests` make
    discoveries. The rule "default" takes the calls as they are, and "budget_only" takes the top posteriors up
    to `options.false_discoveries` expected errors.

    The keys are `component`, `rule`, `site_posterior` and `site_discovered` (site, component),
    `affected_sites` (component,), and `true_discoveries` and `false_discoveries` (component, rule).
    """
    site_class_names = simulated.get_site_class_names()
    is_affected = np.array([np.isin(site_class_names, _list_true_classes(name, design)) for name in calls])
    is_discovered = np.array(
        [
            [
                call.is_discovered,
                select_by_false_discoveries(np.nan_to_num(call.posterior), options.false_discoveries),
            ]
            for call in calls.values()
        ]
    )
    is_discovered &= np.array([call.test_name in rejecting_tests for call in calls.values()])[:, None, None]
    return {
        "component": list(calls),
        "rule": ["default", "budget_only"],
        "site_posterior": np.array([call.posterior for call in calls.values()], np.float32).T,
        "site_discovered": is_discovered[:, 0].T,
        "affected_sites": is_affected.sum(axis=1),
        "true_discoveries": (is_discovered & is_affected[:, None]).sum(axis=2),
        "false_discoveries": (is_discovered & ~is_affected[:, None]).sum(axis=2),
    }
