"""The `simulations` study: one task for each scenario and replicate."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from evobatch.codon import analysis
from evobatch.codon.models.analysis_plan import AnalysisPlan
from evobatch.codon.models.pgbsm import PGBSM
from evobatch.codon.simulation import alignments
from evobatch.codon.traits import substitution_mapping
from evobatch.errors import InputError
from evobatch.formats.csv_writer import format_csv
from evobatch.formats.molecular.newick import format_newick
from evobatch.formats.text import compute_file_digest
from evobatch.numerics.seeds import compute_stream_key
from evobatch.phylo.labels import label_branches
from evobatch.studies.common.codon_costs import estimate_disk_bytes, estimate_fit_memory, estimate_fit_seconds
from evobatch.studies.common.codon_variables import expand_block_dimensions
from evobatch.studies.simulations import Settings, scenarios, worker
from evobatch.studies.simulations.summary import summarise_simulations
from evobatch.studies.simulations.variables import VARIABLES
from evobatch.study_interface import Block, CostEstimate, Study, StudySummary, Task, TaskFailure, TaskResults

# CPU seconds for each codon of each taxon.
SIMULATION_SECONDS_PER_CODON = 1e-6
SATURATED_BRANCH_LENGTH = 10.0


class SimulationStudy(Study):
    """Plans the replicates of each scenario, and maps their results to `results.nc` and output files.

    `settings` defines the scenarios. Construction raises one `InputError` with all their problems.
    """

    variables = VARIABLES
    row_dimensions: frozenset[str] = frozenset()
    citations = (
        PGBSM.citation,
        "Jones CT, Youssef N, Susko E, Bielawski JP (2018). Phenomenological load on model parameters can "
        "lead to false biological conclusions. Molecular Biology and Evolution 35:1473-1488.",
    )

    def __init__(self, settings: Settings) -> None:
        """Build the design of each scenario in `settings`; raise one `InputError` with all their problems."""
        self.settings = settings
        self.scenarios = scenarios.expand_scenarios(settings)
        self.designs: dict[str, worker.SimulationDesign] = {}
        scenarios_by_problem: dict[str, list[str]] = {}
        for name, scenario in self.scenarios.items():
            try:
                self.designs[name] = scenarios.build_design(scenario, settings.seed)
            except InputError as error:
                for problem in error.problems:
                    scenarios_by_problem.setdefault(problem, []).append(name)
        if scenarios_by_problem:
            raise InputError(
                *(
                    problem
                    if len(names) == len(self.scenarios)
                    else f"Scenario {', '.join(names)}: {problem}"
                    for problem, names in scenarios_by_problem.items()
                )
            )
        paths = {
            path for scenario in self.scenarios.values() for path in scenarios.list_input_files(scenario)
        }
        self.file_digests = {str(path): compute_file_digest(path) for path in sorted(paths)}
        self.input_files_hash = compute_stream_key(0, sorted(self.file_digests.values()))

    def get_input_digests(self) -> Mapping[str, str]:
        """Return the SHA-256 digest of every scenario's input files, by path."""
        return self.file_digests

    def list_warm_up_functions(self) -> list[Callable[[], None]]:
        """Return the functions that compile the kernels that the scenarios need."""
        needs_analysis = any(design.analysis_options for design in self.designs.values())
        needs_trait_test = any(design.trait_test_options for design in self.designs.values())
        return [
            *[analysis.warm_up] * needs_analysis,
            *[substitution_mapping.warm_up] * needs_trait_test,
            alignments.warm_up,
        ]

    def describe_plan(self) -> list[str]:
        """Return a line for each scenario, with its size, generator and tree."""
        return [
            f"{name}: {self.settings.replicates} alignments of {design.tree.tip_count} taxa and "
            f"{design.site_count:,} codons from {self.scenarios[name].generator}; tree length "
            f"{design.tree.branch_lengths.sum():.3g}, {design.marked_branches.sum()} marked branches"
            for name, design in self.designs.items()
        ]

    def estimate_cost(self) -> CostEstimate:
        """Return the approximate CPU seconds, memory bytes and disk bytes of the study."""
        cpu_seconds = memory_bytes = disk_bytes = 0.0
        for design in self.designs.values():
            taxon_count, plan = (
                design.tree.tip_count,
                design.analysis_options and AnalysisPlan(design.analysis_options),
            )
            codon_count = taxon_count * design.site_count
            cpu_seconds += _estimate_replicate_seconds(design)
            memory_bytes = max(
                memory_bytes,
                30 * codon_count + (estimate_fit_memory(plan, taxon_count, codon_count) if plan else 0),
            )
            disk_bytes += (
                estimate_disk_bytes(plan, taxon_count, design.site_count / 4)
                if plan
                else 10 * design.site_count
            )
            disk_bytes += 6 * codon_count * self.settings.write_alignments
        return CostEstimate(
            cpu_seconds * self.settings.replicates, memory_bytes, disk_bytes * self.settings.replicates
        )

    def _iter_replicates(self) -> Iterator[tuple[str, int, str]]:
        """Yield (scenario name, replicate index, task key) for every replicate."""
        for name in self.designs:
            for replicate in range(self.settings.replicates):
                yield name, replicate, f"{name}-{replicate}-{self.input_files_hash:x}"

    def iter_task_rounds(self, results: TaskResults) -> Iterator[Sequence[Task]]:
        """Yield a single round with a task for each replicate; `results` is not needed."""
        tasks = []
        for name, replicate, key in self._iter_replicates():
            design = self.designs[name]
            arguments = partial(tuple, (design, replicate, self.settings.write_alignments))
            tasks.append(
                Task(
                    key,
                    worker.run_replicate,
                    arguments,
                    _estimate_replicate_seconds(design),
                    f"{name} replicate {replicate}",
                )
            )
        yield tasks

    def iter_blocks(self, results: TaskResults) -> Iterator[Block]:
        """Yield a block for each replicate in `results`; that of a failed one has the reason as `status`.

        `results` holds each task's result by its key. A block maps names in `VARIABLES` to their values, and
        a scenario's first one also has its generator's variables.
        """
        for name, replicate, key in self._iter_replicates():
            result = results[key]
            block: Block = {"scenario": [name], "replicate": [replicate]}
            if replicate == 0:
                block |= self._build_scenario_block(name)
            if isinstance(result, TaskFailure):
                block["status"] = result.reason
            else:
                block |= result["block"] | {"status": "ok"}
                if "p_value" in block:
                    block["q_value"] = block["p_value"]
            yield expand_block_dimensions(block, VARIABLES)

    def _build_scenario_block(self, scenario_name: str) -> Block:
        """Return a block with the generator, true parameter values and tree of `scenario_name`.

        The keys are `generating_model`, the parallel lists `generating_parameter` and `generating_value`,
        `generating_tree` (Newick), `site_count`, `significance`, and `associated`: whether some sites shift
        with the analysed trait.
        """
        design, scenario = self.designs[scenario_name], self.scenarios[scenario_name]
        simulator = design.simulator
        if isinstance(simulator, worker.CodonModelSimulator):
            values, has_shifts = dict(simulator.parameter_values), simulator.has_shifts
        else:
            site_counts = zip(
                simulator.class_names[1:], simulator.count_sites_by_class(design.site_count)[1:], strict=True
            )
            values = {"kappa": simulator.kappa} | {
                f"pi_{class_name}": count / design.site_count for class_name, count in site_counts
            }
            has_shifts = any(
                proportion > 0 for parameter, proportion in values.items() if parameter != "kappa"
            )
        has_multinucleotide_changes = scenario.double_changes > 0 or scenario.triple_changes > 0
        return {
            "generating_model": scenario.generator + "_dt" * has_multinucleotide_changes,
            "generating_parameter": list(values),
            "generating_value": list(values.values()),
            "generating_tree": format_newick(label_branches(design.tree, design.marked_branches)),
            "site_count": design.site_count,
            "associated": has_shifts and design.is_true_trait,
            "significance": scenario.significance,
        }

    def iter_output_files(self, results: TaskResults) -> Iterator[tuple[str, str]]:
        """Yield (relative path, text) for each tree, trait table, alignment and table of true site classes.

        The alignments come from `results`. Nothing is yielded unless `write_alignments` is set.
        """
        if not self.settings.write_alignments:
            return
        digit_count = len(str(self.settings.replicates - 1))
        for name, replicate, key in self._iter_replicates():
            design, path_prefix = self.designs[name], f"{name}/" if self.settings.scenarios else ""
            if replicate == 0:
                yield f"{path_prefix}tree.nwk", format_newick(design.tree) + "\n"
                if design.trait_codes is not None:
                    rows = zip(
                        design.tree.tip_names, (state or "NA" for state in design.tip_states), strict=True
                    )
                    yield f"{path_prefix}phenotypes.csv", _format_csv_rows(("taxon", "phenotype"), rows)
            if not isinstance(result := results[key], TaskFailure):
                block, stem = result["block"], f"replicate_{replicate:0{digit_count}}"
                classes = np.array(block["class_name"])[block["site_class"]]
                yield f"{path_prefix}alignments/{stem}.fasta", result["fasta"]
                yield (
                    f"{path_prefix}true_classes/{stem}.csv",
                    _format_csv_rows(("site", "class"), enumerate(classes, 1)),
                )

    def summarise(self, dataset: xr.Dataset) -> StudySummary:
        """Return the tables, findings and warnings for the stored results in `dataset`."""
        max_branch_length = max(design.tree.branch_lengths.max() for design in self.designs.values())
        saturation_warning = (
            f"A branch has {max_branch_length:.3g} substitutions per codon, which is saturated. "
            "If the tree's lengths are times, convert them with tree_scale, or use a fitted tree."
        )
        return summarise_simulations(
            dataset, [saturation_warning] * bool(max_branch_length > SATURATED_BRANCH_LENGTH)
        )


def _estimate_replicate_seconds(design: worker.SimulationDesign) -> float:
    """Return the approximate CPU seconds to simulate and analyse one replicate of `design`."""
    taxon_count, options = design.tree.tip_count, design.analysis_options
    codon_count = taxon_count * design.site_count
    fit_seconds = estimate_fit_seconds(AnalysisPlan(options), taxon_count, 3 * codon_count) if options else 0
    return SIMULATION_SECONDS_PER_CODON * codon_count + fit_seconds


def _format_csv_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as CSV text, with the column names `header`."""
    return format_csv(pd.DataFrame(rows, columns=header))
