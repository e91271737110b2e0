"""Build the sequence simulator that a scenario's `generator` and its settings describe."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from evobatch.codon.frequencies import build_mutation_model
from evobatch.codon.genetic_code import GeneticCode, get_genetic_code
from evobatch.codon.models.catalogue import ALL_COMPONENTS_OPTIONS, get_model
from evobatch.codon.models.labelling import assign_branch_classes
from evobatch.codon.models.pgbsm import COMPONENTS
from evobatch.codon.mutation import GoldmanYang, MutationModel
from evobatch.codon.neutral_model import NeutralModel
from evobatch.codon.reading_frame import build_codon_alignment
from evobatch.codon.simulation.alignments import (
    check_marked_branches,
    check_parameter_values,
    check_proportions,
)
from evobatch.codon.simulation.mutation_selection import MutationSelectionSimulator, StringencyDistribution
from evobatch.codon.site_fitness.sources import FitnessSource, count_cooccurrences
from evobatch.codon.site_fitness.tables import (
    MTDNA_FITNESS_PATH,
    load_mtdna_cooccurrences,
    read_fitness_table,
)
from evobatch.errors import InputError, prefix_errors
from evobatch.formats.molecular.sequence_files import read_sequences
from evobatch.numerics.arrays import BoolArray
from evobatch.phylo.labels import encode_branch_labels, label_branches
from evobatch.phylo.tree import Tree
from evobatch.studies.simulations import (
    MUTATION_SELECTION_GENERATORS,
    ScenarioSettings,
    SiteShareSettings,
)
from evobatch.studies.simulations.stored_fit import StoredFit
from evobatch.studies.simulations.worker import CodonModelSimulator

MUTATION_SELECTION_KEYS = (
    "double_changes",
    "triple_changes",
    "stringency",
    "cw_peak_shift",
    "scaling",
    "shared_fitness",
)


def resolve_class_proportions(scenario: ScenarioSettings) -> dict[str, float]:
    """Return the site proportion of each shifting class, from `shares` or `affected` in `scenario`.

    The keys are among "cw", "rcw", "bw" and "convergent", the classes of sites whose selection changes with
    the trait. Raises `InputError` if both settings are given, or `affected_classes` without `affected`.
    """
    proportions = scenario.shares.model_dump(exclude_none=True)
    if scenario.affected is None:
        if scenario.affected_classes:
            raise InputError(
                f"affected_classes=[{','.join(scenario.affected_classes)}] needs `affected`, "
                "the proportion of sites to divide among them."
            )
        return proportions
    if proportions:
        raise InputError(f"Give either affected={scenario.affected:g} or shares={proportions}, not both.")
    affected_classes = set(scenario.affected_classes or scenario.components)
    return {
        name: scenario.affected * (name in affected_classes) / len(affected_classes)
        for name in SiteShareSettings.model_fields
    }


def build_simulator(
    scenario: ScenarioSettings, stored_fit: StoredFit | None, tree: Tree, marked_branches: BoolArray
) -> CodonModelSimulator | MutationSelectionSimulator:
    """Return the simulator for `scenario.generator`, with defaults from `stored_fit` if there is one.

    `marked_branches` is the mask of the branches of `tree` on which sites shift.
    """
    genetic_code = get_genetic_code(scenario.genetic_code or (stored_fit.genetic_code if stored_fit else 1))
    frequencies = np.array(
        scenario.frequencies or (stored_fit.position_frequencies if stored_fit else np.ones((3, 4))), float
    )
    frequencies /= frequencies.sum(axis=1, keepdims=True)
    estimates = stored_fit.estimates if stored_fit else {}
    kappa, class_proportions = (
        scenario.kappa or estimates.get("kappa", 2.0),
        resolve_class_proportions(scenario),
    )
    check_proportions({f"shares.{name}": proportion for name, proportion in class_proportions.items()})
    check_marked_branches(class_proportions, marked_branches)
    _reject_unused_settings(scenario, class_proportions)
    if scenario.generator in MUTATION_SELECTION_GENERATORS:
        return MutationSelectionSimulator(
            _load_fitness_source(scenario, genetic_code),
            genetic_code,
            frequencies,
            kappa,
            alpha=scenario.double_changes,
            beta=scenario.triple_changes,
            stringency=StringencyDistribution(**scenario.stringency.model_dump()),
            class_proportions=class_proportions,
            has_cw_peak_shift=scenario.cw_peak_shift,
            is_median_scaled=scenario.scaling == "median",
        )
    model, settings = (
        get_model(scenario.generator),
        {**scenario.model_dump(), **(stored_fit.settings if stored_fit else {})},
    )
    neutral_model = NeutralModel.from_parameter_names(estimates | scenario.parameters)
    model_options = replace(
        ALL_COMPONENTS_OPTIONS,
        site_classes=settings["site_classes"],
        beta_classes=settings["beta_classes"],
        nucleotide_model=neutral_model.nucleotide_model,
        multinucleotide_changes=neutral_model.has_multinucleotide_changes,
        synonymous_rate_classes=neutral_model.rate_class_count,
        tests_foreground=bool(marked_branches.any()) and (not stored_fit or any(stored_fit.branch_labels)),
    )
    branch_labels = None
    if stored_fit and stored_fit.settings.get("background"):
        raise InputError(f"fit={scenario.fit} used `background`, and so it cannot be simulated.")
    if model.branch_partition in ("labels", "per_branch", "tested"):
        is_labelled = np.array_equal(encode_branch_labels(tree) > 0, marked_branches)
        labelled_tree = tree if is_labelled else label_branches(tree, marked_branches)
        model_options, branch_labels = assign_branch_classes(
            model, model_options, labelled_tree, encode_branch_labels(labelled_tree)
        )
    mixture = model.build_mixture(model_options)
    available_values = {f"pi_{name}": 0.0 for name in COMPONENTS} | estimates | {"kappa": kappa}
    available_values |= {f"pi_{name}": proportion for name, proportion in class_proportions.items()}
    parameter_values = {
        parameter.name: available_values[parameter.name]
        for parameter in mixture.parameters
        if parameter.name in available_values
    }
    with prefix_errors("parameters"):
        check_parameter_values(
            scenario.generator,
            mixture,
            parameter_values | scenario.parameters,
            marked_branches if branch_labels is None else branch_labels > 0,
        )
    default_frequency_model = (
        stored_fit.settings.get("codon_frequencies") if stored_fit else scenario.codon_frequencies
    ) or model.default_codon_frequencies
    frequency_model = scenario.generator_frequencies or default_frequency_model
    if (
        stored_fit
        and stored_fit.codon_frequencies is not None
        and frequency_model == default_frequency_model == "f61"
        and not (scenario.frequencies or scenario.genetic_code)
    ):
        mutation: MutationModel = GoldmanYang(genetic_code, stored_fit.codon_frequencies)
    else:
        mutation = build_mutation_model(frequency_model, genetic_code, frequencies)
    return CodonModelSimulator(
        scenario.generator, parameter_values | scenario.parameters, mutation, model_options, branch_labels
    )


def _reject_unused_settings(scenario: ScenarioSettings, class_proportions: Mapping[str, float]) -> None:
    """Raise `InputError` if `scenario` has a setting that its generator ignores: a likely mistake.

    `class_proportions` holds the scenario's proportion of sites in each shifting class, by class name.
    """
    generator, fields = scenario.generator, ScenarioSettings.model_fields
    unused_keys = (
        ["parameters", "generator_frequencies"]
        if generator in MUTATION_SELECTION_GENERATORS
        else list(MUTATION_SELECTION_KEYS)
    )
    unused_keys += ["fitness_alignment"] * (generator != "msmmtdna") + ["fitness_table"] * (
        generator != "mstgdr"
    )
    offending_keys = [key for key in unused_keys if getattr(scenario, key) != fields[key].default]
    if (
        any(class_proportions.values())
        and generator not in MUTATION_SELECTION_GENERATORS
        and not get_model(generator).has_change_maps
    ):
        offending_keys.append("shares")
    if class_proportions.get("convergent") and generator not in MUTATION_SELECTION_GENERATORS:
        offending_keys.append("convergent sites")
    if offending_keys:
        raise InputError(f"generator={generator} has no use for {', '.join(offending_keys)}.")


def _load_fitness_source(scenario: ScenarioSettings, genetic_code: GeneticCode) -> FitnessSource:
    """Return the source of site fitnesses for `scenario`: its table, its alignment, or the bundled data.

    The alignment is translated with `genetic_code`.
    """
    if scenario.fitness_table:
        return read_fitness_table(scenario.fitness_table)
    if scenario.fitness_alignment:
        sequences = read_sequences(scenario.fitness_alignment)
        with prefix_errors(scenario.fitness_alignment):
            return count_cooccurrences(build_codon_alignment(sequences, genetic_code=genetic_code.number)[0])
    return _load_bundled_fitness_source(scenario.generator)


@cache
def _load_bundled_fitness_source(generator: str) -> FitnessSource:
    """Return the bundled mammalian mtDNA fitness source for `generator`, "mstgdr" or "msmmtdna"."""
    if generator == "mstgdr":
        return read_fitness_table(MTDNA_FITNESS_PATH)
    return load_mtdna_cooccurrences()
