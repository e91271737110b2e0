"""Completes a block of genes with their verdicts, and with the details and fits that only some have."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from evobatch.association.genome.gene_details import GeneDetails
from evobatch.association.mapping.gene_map import GeneMap
from evobatch.association.options import SITE_HYPOTHESES
from evobatch.codon.diagnostics import select_warnings
from evobatch.codon.models.catalogue import collect_site_reports, get_model
from evobatch.codon.records import GeneAnalysis
from evobatch.codon.site_numbering import number_columns_by_protein, number_columns_by_sequence
from evobatch.errors import InputError
from evobatch.numerics.arrays import BoolArray, IntArray
from evobatch.phylo.alignment import AMINO_ACIDS
from evobatch.studies.common.codon_variables import build_analysis_block
from evobatch.studies.common.gene_notes import GeneNote
from evobatch.studies.common.residue_summaries import MAX_ANALYSES_WITH_RESIDUES, summarise_residues_by_state
from evobatch.studies.scan.genome_map import MappedGene
from evobatch.studies.scan.plan import TRAIT_TEST_NAME
from evobatch.studies.scan.rounds import ScanRounds
from evobatch.studies.scan.variables import define_scan_variables
from evobatch.study_interface import Block, TaskFailure

# The alignment is stored for this many best sites of a leading gene, and this many columns on each side.
BEST_SITE_COUNT, FLANKING_SITE_COUNT = 5, 2
MIN_LISTED_CHANGE_PROBABILITY = 0.25
# An origin supports a gene if it has this fraction of an equal share of the evidence.
MIN_SUPPORTING_SHARE = 0.2
_VARIABLES = define_scan_variables(has_multiple_traits=True)


def select_best_sites(site_scores: np.ndarray) -> IntArray:
    """Return the indices of up to `BEST_SITE_COUNT` positive `site_scores` (site,), the highest first."""
    best_sites = np.argsort(-site_scores, kind="stable")[:BEST_SITE_COUNT]
    return np.asarray(best_sites[site_scores[best_sites] > 0])


class DetailBlockBuilder:
    """Completes `block`, the values by variable of results.nc of consecutive `genes`, in place.

    `rows` selects those genes among the scored genes of the finished scan `rounds`.
    """

    def __init__(self, rounds: ScanRounds, genes: Sequence[MappedGene], rows: slice, block: Block) -> None:
        self._rounds, self._plan, self._genes, self._rows, self._block = (
            rounds,
            rounds.plan,
            genes,
            rows,
            block,
        )
        self._site_offsets = np.cumsum([0, *block["site_count"]])
        self._trait_tests = self._plan.analysis_plan.list_trait_tests(
            is_tree_labelled=self._plan.has_labelled_foreground
        )
        self._load_result = lru_cache(maxsize=4)(rounds.results.__getitem__)

    def build_block(self) -> Block:
        """Complete the block, a dict of values by variable of results.nc, in place, and return it.

        This adds the genes' p-values and q-values and, for the genes that have them, the tests of sites, the
        shares of the trait's origins, the fitted models and the alignment columns.
        """
        block, plan, rounds = self._block, self._plan, self._rounds
        components = [
            SITE_HYPOTHESES[name].component for name in plan.options.hypotheses if name in SITE_HYPOTHESES
        ]
        block |= {"test": plan.test_names, "component": list(dict.fromkeys(components or ["cw"]))}
        fits = {
            (position, trait_index): rounds.results[key]
            for position, gene_index in enumerate(block["gene_index"])
            for trait_index in range(len(plan.traits))
            if (key := rounds.fit_keys.get((gene_index, trait_index)))
        }
        analysis_blocks = {
            cell: build_analysis_block(fit[0])
            for cell, fit in fits.items()
            if not isinstance(fit, TaskFailure)
        }
        for dimension in ("model", "parameter") if analysis_blocks else ():
            block[dimension] = list(
                dict.fromkeys(label for fit in analysis_blocks.values() for label in fit[dimension])
            )
        block["component"] = list(
            dict.fromkeys(
                [*block["component"], *(name for cell in analysis_blocks for name in fits[cell][0].sites)]
            )
        )
        self._add_test_results()
        for name in (
            "site_q_value",
            "site_hypothesis",
            "site_posterior",
            "site_discovered",
            "discovered_sites",
            "lrt_statistic",
        ):
            self._get_array(name)
        for position, gene_index in enumerate(block["gene_index"]):
            best_sites: set[int] = set()
            for trait_index in range(len(plan.traits)):
                if location := rounds.detail_locations.get((gene_index, trait_index)):
                    details = self._load_result(location[0])
                    if not isinstance(details, TaskFailure):
                        best_sites.update(
                            self._add_details(position, trait_index, details[location[1]]).tolist()
                        )
                if isinstance(fit := fits.get((position, trait_index)), TaskFailure):
                    self._add_note(
                        position, GeneNote("The models could not be fitted", fit.reason).format_line()
                    )
                elif fit:
                    self._add_fit(position, trait_index, analysis_blocks[position, trait_index], *fit)
            self._add_sequence_variables(position, np.array(sorted(best_sites), dtype=np.int64))
        return block

    def _get_array(self, name: str) -> np.ndarray:
        """Return the block's writable array for the results.nc variable `name`, creating it if it is absent.

        A new array has the variable's dimensions, and is filled with NaN, "" or 0; `site_hypothesis` with -1.
        """
        if name not in self._block:
            schema = _VARIABLES[name]
            sizes = {"trait": len(self._plan.traits), "branch": self._plan.outline.tree.branch_count}
            shape = [sizes.get(dimension) or len(self._block[dimension]) for dimension in schema.dimensions]
            empty_value: Any = (
                -1 if name == "site_hypothesis" else {"s": "", "f": np.nan}.get(schema.dtype[0], 0)
            )
            self._block[name] = np.full(shape, empty_value, object if schema.dtype == "str" else schema.dtype)
        return np.asarray(self._block[name])

    def _get_sites(self, position: int) -> slice:
        """Return the slice of the block's `site` axis for the gene with the index `position` in the block."""
        return slice(self._site_offsets[position], self._site_offsets[position + 1])

    def _add_note(self, position: int, line: str) -> None:
        """Append `line`, unless it is there, to the notes of the gene at index `position` of the block."""
        notes = self._block["notes"]
        notes[position] = "\n".join(dict.fromkeys([*notes[position].splitlines(), line]))

    def _add_test_results(self) -> None:
        """Store the scan's p-values, q-values and `significant` (gene, trait, test) for each trait test.

        For the test of a single site class, no value is below the p-value of that class's own hypothesis.
        """
        results, options = self._rounds.trait_results, self._plan.options
        p_values, relative_p_values, q_values = (
            np.column_stack([values[self._rows] for values in by_trait])
            for by_trait in zip(
                *(
                    (result.p_values, result.genes.relative_p_values, result.genes.q_values)
                    for result in results
                ),
                strict=True,
            )
        )
        for column, test in enumerate(self._plan.test_names):
            if test != TRAIT_TEST_NAME and test not in self._trait_tests:
                continue
            floor = np.zeros_like(p_values)
            if test != TRAIT_TEST_NAME and (component := get_model(test).component_and_parent):
                floor = self._block["hypothesis_p_value"][..., options.hypotheses.index(component[0])]
            for name, values in (
                ("p_value", p_values),
                ("relative_p_value", relative_p_values),
                ("q_value", q_values),
            ):
                self._get_array(name)[..., column] = np.maximum(values, floor)
            self._get_array("calibration_replicates")[..., column] = options.max_simulations
        self._block["significant"] = self._block["q_value"] <= options.significance

    def _add_details(self, position: int, trait_index: int, details: GeneDetails) -> IntArray:
        """Store in the block one gene's `details`: its site tests, and its evidence by origin of the trait.

        `position` is the gene's index in the block, and `trait_index` the trait's in the scan. Returns the
        sorted 0-based indices of the gene's discovered and best-scoring sites; none if sites were not tested.
        """
        cell, sites, shares = (position, trait_index), self._get_sites(position), details.origin_shares
        if origin_count := np.isfinite(shares).sum():
            self._get_array("branch_origin_share")[cell] = shares
            self._get_array("supporting_origins")[cell] = (
                shares >= MIN_SUPPORTING_SHARE / origin_count
            ).sum()
            self._get_array("strongest_origin_share")[cell] = np.nanmax(shares)
            self._get_array("p_without_strongest_origin")[cell] = details.leave_one_out_p_value
        if details.sites is None:
            return np.empty(0, np.int64)
        for name, values in (
            ("p_value", details.sites.p_value),
            ("q_value", details.sites.q_value),
            ("hypothesis", details.sites.hypothesis_indices),
        ):
            self._block[f"site_{name}"][sites, trait_index] = values
        discovered = np.flatnonzero(details.sites.is_discovered)
        for site in discovered:
            hypothesis = self._plan.options.hypotheses[details.sites.hypothesis_indices[site]]
            component_index = self._block["component"].index(SITE_HYPOTHESES[hypothesis].component)
            self._block["site_discovered"][sites.start + site, trait_index, component_index] = True
        is_site_test = [
            test == TRAIT_TEST_NAME
            or (get_model(test).has_change_maps and not get_model(test).component_and_parent)
            for test in self._plan.test_names
        ]
        self._block["discovered_sites"][cell] = len(discovered) * np.array(is_site_test)
        return np.union1d(discovered, select_best_sites(details.sites.score))

    def _add_fit(
        self, position: int, trait_index: int, values: Block, analysis: GeneAnalysis, has_data: BoolArray
    ) -> None:
        """Store in the block the codon-model fits `analysis` of one gene and one trait.

        `position` is the gene's index in the block, and `trait_index` the trait's in the scan. `values` is
        `analysis` by variable of results.nc, and `has_data` (site,) marks the gene's sites that it covers. A
        model that claims more than an association must also pass its own test, with Bonferroni's correction
        for all the scan's genes.
        """
        block, cell = self._block, (position, trait_index)
        values = values | {
            "chi_squared_p_value": [test.chi_squared_p_value for test in analysis.tests.values()]
        }
        for name in (values.keys() & _VARIABLES.keys()) - {"model", "parameter", "test", "p_value"}:
            indices = [
                list(map(block[dimension].index, values[dimension]))
                for dimension in _VARIABLES[name].dimensions[2:]
            ]
            self._get_array(name)[(*cell, *np.ix_(*indices))] = values[name]
        for test, result in analysis.tests.items():
            if not get_model(test).has_change_maps:
                test_cell = (*cell, block["test"].index(test))
                q_value = min(result.p_value * len(self._rounds.scored_genes), 1.0)
                block["p_value"][test_cell] = np.fmax(block["p_value"][test_cell], result.p_value)
                block["q_value"][test_cell] = np.fmax(block["q_value"][test_cell], q_value)
                block["significant"][test_cell] = (
                    block["q_value"][test_cell] <= self._plan.options.significance
                )
            if result.confirmation and result.confirmation.cause:
                note = GeneNote(
                    "A test of selection was not confirmed", f"{test}, by {result.confirmation.cause}."
                )
                self._add_note(position, note.format_line())
        site_rows = self._get_sites(position).start + np.flatnonzero(has_data)
        is_associated = block["site_discovered"][site_rows, trait_index].any(axis=1)
        for component, sites in analysis.sites.items():
            site_cells, test_cell = (
                (site_rows, trait_index, block["component"].index(component)),
                (*cell, block["test"].index(sites.test_name)),
            )
            block["site_posterior"][site_cells] = sites.posterior
            if not get_model(sites.test_name).has_change_maps and block["significant"][test_cell]:
                is_discovered = sites.is_discovered & (
                    is_associated | (sites.test_name not in self._trait_tests)
                )
                block["site_discovered"][site_cells] = is_discovered
                block["discovered_sites"][test_cell] += is_discovered.sum() * bool(
                    collect_site_reports()[component].title
                )
        for line in select_warnings(
            analysis,
            [
                test
                for test, is_significant in zip(block["test"], block["significant"][cell], strict=True)
                if is_significant
            ],
        ):
            self._add_note(position, line)

    def _add_sequence_variables(self, position: int, best_sites: IntArray) -> None:
        """Store in the block the variables that need the sequences of its gene with the index `position`.

        These are the alignment columns around, and the substitutions at, the 0-based site indices
        `best_sites`; the amino acids by trait state; and, with the `reference` setting, each site's position
        in the reference.
        """
        plan, sites = self._plan, self._get_sites(position)
        has_summaries = (
            len(best_sites) and len(plan.outline.entries) * len(plan.traits) <= MAX_ANALYSES_WITH_RESIDUES
        )
        if not (len(best_sites) or plan.settings.reference):
            return
        gene_map = GeneMap.from_bytes(self._genes[position].content)
        residues = gene_map.residues.view("S1")
        for trait_index, trait in enumerate(plan.traits if has_summaries else ()):
            states = [trait.states[tip] for tip in gene_map.sequence_tips]
            if not trait.is_continuous and any(states):
                self._get_array("site_amino_acids")[sites, trait_index] = summarise_residues_by_state(
                    residues, states
                )
        if plan.settings.reference:
            self._number_sites(position, gene_map)
        flanks = np.arange(-FLANKING_SITE_COUNT, FLANKING_SITE_COUNT + 1)
        columns = np.unique((best_sites[:, None] + flanks).clip(0, gene_map.site_count - 1))
        by_tip = np.full((len(columns), plan.outline.tree.tip_count), b" ")
        by_tip[:, gene_map.sequence_tips] = residues[:, columns].T
        changes = gene_map.mask_branches(gene_map.suspect_tips).select_unmasked_changes(plan.outline.tree)
        changes = changes[
            np.isin(changes["site"], best_sites) & (changes["probability"] >= MIN_LISTED_CHANGE_PROBABILITY)
        ]
        gene_index, symbols = self._block["gene_index"][position], np.array(list(AMINO_ACIDS))
        new_rows = {
            "column_gene": [gene_index] * len(columns),
            "column_site": columns + 1,
            "column_amino_acids": [column.tobytes().decode() for column in by_tip],
            "site_change_gene": [gene_index] * len(changes),
            "site_change_site": changes["site"] + 1,
            "site_change_branch": changes["branch"],
            "site_change_from": symbols[changes["ancestral"]],
            "site_change_to": symbols[changes["derived"]],
            "site_change_probability": changes["probability"].astype(float).round(4),
        }
        for name, values in new_rows.items() if len(best_sites) else ():
            self._block.setdefault(name, []).extend(np.asarray(values).tolist())

    def _number_sites(self, position: int, gene_map: GeneMap) -> None:
        """Store `reference_site`, each site's position in the reference sequence, for one gene.

        `position` is the gene's index in the block, and `gene_map` has its sequences. If the reference cannot
        be matched, the positions stay NaN and the gene gets a note.
        """
        numbers, residues = (
            self._get_array("reference_site")[self._get_sites(position)],
            gene_map.residues.view("S1"),
        )
        try:
            if self._plan.reference_protein:
                numbers[:] = number_columns_by_protein(residues, self._plan.reference_protein)
            elif len(rows := np.flatnonzero(gene_map.sequence_tips == self._plan.reference_tip)):
                numbers[:] = number_columns_by_sequence(residues[rows[0]])
            else:
                raise InputError(f"has no sequence of {self._plan.settings.reference}.")
        except InputError as error:
            self._add_note(
                position,
                GeneNote("Sites are not numbered by the reference", f"the alignment {error}").format_line(),
            )
