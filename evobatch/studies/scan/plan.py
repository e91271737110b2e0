"""What a scan will compute, decided and checked before any gene is mapped."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from evobatch.association.empirical_null import MIN_GENE_COUNT
from evobatch.association.kernels import LANE_COUNT
from evobatch.association.options import (
    Q_VALUE_SAFETY_FACTOR,
    RATE_HYPOTHESIS,
    RESIDUE_HYPOTHESIS,
    SCAN_HYPOTHESES,
    resolve_max_simulations,
)
from evobatch.codon.genetic_code import get_genetic_code
from evobatch.codon.models.analysis_plan import AnalysisPlan
from evobatch.errors import InputError, format_suggestion
from evobatch.formats.molecular.proteins import read_protein
from evobatch.phylo.names import NameIndex
from evobatch.studies.common.codon_costs import estimate_fit_seconds
from evobatch.studies.common.codon_settings import AnalysisSettings
from evobatch.studies.scan import Settings
from evobatch.studies.scan.gene_inputs import uses_labelled_history
from evobatch.studies.scan.gene_mapping import GeneMapping
from evobatch.studies.scan.trait_inputs import read_observed_traits, select_gene_sets

# All genes' null scores are pooled, so the simulated traits are this number over the genes, within bounds.
POOLED_SCORE_COUNT, MIN_TRAIT_COUNT, MAX_TRAIT_COUNT = 250_000, 512, 20_480
# The limit on genes × simulated traits, whose scores the driver holds for one trait at a time.
MAX_POOLED_SCORE_COUNT = 110_000_000
# The label along `test` where no codon model names the trait test.
TRAIT_TEST_NAME = "trait"
SCORING_SECONDS_PER_MEGABYTE, SCORING_SECONDS_PER_GENE = 0.015, 0.0001  # for one batch of simulated traits


class ScanPlan:
    """The checked inputs and options of one scan. Construction raises `InputError` if they do not fit.

    Parameters
    ----------
    settings
        The scan's settings.
    mapping
        The genes and their species tree.
    trait_source
        The table of traits, or None for `trait_taxa`.
    members_by_set
        The members of each gene set, by its name; or None.

    Attributes
    ----------
    outline
        The genes' map, whose genes may not be loaded yet.
    traits, gene_sets, notes
        The traits to test, the sets that match the genes or None, and remarks on how they were read.
    table_descriptions
        A sentence on which columns of the trait table were used, if that is a file.
    options
        The hypotheses and thresholds of the test; `max_simulations` is the number of simulated traits.
    analysis_options, analysis_plan
        The codon models that are fitted.
    test_names
        The labels of the dimension `test`.
    reference_tip, reference_protein
        The species or else the sequence by which sites are also numbered; None and "" without `reference`.
    """

    def __init__(
        self,
        settings: Settings,
        mapping: GeneMapping,
        trait_source: Path | pd.DataFrame | None,
        members_by_set: Mapping[str, Sequence[str]] | None,
    ) -> None:
        self.settings, self.mapping, self.outline = settings, mapping, mapping.outline
        outline = self.outline
        self.traits, self.notes, self.table_descriptions = read_observed_traits(
            trait_source, outline.tree, outline.species, settings
        )
        self.gene_sets = None
        if members_by_set is not None:
            self.gene_sets, notes = select_gene_sets(members_by_set, outline.genes)
            self.notes += notes
        self.options = replace(
            settings.build_trait_test_options(
                max_simulations=self._count_simulations(), stop_after=settings.stop_after
            ),
            hypotheses=self._select_hypotheses(),
        )
        self.genetic_code = get_genetic_code(outline.mapping_settings["genetic_code"]).number
        self.analysis_options = replace(
            settings.build_analysis_options(), has_labelled_history=uses_labelled_history(settings)
        )
        self.analysis_plan = AnalysisPlan(self.analysis_options)
        self.has_fits = (
            not outline.is_protein
            and settings.fit_genes != "none"
            and not all(trait.is_continuous for trait in self.traits)
        )
        self.test_names = self._list_test_names()
        self.reference_tip, self.reference_protein = self._resolve_reference()

    def estimate_scoring_seconds(self, gene_indices: Sequence[int], trait_count: int) -> float:
        """Return the expected CPU seconds to score the genes at `gene_indices` for `trait_count` traits."""
        size_bytes = sum(self.outline.entries[index].size_bytes for index in gene_indices)
        megabytes = size_bytes / (1e6 if self.outline.is_protein else 3e6)
        batch_seconds = SCORING_SECONDS_PER_MEGABYTE * megabytes + SCORING_SECONDS_PER_GENE * (
            len(gene_indices) + 10
        )
        return batch_seconds * (2 + trait_count * (self.options.max_simulations + 1) / LANE_COUNT)

    def estimate_fit_seconds(self, gene_index: int) -> float:
        """Return the approximate CPU seconds to fit the codon models to the gene at `gene_index`."""
        size_bytes = self.outline.entries[gene_index].size_bytes
        return estimate_fit_seconds(self.analysis_plan, self.outline.tree.tip_count, size_bytes)

    def _count_simulations(self) -> int:
        """Return the number of simulated traits, enough for one true gene to be significant."""
        gene_count, settings = len(self.outline.entries), self.settings
        test_count = gene_count * len(self.traits) if gene_count < MIN_GENE_COUNT else 1
        if settings.replicates:
            count = resolve_max_simulations(test_count, settings.significance, settings.replicates)
        else:
            trait_count = min(max(POOLED_SCORE_COUNT / gene_count, MIN_TRAIT_COUNT), MAX_TRAIT_COUNT)
            trait_count = max(trait_count, Q_VALUE_SAFETY_FACTOR * test_count / settings.significance)
            count = LANE_COUNT * math.ceil(trait_count / LANE_COUNT) - 1
        if gene_count * count > MAX_POOLED_SCORE_COUNT:
            raise InputError(
                f"{count:,} simulated traits for {gene_count:,} genes are too many: the limit on "
                "their product is "
                f"{MAX_POOLED_SCORE_COUNT:,}. Lower `replicates`, or raise `significance`."
            )
        return count

    def _select_hypotheses(self) -> tuple[str, ...]:
        """Return the requested hypotheses that apply to some trait, in their standard order."""
        requested = set(self.settings.hypotheses)
        if requested == {RESIDUE_HYPOTHESIS} and not all(trait.is_continuous for trait in self.traits):
            raise InputError(f"hypotheses=[{RESIDUE_HYPOTHESIS}] applies only to continuous traits.")
        if requested == {RATE_HYPOTHESIS} and len(self.outline.entries) == 1:
            raise InputError(
                f"hypotheses=[{RATE_HYPOTHESIS}] compares a gene with other genes, so it needs several."
            )
        if not any(trait.is_continuous for trait in self.traits):
            requested.discard(RESIDUE_HYPOTHESIS)
        return tuple(name for name in SCAN_HYPOTHESES if name in requested)

    def _list_test_names(self) -> list[str]:
        """Return the labels of the results' `test` dimension: ["trait"] for proteins, else the models' tests.

        Raises `InputError` if a codon-model setting is given but no model is fitted, or the models do not
        suit a scan.
        """
        settings, plan = self.settings, self.analysis_plan
        unused_names = (
            []
            if self.has_fits
            else sorted(AnalysisSettings.model_fields.keys() - {"significance", "false_discoveries"})
        )
        unused_names += ["genetic_code"] * self.outline.is_protein + ["fit_genes"] * (
            not self.has_fits and settings.fit_genes != "none"
        )
        for name in unused_names:
            if getattr(settings, name) != Settings.model_fields[name].default:
                raise InputError(
                    f"`{name}` is a setting of the codon models, which this scan does not fit: they "
                    "need codons and "
                    "a categorical trait. Remove "
                    f"{name}={settings.model_dump(mode='json', include={name})[name]}."
                )
        if self.outline.is_protein:
            return [TRAIT_TEST_NAME]
        if not plan.list_trait_tests(is_tree_labelled=self.has_labelled_foreground):
            raise InputError(
                f"A scan fits models that test the trait, and models=[{','.join(settings.models)}] has none. "
                "Add pgbsm, or use experiment=selection, which takes many genes too."
            )
        if site_models := [model.name for model in plan.models if model.site_test]:
            raise InputError(
                f"The model {site_models[0]} tests single sites whatever the trait, so a scan "
                "does not fit it. "
                "Use experiment=selection, which takes many genes too."
            )
        return plan.test_names

    @property
    def has_labelled_foreground(self) -> bool:
        """Whether models that need a foreground take it from the labels of the tree, not from the trait."""
        return any(self.outline.tree.branch_labels) and not self.outline.mapping_settings["gene_trees"]

    def _resolve_reference(self) -> tuple[int | None, str]:
        """Return (tip index, protein sequence) for the `reference` setting, by which sites are numbered.

        A species gives (its index, ""), a file (None, its sequence), and no reference (None, ""). Raises
        `InputError` for an unknown species, or for a file with several genes.
        """
        reference, outline = self.settings.reference, self.outline
        if isinstance(reference, Path):
            if len(outline.entries) > 1:
                raise InputError(
                    f"reference={reference} is one protein, but there are {len(outline.entries):,} "
                    "genes. Name a taxon."
                )
            return None, read_protein(reference)
        if reference is None:
            return None, ""
        if not (species := NameIndex(outline.species).find(reference)):
            raise InputError(
                f"reference={reference} is neither a file nor a species with a "
                f"sequence.{format_suggestion(reference, outline.species)}"
            )
        return outline.tree.tip_names.index(species), ""
