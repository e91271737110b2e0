"""Build and validate the simulation design of each scenario from its settings and input files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from evobatch.association.options import TraitTestOptions, resolve_max_simulations
from evobatch.codon.models.analysis_plan import AnalysisOptions, AnalysisPlan
from evobatch.codon.models.catalogue import get_model
from evobatch.codon.simulation.alignments import (
    check_branch_lengths,
)
from evobatch.config.schema import validate_settings
from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.molecular.sequence_files import parse_tree, read_tree
from evobatch.formats.text import compute_file_digest
from evobatch.formats.trait_tables import read_traits
from evobatch.numerics.arrays import BoolArray
from evobatch.numerics.seeds import compute_stream_key
from evobatch.phylo.labels import encode_branch_labels, label_branches
from evobatch.phylo.names import NameIndex, describe_missing_names
from evobatch.phylo.rooting import apply_rooting
from evobatch.phylo.trait.history import (
    draw_random_origins,
    find_state_changes,
    infer_best_change_map,
    infer_states_from_labels,
)
from evobatch.phylo.trait.model import encode_states
from evobatch.phylo.tree import Tree
from evobatch.results.results_io import resolve_results_path
from evobatch.studies.simulations import (
    MUTATION_SELECTION_GENERATORS,
    GeneratorSettings,
    ScenarioSettings,
    Settings,
)
from evobatch.studies.simulations.simulators import build_simulator, resolve_class_proportions
from evobatch.studies.simulations.stored_fit import StoredFit, read_stored_fit
from evobatch.studies.simulations.worker import CodonModelSimulator, SimulationDesign

MAX_CODONS = 50_000_000
MISSING_TREE_MESSAGE = """Simulation needs a tree with branch lengths. Give either
  fit=outputs/RUN/results.nc                 the fitted tree and the trait of a gene that you have analysed
  tree=species.nwk phenotypes=traits.csv     or tree=species.nwk alone, with #1 where the phenotype changes"""


def expand_scenarios(settings: Settings) -> dict[str, ScenarioSettings]:
    """Return the scenarios that `settings.only` selects, by name: the base settings with their overrides."""
    base_settings = settings.model_dump(include=set(ScenarioSettings.model_fields))
    overrides_by_name = settings.scenarios or {"default": {}}
    for prefix in settings.only:
        if not any(name.startswith(prefix) for name in overrides_by_name):
            raise InputError(
                f"only={prefix} matches none of the scenarios "
                f"{format_truncated_list(list(overrides_by_name), 30)}."
            )
    scenarios = {}
    for name, overrides in overrides_by_name.items():
        if not name.replace("_", "").replace("-", "").isalnum():
            raise InputError(f"The scenario name {name!r} may hold only letters, digits, _ and -.")
        merged_overrides = {
            key: base_settings[key] | value
            if isinstance(value, dict) and isinstance(base_settings.get(key), dict)
            else value
            for key, value in overrides.items()
        }
        scenarios[name] = validate_settings(
            ScenarioSettings, base_settings | merged_overrides, key_prefix=f"scenarios.{name}"
        )
    prefixes = (
        tuple(selector for selector in settings.only if selector not in overrides_by_name)
        if settings.only
        else ""
    )
    return {
        name: scenario
        for name, scenario in scenarios.items()
        if name in settings.only or name.startswith(prefixes)
    }


def list_input_files(scenario: ScenarioSettings) -> list[Path]:
    """Return the paths of the input files that `scenario` names."""
    fit_path = scenario.fit and resolve_results_path(scenario.fit)
    paths = (scenario.tree, scenario.phenotypes, fit_path, scenario.fitness_alignment, scenario.fitness_table)
    return [path for path in paths if path]


def build_design(scenario: ScenarioSettings, seed: int) -> SimulationDesign:
    """Read the input files of a scenario, and build everything that a worker needs to simulate it.

    Parameters
    ----------
    scenario : ScenarioSettings
        One of the results of `expand_scenarios`.
    seed : int
        The `seed` setting, from which the random origins and the replicates' random key are derived.

    Returns
    -------
    SimulationDesign
        The simulator, tree, trait and analysis options.

    Raises
    ------
    InputError
        If an input file is invalid, or the settings are inconsistent.
    """
    generating_model = None if scenario.generator in MUTATION_SELECTION_GENERATORS else scenario.generator
    stored_fit = None
    if scenario.fit:
        stored_fit = read_stored_fit(
            scenario.fit, model=generating_model, gene=scenario.gene, trait=scenario.trait
        )
    tree = _load_tree(scenario, stored_fit)
    if scenario.origins:
        if scenario.phenotypes or any(tree.branch_labels):
            raise InputError(
                f"origins={scenario.origins} draws the trait, so give no `phenotypes` "
                "and a tree with no marks."
            )
        tree = label_branches(
            tree,
            draw_random_origins(
                tree, scenario.origins, np.random.default_rng(compute_stream_key(seed, "origins"))
            ),
        )
    tip_states, marked_branches = _resolve_trait_history(scenario, tree, stored_fit)
    simulator = build_simulator(scenario, stored_fit, tree, marked_branches)
    keeps_labels = (
        any(tree.branch_labels)
        and isinstance(simulator, CodonModelSimulator)
        and simulator.branch_labels is not None
    )
    keeps_labels &= not scenario.analysed_taxa and np.array_equal(
        encode_branch_labels(tree) > 0, marked_branches
    )
    if scenario.analysed_taxa:
        tip_states = _match_tip_states(dict.fromkeys(scenario.analysed_taxa, "present"), tree, "absent")
    trait_codes = _encode_variable_trait(tip_states)
    options = replace(scenario.build_analysis_options(), tests_foreground=trait_codes is not None)
    if scenario.analyse:
        _check_trait_available(options, trait_codes)
    # The random key excludes the analysis settings, so scenarios that differ only in those share alignments.
    generator_keys = set(GeneratorSettings.model_fields) - {"shares", "affected"}
    generator_settings = scenario.model_dump(include=generator_keys, exclude_defaults=True)
    source_digests = [
        compute_file_digest(path) for path in (scenario.fitness_alignment, scenario.fitness_table) if path
    ]
    class_proportions = {
        name: proportion for name, proportion in resolve_class_proportions(scenario).items() if proportion
    }
    tree_description = [tree.parent_indices.tolist(), tree.branch_lengths.tolist(), marked_branches.tolist()]
    return SimulationDesign(
        simulator=simulator,
        tree=tree if keeps_labels else label_branches(tree, marked_branches & (not scenario.analysed_taxa)),
        marked_branches=marked_branches,
        site_count=scenario.sites,
        tip_states=tip_states,
        trait_codes=trait_codes,
        is_true_trait=not scenario.analysed_taxa,
        analysis_options=options if scenario.analyse else None,
        trait_test_options=_build_trait_test_options(scenario, options, trait_codes),
        random_key=compute_stream_key(
            seed, generator_settings, class_proportions, source_digests, tree_description
        ),
        has_shared_fitness=scenario.shared_fitness,
    )


def _build_trait_test_options(
    scenario: ScenarioSettings, options: AnalysisOptions, trait_codes: np.ndarray | None
) -> TraitTestOptions | None:
    """Return the options of the calibrated trait test for `scenario` and its analysis `options`, or None.

    The result is None unless `scenario` is analysed with `calibration=traits`, a model tests the trait, and
    the trait varies. `trait_codes` holds each tip's state as an integer, or is None if it does not vary.
    Without `analysed_taxa` the foreground is known, as that of a labelled tree is, so only the PG-BSM tests a
    trait.
    """
    trait_tests = AnalysisPlan(options).list_trait_tests(is_tree_labelled=not scenario.analysed_taxa)
    if scenario.analyse and scenario.calibration == "traits" and trait_tests and trait_codes is not None:
        return scenario.build_trait_test_options(
            max_simulations=resolve_max_simulations(1, scenario.significance)
        )
    scenario.reject_trait_test_settings()
    return None


def _load_tree(scenario: ScenarioSettings, stored_fit: StoredFit | None) -> Tree:
    """Return the tree from `scenario.tree`, else `stored_fit`, else `scenario.newick`.

    It is scaled by `scenario.tree_scale`, and rooted on `scenario.outgroup` if that is set.
    """
    if scenario.tree:
        tree = read_tree(scenario.tree)[0]
    elif stored_fit:
        tree = (
            stored_fit.tree
            if stored_fit.taxon_states
            else replace(stored_fit.tree, branch_labels=stored_fit.branch_labels)
        )
    elif scenario.newick:
        with prefix_errors("newick"):
            tree = parse_tree(scenario.newick)[0]
    else:
        raise InputError(MISSING_TREE_MESSAGE)
    tree = replace(tree, branch_lengths=tree.branch_lengths * scenario.tree_scale)
    check_branch_lengths(tree)
    if tree.tip_count * scenario.sites > MAX_CODONS:
        raise InputError(
            f"sites={scenario.sites} for {tree.tip_count:,} taxa gives "
            f"{tree.tip_count * scenario.sites:,} codons; the limit is {MAX_CODONS:,}."
        )
    needs_root = bool(scenario.phenotypes) or (
        scenario.analyse and AnalysisPlan(scenario.build_analysis_options()).needs_trait
    )
    rooted_tree = apply_rooting(
        replace(tree, branch_labels=("",) * tree.branch_count), scenario.outgroup, needs_root=needs_root
    )
    if not scenario.outgroup:
        return tree
    if any(tree.branch_labels) and not scenario.phenotypes:
        raise InputError(
            f"Rooting on outgroup={','.join(scenario.outgroup)} could change which clade a mark denotes. "
            "Mark a tree that is rooted."
        )
    return rooted_tree


def _resolve_trait_history(
    scenario: ScenarioSettings, tree: Tree, stored_fit: StoredFit | None
) -> tuple[tuple[str, ...], BoolArray]:
    """Return the trait state of each tip of `tree`, and the mask, shape (branches,), of where it changes.

    The states come from `scenario.phenotypes`, from `stored_fit`, or from the tree's labels. An unknown
    state is "".
    """
    if scenario.phenotypes:
        table = read_traits(scenario.phenotypes, tree.tip_names, [scenario.trait] if scenario.trait else [])
        if len(table.trait_names) > 1:
            raise InputError(
                f"The table has the traits {format_truncated_list(table.trait_names)}. "
                "Choose one with trait=NAME."
            )
        state_by_taxon = {taxon: row[0] for taxon, row in table.states_by_taxon.items()}
    elif stored_fit and stored_fit.taxon_states and not any(tree.branch_labels):
        state_by_taxon = stored_fit.taxon_states
    else:
        node_states = infer_states_from_labels(tree)
        # A branch-site model's foreground is every marked branch, even one below another.
        uses_all_labels = (
            scenario.generator not in MUTATION_SELECTION_GENERATORS
            and get_model(scenario.generator).needs_foreground
        )
        marked_branches = (
            encode_branch_labels(tree) > 0 if uses_all_labels else find_state_changes(tree, node_states)
        )
        return tuple(f"state{state}" for state in node_states[: tree.tip_count]), marked_branches
    tip_states = _match_tip_states(state_by_taxon, tree, None)
    trait_codes = _encode_variable_trait(tip_states)
    if trait_codes is None:
        raise InputError(
            f"The trait has the states {sorted(set(tip_states) - {''})} among the {tree.tip_count} tips "
            "of the tree; it needs at least two states."
        )
    return tip_states, infer_best_change_map(tree, trait_codes, tree.branch_lengths)


def _match_tip_states(
    state_by_taxon: Mapping[str, str], tree: Tree, default_state: str | None
) -> tuple[str, ...]:
    """Return the state of each tip of `tree` from `state_by_taxon`, or `default_state` if it is unlisted.

    Raises `InputError` for an unlisted tip if `default_state` is None, and otherwise for a listed taxon that
    is not a tip.
    """
    name_index = NameIndex(state_by_taxon)
    matched_taxa = [name_index.find(name) for name in tree.tip_names]
    unmatched_taxa = [name for name in state_by_taxon if name not in matched_taxa]
    if default_state and unmatched_taxa:
        raise InputError(
            f"analysed_taxa has unknown taxa: {describe_missing_names(unmatched_taxa, tree.tip_names)}."
        )
    if not default_state and not all(matched_taxa):
        unmatched_tips = [name for name, taxon in zip(tree.tip_names, matched_taxa, strict=True) if not taxon]
        raise InputError(
            f"The trait has no row for {describe_missing_names(unmatched_tips, unmatched_taxa)}. "
            "Write NA if unknown."
        )
    return tuple(state_by_taxon[taxon] if taxon else default_state or "" for taxon in matched_taxa)


def _encode_variable_trait(tip_states: tuple[str, ...]) -> np.ndarray | None:
    """Return `tip_states` as integer codes, shape (tips,), or None if fewer than two states are known.

    Codes start at 0, and the unknown state "" is -1.
    """
    trait_codes = encode_states(tip_states)
    return trait_codes if trait_codes.max() > 0 else None


def _check_trait_available(options: AnalysisOptions, trait_codes: np.ndarray | None) -> None:
    """Raise `InputError` if a model of `options` needs a trait or foreground, and there is no trait.

    `trait_codes` holds each tip's state as an integer, or is None if there is no trait with two states.
    """
    dependent_models = [
        name
        for name in options.models
        if get_model(name).needs_trait or get_model(name).has_foreground(options)
    ]
    if dependent_models and trait_codes is None:
        raise InputError(
            f"{dependent_models[-1]} needs a phenotype with two states: give phenotypes=FILE, mark a branch "
            "of the tree with #1, or set origins=4 to simulate a trait. To simulate only, set "
            "analyse=false."
        )
