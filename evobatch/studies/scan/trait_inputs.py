"""Reads and checks the inputs of a scan's second pass: traits, covariates, a fixed history and gene sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from evobatch.association.genome.gene_sets import MIN_SET_SIZE, GeneSets, match_gene_sets
from evobatch.association.genome.traits import CategoricalTrait, ContinuousTrait, FixedHistoryTrait, ScanTrait
from evobatch.errors import InputError, format_truncated_list, prefix_errors
from evobatch.formats.trait_tables import TraitTable, read_traits
from evobatch.numerics.arrays import BoolArray, Float64Array
from evobatch.phylo.labels import describe_labelled_branches, encode_branch_labels
from evobatch.phylo.matching import match_states
from evobatch.phylo.trait.brownian import compute_normal_scores
from evobatch.phylo.trait.history import infer_changes_from_labels
from evobatch.phylo.trait.model import DiscreteTraitModel, encode_states
from evobatch.phylo.tree import Tree
from evobatch.studies.common.taxon_tables import UNLISTED_STATE, build_listed_trait
from evobatch.studies.scan import Settings
from evobatch.studies.scan.gene_inputs import uses_labelled_history

# A regression needs this many more species than it has coefficients.
MIN_RESIDUAL_SPECIES = 3
# A variable is collinear with others if they leave less than this fraction of its variance.
MIN_RESIDUAL_VARIANCE = 1e-3


@dataclass(frozen=True)
class ObservedTrait:
    """One trait on the tips of the species tree."""

    name: str
    states: list[str]  # by tip: a state or the text of a number; "" where it, or a covariate, is unknown
    is_continuous: bool
    design: Float64Array  # (tip, column): the covariates, as normal scores and indicators
    change_mask: BoolArray | None  # (branch,): the history that the tree's labels fix

    def build_model(self, tree: Tree, seed: int) -> ScanTrait:
        """Return the trait's fitted model, which gives branch weights for it and for simulated traits.

        `tree` is the species tree with branch lengths from all genes, and `seed` determines the simulated
        traits.
        """
        if self.is_continuous:
            return ContinuousTrait(tree, _parse_numbers(self.states), self.design, seed)
        if self.change_mask is not None:
            return FixedHistoryTrait(tree, encode_states(self.states), self.change_mask, seed)
        return CategoricalTrait(tree, encode_states(self.states), self.design, seed)


def read_observed_traits(
    source: Path | pd.DataFrame | None, tree: Tree, species: Sequence[str], settings: Settings
) -> tuple[list[ObservedTrait], list[str], list[str]]:
    """Return the traits that `settings` select from the table `source`, notes, and descriptions.

    The notes warn of how it was read. For a file there is one description, of the columns that were used.
    Without a `source`, the trait comes from `trait_taxa`. Only the tips of `tree` that are among `species`,
    those with sequences, have a known trait. Raises `InputError` if a trait cannot be tested.
    """
    if source is None and not settings.trait_taxa:
        raise InputError("A scan needs a trait: give phenotypes=FILE, a table of taxa and their traits.")
    if source is None and (settings.covariates or settings.traits or settings.trait_type == "continuous"):
        raise InputError("`covariates`, `traits` and trait_type=continuous need phenotypes=FILE.")
    notes = ["The trait comes from `phenotypes`; `trait_taxa` was not used."] * (
        source is not None and bool(settings.trait_taxa)
    )

    def list_tip_states(table: TraitTable) -> dict[str, list[str]]:
        """Return the state of every tip, or "", for each trait of `table` by name; and record its notes."""
        with prefix_errors("The alignment"):
            states, matching_notes = match_states(
                {name: name for name in species},
                table.states_by_taxon,
                UNLISTED_STATE if source is None else None,
            )
        notes.extend(
            [f"{getattr(source, 'name', 'Traits')}: {note}" for note in table.notes] + matching_notes
        )
        return {
            name: [states[tip][column] if tip in states else "" for tip in tree.tip_names]
            for column, name in enumerate(table.trait_names)
        }

    covariates: dict[str, Float64Array] = {}
    read_source = partial(read_traits, taxon_columns=settings.taxon_columns, sheet=settings.sheet)
    if source is None:
        table = build_listed_trait(settings.trait_taxa, tree.tip_names)
    else:
        if settings.covariates:
            with prefix_errors(f"covariates=[{','.join(settings.covariates)}]"):
                table = read_source(source, species, settings.covariates, trait_type="auto")
            covariates = {
                name: _encode_variable(states, is_continuous=name in table.continuous_traits)
                for name, states in list_tip_states(table).items()
            }
        excluded_traits = () if settings.traits else covariates
        table = read_source(
            source, species, settings.traits, trait_type=settings.trait_type, excluded_traits=excluded_traits
        )
        if not table.trait_names:
            raise InputError(
                "Every column of the trait table is among the `covariates`, so no trait is left to test."
            )
    has_covariates = ~np.isnan(np.hstack([np.empty((tree.tip_count, 0)), *covariates.values()])).any(axis=1)
    if omitted_taxa := [
        name
        for name, is_known in zip(tree.tip_names, has_covariates, strict=True)
        if not is_known and name in species
    ]:
        notes.append(f"Taxa with an unknown covariate were left out: {format_truncated_list(omitted_taxa)}.")
    is_labelled = uses_labelled_history(settings) and bool(encode_branch_labels(tree).any())
    if settings.history == "labels" and not is_labelled:
        raise InputError("history=labels needs a tree with #1 on each branch where the trait changed.")
    if is_labelled:
        notes.append(
            "The tree's labels fix the trait's history; history=trait infers it instead. "
            f"They are on {describe_labelled_branches(tree)}."
        )
    traits = []
    for name, all_states in list_tip_states(table).items():
        states, is_continuous = (
            np.where(has_covariates, all_states, "").tolist(),
            name in table.continuous_traits,
        )
        with prefix_errors(f"Trait {name}"):
            design = _build_design(
                _encode_variable(states, is_continuous=is_continuous), covariates, is_continuous
            )
            change_mask = (
                _infer_history(tree, states, is_supported=not (is_continuous or covariates))
                if is_labelled
                else None
            )
        traits.append(ObservedTrait(name, states, is_continuous, design, change_mask))
    return traits, list(dict.fromkeys(notes)), [table.description] * bool(table.description)


def select_gene_sets(
    members_by_set: Mapping[str, Sequence[str]], gene_names: Sequence[str]
) -> tuple[GeneSets, list[str]]:
    """Return the gene sets with at least `MIN_SET_SIZE` of `gene_names`, and a list of at most one note.

    `members_by_set` maps each set's name to its genes' names. The sets come as names and a 0/1 matrix
    (set, gene), and the note counts those left out. Raises `InputError` if no set remains.
    """
    gene_sets = match_gene_sets(members_by_set, gene_names)
    if not gene_sets.names:
        examples = next(filter(None, members_by_set.values()), ["none"])
        raise InputError(
            f"gene_sets: no set has {MIN_SET_SIZE} or more of the scan's genes. Its members "
            "have names such as "
            f"{', '.join(list(examples)[:3])}, and the genes, which are named after their files, such as "
            f"{', '.join(gene_names[:3])}."
        )
    omitted_count = len(members_by_set) - len(gene_sets.names)
    note = (
        f"{omitted_count:,} of {len(members_by_set):,} gene sets were not tested: they have fewer than "
        f"{MIN_SET_SIZE} of these genes."
    )
    return gene_sets, [note] * bool(omitted_count)


def _parse_numbers(states: Sequence[str]) -> Float64Array:
    """Return the numbers that `states` spell, with NaN for an empty one."""
    return np.array([float(state or "nan") for state in states])


def _encode_variable(states: Sequence[str], *, is_continuous: bool) -> Float64Array:
    """Return the columns (tip, column) that stand for `states` in a regression, with NaN where one is "".

    `states` has one state, or the text of a number, per tip. The result is one column of normal scores if
    `is_continuous`, and otherwise an indicator of each state but the first. Raises `InputError` if it is
    constant.
    """
    if len(values := set(states) - {""}) < 2:
        raise InputError(
            f"has {f'only the value {values.pop()!r}' if values else 'no value'} among the species that have "
            "sequences and any covariates; at least 2 different values are required."
        )
    if is_continuous:
        return compute_normal_scores(_parse_numbers(states))[:, None]
    codes = encode_states(states)[:, None]
    return np.where(codes < 0, np.nan, codes == np.arange(1, codes.max() + 1))


def _build_design(
    trait: Float64Array, covariates: Mapping[str, Float64Array], is_continuous: bool
) -> Float64Array:
    """Return the design matrix (tip, column) of `covariates`, after checking them against one trait.

    `trait` and each value of `covariates`, by name, are normal scores or state indicators (tip, column).
    `trait` is NaN at untested tips. Raises `InputError` if among the others a variable is constant or
    collinear or, with covariates or if `is_continuous`, if they are too few. `is_continuous` also checks
    collinearity on ranks.
    """
    is_known = ~np.isnan(trait[:, 0])
    design = np.hstack([np.empty((len(trait), 0)), *covariates.values()])
    if (covariates or is_continuous) and is_known.sum() < (
        min_count := design.shape[1] + 1 + MIN_RESIDUAL_SPECIES
    ):
        raise InputError(
            f"is known, with its covariates, for {is_known.sum()} species; it needs at least {min_count}."
        )
    predictors, earlier_names = np.ones((is_known.sum(), 1)), list[str]()
    for name, columns in [*covariates.items(), ("", trait)] if covariates else []:
        values = columns[is_known]
        if columns is trait and is_continuous:
            # The ranks of a covariate among all taxa are not linear in its ranks among those that are tested.
            predictors = np.column_stack([predictors[:, 0], *map(compute_normal_scores, predictors.T[1:])])
        for column in values.T:
            if not np.ptp(column):
                raise InputError(
                    f"the covariate {name} is constant, or lacks a state, among the species in which "
                    "the trait is known."
                )
            if (
                column - predictors @ np.linalg.lstsq(predictors, column)[0]
            ).var() < MIN_RESIDUAL_VARIANCE * column.var():
                raise InputError(
                    f"{f'the covariate {name}' if name else 'the trait'} is collinear with "
                    f"{', '.join(earlier_names)}, so "
                    "their effects cannot be told apart. Remove one of the `covariates`."
                )
            predictors = np.column_stack([predictors, column])
        earlier_names.append(name)
    return design


def _infer_history(tree: Tree, states: Sequence[str], *, is_supported: bool) -> BoolArray:
    """Return a mask (branch,) of where the trait changed, according to the branch labels of `tree`.

    `states` has each tip's state, or "". Raises `InputError` if the labels cannot explain them, or if
    `is_supported` is false, as it must be for a continuous trait or one with covariates.
    """
    if not is_supported:
        raise InputError(
            "the tree's labels cannot fix the history of a continuous trait, or of one with `covariates`. "
            "Set history=trait to leave them unused."
        )
    return infer_changes_from_labels(
        DiscreteTraitModel(tree, encode_states(states)), encode_branch_labels(tree)
    )
