"""Converts a gene's record to a block: its values for the variables of results.nc."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from evobatch.association.options import HISTOGRAM_BIN_STARTS
from evobatch.association.records import TraitTestResult
from evobatch.codon.diagnostics import select_warnings
from evobatch.codon.models.analysis_plan import AnalysisPlan
from evobatch.codon.models.catalogue import collect_site_reports, get_model
from evobatch.codon.models.declaration import ModelOptions
from evobatch.codon.records import GeneAnalysis
from evobatch.codon.traits.site_calls import SiteCall, call_sites
from evobatch.numerics.arrays import IntArray
from evobatch.phylo.alignment import NUCLEOTIDES
from evobatch.studies.common.codon_variables import build_analysis_block, expand_block_dimensions
from evobatch.studies.common.gene_notes import STATUS_OK
from evobatch.studies.common.residue_summaries import MAX_ANALYSES_WITH_RESIDUES
from evobatch.studies.genes.records import GeneRecord, SignificanceResult, TraitRecord
from evobatch.studies.genes.selection.blocks import build_gene_selection_block, build_selection_block
from evobatch.studies.genes.selection.evidence import build_confirmation_block, build_site_evidence_block
from evobatch.study_interface import Block, TaskFailure, VariableSchema

MAX_STORED_MAPS = 5


@dataclass(frozen=True, kw_only=True)
class GeneBlockBuilder:
    """Builds the block of each gene, from the properties of the run that select the stored variables."""

    variables: Mapping[str, VariableSchema]
    trait_names: Sequence[str]
    plan: AnalysisPlan
    model_options: ModelOptions
    is_calibrated: bool  # whether p-values come from simulations
    is_scan: bool  # whether the trait test's relative p-values are stored
    analysis_count: int  # the number of genes times the number of traits

    def build_block(
        self,
        gene_index: int,
        gene_name: str,
        record: GeneRecord | TaskFailure,
        significance_by_trait: Mapping[int, Mapping[str, SignificanceResult]],
    ) -> Block:
        """Return the values of one gene, by variable name.

        Parameters
        ----------
        gene_index
            The gene's index along the dimension `gene`.
        gene_name
            The gene's label.
        record
            The gene's final record, or the failure that replaced it.
        significance_by_trait
            The adjusted test results, by trait index and test name.

        Returns
        -------
        Block
            Values with the dimensions of their schemas, with length one along `gene`. A gene that failed for
            every trait has only its statuses and counts.
        """
        trait_records = (
            [record] * max(len(self.trait_names), 1)
            if isinstance(record, TaskFailure)
            else record.trait_records
        )
        statuses = [
            trait_record.reason if isinstance(trait_record, TaskFailure) else STATUS_OK
            for trait_record in trait_records
        ]
        block: Block = {
            "gene": [gene_name],
            "status": [STATUS_OK if STATUS_OK in statuses else statuses[0]],
            "taxon_count": [0 if isinstance(record, TaskFailure) else len(record.taxon_states)],
            "site_count": [0 if isinstance(record, TaskFailure) else len(record.site_numbers)],
        }
        if len(self.trait_names) > 1:
            block |= {"trait": list(self.trait_names), "trait_status": [statuses]}
        if isinstance(record, TaskFailure) or STATUS_OK not in statuses:
            return block

        block |= {"base": list(NUCLEOTIDES), "position_frequency": [record.position_frequencies]}
        if screening := record.screening:
            block["m0_tree"], block["tree_length"] = [screening.m0_tree], [screening.tree_length]
            block["suspect_sequences"] = ["; ".join(screening.suspect_sequences)]
            block["branch_masked"] = screening.branch_mask
            block["masked_sequence_count"] = [int(screening.branch_mask.sum())]
            block["masked_codon_count"] = [screening.masked_codon_count]
        trait_blocks = [
            self._build_trait_block(record, trait_record, significance_by_trait.get(trait_index, {}))
            if isinstance(trait_record, TraitRecord)
            else {}
            for trait_index, trait_record in enumerate(record.trait_records)
        ]
        block |= _concatenate_trait_blocks(
            [
                expand_block_dimensions(trait_block, self.variables, ("gene", "trait"))
                for trait_block in trait_blocks
            ],
            self.variables,
        )
        site_numbers = record.site_numbers
        block |= build_gene_selection_block(gene_index, record)
        if record.reference_sites is not None:
            block["reference_site"] = record.reference_sites
        if (is_discovered := block.get("site_discovered")) is not None:
            discovered_indices = np.unique(
                np.flatnonzero(is_discovered) // (is_discovered.size // len(site_numbers))
            )
            block |= {
                "discovery_gene": np.full(len(discovered_indices), gene_index),
                "discovery_site": site_numbers[discovered_indices],
                "discovery_amino_acids": [
                    record.amino_acids_by_site[site] for site in discovered_indices.tolist()
                ],
            }
            block |= (
                _build_site_change_block(gene_index, record, discovered_indices) if record.screening else {}
            )
        for dimension in ("site", "branch"):
            names = (name for name in block if self.variables[name].dimensions[0] == dimension)
            if row_variable := next(names, None):
                block[f"{dimension}_gene"] = np.full(len(block[row_variable]), gene_index)
        return block | ({"site": site_numbers} if "site_gene" in block else {})

    def _build_trait_block(
        self,
        record: GeneRecord,
        trait_record: TraitRecord,
        significance_by_test: Mapping[str, SignificanceResult],
    ) -> Block:
        """Return the values, by variable name, of `trait_record`, which is one trait of a gene's `record`.

        The values lack the `gene` and `trait` dimensions of results.nc. `significance_by_test` has the
        adjusted result of each test, by name. The keys are `notes` and, where they apply, the variables of
        the trait test, fits, trait history, significance and sites.
        """
        analysis, trait_test = trait_record.analysis, trait_record.trait_test
        rejected_tests = [name for name, result in significance_by_test.items() if result.is_significant]
        warnings = select_warnings(analysis, rejected_tests) if analysis else []
        block: Block = {"notes": "\n".join(record.notes + warnings)}
        if trait_test:
            block |= _build_trait_test_block(trait_test) | {"commonest_state": trait_record.background_state}
        if analysis:
            block |= build_analysis_block(analysis) | _build_history_block(analysis)
            block |= (
                {"lineage_rank": analysis.map_summary.lineage_rank}
                if trait_test and analysis.map_summary
                else {}
            )
        elif significance_by_test:
            block |= {
                "test": list(significance_by_test),
                "lrt_statistic": [np.nan] * len(significance_by_test),
            }
        if significance_by_test:
            fields = {"p_value": "p_value", "q_value": "q_value", "significant": "is_significant"}
            if self.is_calibrated or (
                analysis and not all(get_model(name).needs_trait for name in analysis.tests)
            ):
                block["chi_squared_p_value"] = [
                    analysis.tests[name].chi_squared_p_value if analysis else np.nan
                    for name in significance_by_test
                ]
            if analysis and self.plan.confirmed_tests:
                block |= build_confirmation_block(analysis)
            if self.is_calibrated:
                fields |= {"calibration_replicates": "replicate_count", "calibration_ties": "tie_count"}
            if trait_test and self.is_scan:
                fields["relative_p_value"] = "relative_p_value"
            block |= {
                name: [getattr(result, field) for result in significance_by_test.values()]
                for name, field in fields.items()
            }
        trait_test_names = self.plan.list_trait_tests(is_tree_labelled=record.has_labelled_foreground)
        if site_calls := call_sites(analysis, trait_test, trait_test_names, self.model_options):
            block |= _build_site_block(site_calls, significance_by_test)
        if analysis:
            block |= build_selection_block(analysis, list(site_calls))
            block |= build_site_evidence_block(
                analysis, list(site_calls), include_codons=self.analysis_count <= MAX_ANALYSES_WITH_RESIDUES
            )
        if (
            trait_record.residue_summaries
            and (site_calls or trait_test)
            and self.analysis_count <= MAX_ANALYSES_WITH_RESIDUES
        ):
            block["site_amino_acids"] = trait_record.residue_summaries
        return block


@cache
def _is_counted_component(component: str) -> bool:
    """Return whether the sites of `component` count in `discovered_sites`, as those of titled reports do.

    `component` names a model's class of sites, such as "cw". It counts if its site report has a title.
    """
    return bool(collect_site_reports()[component].title)


def _build_site_block(
    site_calls: Mapping[str, SiteCall], significance_by_test: Mapping[str, SignificanceResult]
) -> Block:
    """Return the site posteriors and discoveries of `site_calls`, which is keyed by component.

    A component is a model's class of sites, and its call has the name of its test, and each site's posterior
    and discovery flag. The result's key `component` lists their names. `site_posterior` and `site_discovered`
    have the shape (site, component), and the counts `discovered_sites` (test,). A site is discovered only if
    its test is significant in `significance_by_test`, which is keyed by test name and orders the counts.
    """
    is_rejected = {name: result.is_significant for name, result in significance_by_test.items()}
    discovered = {
        name: call.is_discovered & is_rejected.get(call.test_name, False) for name, call in site_calls.items()
    }
    counted_components = [name for name in site_calls if _is_counted_component(name)]
    counts = [
        sum(
            np.count_nonzero(discovered[name])
            for name in counted_components
            if site_calls[name].test_name == test
        )
        for test in is_rejected
    ]
    return {
        "component": list(site_calls),
        "site_posterior": np.column_stack([call.posterior for call in site_calls.values()]),
        "site_discovered": np.column_stack(list(discovered.values())),
        **({"discovered_sites": counts} if counts else {}),
    }


def _build_history_block(analysis: GeneAnalysis) -> Block:
    """Return the variables of the trait's history in `analysis`: leading change maps and foreground.

    A change map flags the branches on which the trait changes; the `MAX_STORED_MAPS` most probable are kept,
    padded with NaN probabilities. With change maps, the keys are `branch_change_{prior,posterior}` (branch,),
    `map_changes` (branch, map) and `map_{prior,posterior}` (map,). With a foreground, there is
    `branch_foreground` (branch,).
    """
    block: Block = {}
    if map_summary := analysis.map_summary:
        map_indices = np.sort(
            np.argsort(-np.maximum(map_summary.prior, map_summary.posterior), kind="stable")[:MAX_STORED_MAPS]
        )
        changes = np.zeros((map_summary.change_maps.shape[1], MAX_STORED_MAPS), dtype=bool)
        prior, posterior = np.full((2, MAX_STORED_MAPS), np.nan)
        changes[:, : len(map_indices)] = map_summary.change_maps[map_indices].T
        prior[: len(map_indices)], posterior[: len(map_indices)] = (
            map_summary.prior[map_indices],
            map_summary.posterior[map_indices],
        )
        block |= {
            "branch_change_prior": map_summary.branch_prior,
            "branch_change_posterior": map_summary.branch_posterior,
            "map_changes": changes,
            "map_prior": prior,
            "map_posterior": posterior,
        }
    if analysis.foreground_labels is not None:
        block["branch_foreground"] = analysis.foreground_labels > 0
    return block


def _build_trait_test_block(test: TraitTestResult) -> Block:
    """Return the statistic, null histogram and evidence by hypothesis, branch and site of a trait `test`.

    The values are keyed by variable name, and lack the `gene` and `trait` dimensions. They are `hypothesis`
    and `hypothesis_p_value` (hypothesis,); `statistic_bin` and `null_count` (bin,); `branch_change_prior` and
    `branch_origin_share` (branch,); `site_{score,p_value,q_value,hypothesis}` (site,); and scalars, such as
    `trait_statistic`, `origins` and `omega_ratio`.
    """
    return {
        "origins": test.origin_count,
        "masked_origins": test.masked_origins,
        "hypothesis": list(test.hypothesis_p_values),
        "hypothesis_p_value": list(test.hypothesis_p_values.values()),
        "strongest_hypothesis": test.strongest_hypothesis,
        "trait_statistic": test.statistic,
        "statistic_bin": HISTOGRAM_BIN_STARTS,
        "null_count": test.null_histogram,
        "branch_change_prior": test.change_probabilities,
        "branch_origin_share": test.origin_contributions,
        "strongest_origin_share": np.fmax.reduce(test.origin_contributions),
        "p_without_strongest_origin": test.leave_one_out_p_value,
        "omega_ratio": test.omega_ratio,
        "site_score": test.sites.score,
        "site_p_value": test.sites.p_value,
        "site_q_value": test.sites.q_value,
        "site_hypothesis": test.sites.hypothesis_indices,
    }


def _build_site_change_block(gene_index: int, record: GeneRecord, site_indices: IntArray) -> Block:
    """Return the `site_change` rows of gene `gene_index`, from its `record`, at the 0-based `site_indices`.

    `site_indices`, shape (sites,), selects the discovered sites whose amino acid substitutions are listed.
    The keys are `site_change_{gene,site,branch,from,to,probability}`, each a list with one item per
    substitution. A substitution appears once, however many traits discovered its site.
    """
    discovered_sites = set(site_indices.tolist())
    tables = [
        trait_record.substitutions
        for trait_record in record.trait_records
        if isinstance(trait_record, TraitRecord) and trait_record.substitutions
    ]
    substitutions = {
        row
        for table in (tables if discovered_sites else ())
        for row in zip(
            table.site_indices,
            table.branch_indices,
            table.ancestral_amino_acids,
            table.derived_amino_acids,
            table.probabilities.round(6),
            strict=True,
        )
        if row[0] in discovered_sites
    }
    rows = [
        (gene_index, record.site_numbers[site], *other_columns)
        for site, *other_columns in sorted(substitutions)
    ]
    names = ("gene", "site", "branch", "from", "to", "probability")
    return {f"site_change_{name}": [row[column] for row in rows] for column, name in enumerate(names)}


def _concatenate_trait_blocks(blocks: Sequence[Block], variables: Mapping[str, VariableSchema]) -> Block:
    """Return `blocks`, one per trait, concatenated along `trait` as the schemas in `variables` require.

    A block is a dict of arrays by variable name, and `variables` has each name's dimensions. `trait` is the
    second dimension, of length one in each block. Labels, such as `model`, become their union. Values that a
    trait lacks, such as a fit, are filled with NaN, "" or 0.
    """
    if len(blocks) == 1:
        return blocks[0]
    names = dict.fromkeys(name for block in blocks for name in block)
    labels = {
        name: list(dict.fromkeys(label for block in blocks for label in block.get(name, ())))
        for name in names
        if variables[name].dimensions == (name,)
    }
    concatenated: Block = dict(labels)
    for trait_index, block in enumerate(blocks):
        for name in block.keys() - labels.keys():
            values, dimensions = block[name], variables[name].dimensions
            if "trait" not in dimensions:
                concatenated[name] = values
                continue
            sizes = dict(zip(dimensions, values.shape, strict=True))
            if name not in concatenated:
                shape = (
                    sizes
                    | {dimension: len(labels[dimension]) for dimension in sizes if dimension in labels}
                    | {"trait": len(blocks)}
                )
                fill_value = {"O": "", "f": np.nan}.get(values.dtype.kind, 0)
                concatenated[name] = np.full(tuple(shape.values()), fill_value, dtype=values.dtype)
            indices = {dimension: list(range(size)) for dimension, size in sizes.items()} | {
                "trait": [trait_index]
            }
            indices |= {
                dimension: list(map(labels[dimension].index, block[dimension]))
                for dimension in sizes
                if dimension in labels
            }
            concatenated[name][np.ix_(*indices.values())] = values
    return concatenated
